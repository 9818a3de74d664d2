#pragma once

#include "model/checkpoint.hpp"

// Meta's and Mistral's own formats, whose config is params.json.
namespace ckpt_doctor::conversion {

bool describes_native_model(const JsonFile& params);

// Mistral's params.json is told from Meta's by its keys.
Distribution native_distribution(const JsonFile& params, const Strings& files);

// A folder's consolidated.safetensors as a set to convert. Nothing if it has none, or has weights for transformers.
std::optional<WeightSet> convertible_mistral_set(const Checkpoint& checkpoint);

}  // namespace ckpt_doctor::conversion
