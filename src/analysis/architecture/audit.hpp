#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/architecture/stored_tensors.hpp"
#include "model/audit.hpp"

namespace ckpt_doctor::architecture {

// Predicts the missing, unexpected and mismatched keys of from_pretrained, for config["architectures"][0] or, without
// one, for the class of the model type that fits best. A config that makes no sense gives an undecided audit.
Audit audit(const nlohmann::json& config, StoredTensors& stored, Version version);

// The same for the model of diffusers that config["_class_name"] names.
Audit audit_diffusers(const nlohmann::json& config, StoredTensors& stored);

// For a config whose class is no evidence, since it is unknown or may come with its own code: the audit of the built-in
// class that fits best.
Audit audit_nearest(const nlohmann::json& config, StoredTensors& stored);

// Whether `auto_map` names a config or a model in the folder's own code.
bool names_remote_model(const nlohmann::json& config);

// Whether some version of transformers has this model class, even if the table cannot judge it.
bool is_known_class(std::string_view class_name);
bool is_known_class(std::string_view class_name, Version version);

// The model type of a class; empty when it is not known.
std::string model_type_of(std::string_view class_name);

// The classes that the auto mappings give a model type, those that generate first.
std::vector<std::string> classes_of(std::string_view model_type);

// Globs of the names that transformers keeps in float32 when it loads the class in bfloat16, or in float16.
std::vector<std::string> float32_globs(std::string_view class_name, bool is_for_float16);

// For each of the names on disk, whether transformers or diffusers keeps that tensor of the class in float32.
std::vector<bool> kept_in_float32(std::string_view class_name, const std::vector<std::string>& names,
                                  bool is_for_float16);

// The default of tie_word_embeddings for a model type; nullopt when unknown or when the versions disagree.
std::optional<bool> ties_by_default(std::string_view model_type);

}  // namespace ckpt_doctor::architecture
