#pragma once

#include "analysis/context/context.hpp"

namespace ckpt_doctor::rules {

// Whether a full model was saved with PEFT's LoRA layers still in it. Some architectures have such layers of their own.
bool holds_unmerged_lora(const Context& context, const WeightSet& model);

}  // namespace ckpt_doctor::rules
