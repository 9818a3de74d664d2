#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/audit.hpp"

// What the table says of a class or a model type, without a checkpoint to compare it with.
namespace ckpt_doctor::architecture {

enum class Release;

// Whether some version of transformers has this model class, even if the table cannot judge it.
bool is_known_class(std::string_view class_name);
bool is_known_class(std::string_view class_name, Version version);

// The model type of a class; empty when it is not known.
std::string model_type_of(std::string_view class_name);

// The classes that the auto mappings give a model type, those that generate first.
std::vector<std::string> classes_of(std::string_view model_type);

// Those of one release.
std::vector<std::string_view> classes_in(Release release, std::string_view model_type);

// Globs of the names that transformers keeps in float32 when it loads the class in bfloat16, or in float16.
std::vector<std::string> float32_globs(std::string_view class_name, bool is_for_float16);

// For each of the names on disk, whether transformers or diffusers keeps that tensor of the class in float32.
std::vector<bool> kept_in_float32(std::string_view class_name, const std::vector<std::string>& names,
                                  bool is_for_float16);

// The default of tie_word_embeddings for a model type; nullopt when unknown or when the versions disagree.
std::optional<bool> ties_by_default(std::string_view model_type);

}  // namespace ckpt_doctor::architecture
