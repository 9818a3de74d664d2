#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace ckpt_doctor::architecture {

// Whether a tensor belongs to a layer for multi-token prediction.
bool is_of_prediction_layer(std::string_view name, const nlohmann::json& config);

// Whether transformers passes over a tensor of this name, whatever the class.
bool is_always_skipped(std::string_view name, const nlohmann::json& config);

}  // namespace ckpt_doctor::architecture
