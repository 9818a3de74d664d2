#pragma once

#include <optional>
#include <string_view>

#include "base/text.hpp"

// What the table says of diffusers' classes, apart from their tensors.
namespace ckpt_doctor::architecture {

// The components without which a pipeline's class cannot be built. Nothing for an unknown class.
std::optional<Strings> needed_components(std::string_view pipeline);

bool is_scheduler(std::string_view class_name);
bool is_diffusers_model(std::string_view class_name);
// Whether diffusers builds the second class in place of the first for some configs.
bool may_become(std::string_view class_name, std::string_view successor);

}  // namespace ckpt_doctor::architecture
