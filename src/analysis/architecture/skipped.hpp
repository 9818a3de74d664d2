#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace ckpt_doctor::architecture {

// Whether every loader passes over a tensor of this name, whatever the class.
bool is_always_skipped(std::string_view name, const nlohmann::json& config);

}  // namespace ckpt_doctor::architecture
