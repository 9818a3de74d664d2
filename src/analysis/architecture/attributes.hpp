#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {

// The attributes that a model type's config class makes of a config, defaults included. Only those that are wanted, and
// that the table can compute. Empty for a type that the release does not have.
nlohmann::json attributes_of(Release release, std::string_view model_type, const nlohmann::json& config,
                             const std::function<bool(std::string_view)>& is_wanted);

}  // namespace ckpt_doctor::architecture
