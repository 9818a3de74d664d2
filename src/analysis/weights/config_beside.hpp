#pragma once

#include "analysis/weights/unwrapping.hpp"

namespace ckpt_doctor::rules {

bool is_lightnings(const WeightFile& file);

// The folder that a lone file would make with the config beside it.
std::optional<Checkpoint> with_config_beside(const Checkpoint& checkpoint, const WeightSet& lone);
std::optional<UnwrappedNames> names_for_config_beside(const Context& context, const WeightSet& lone);

// The config, tokenizer and settings beside a lone file, if it holds the model that they describe.
Strings files_to_take_along(const Context& context, const WeightSet& lone);

}  // namespace ckpt_doctor::rules
