#pragma once

#include "analysis/context/adapters.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// The fix for an adapter whose modules lie elsewhere in the base, if exactly one change of their paths' start fits.
std::optional<Fix> remapping(const Context& context, const WeightSet& adapter, const LoraView& lora);

}  // namespace ckpt_doctor::rules
