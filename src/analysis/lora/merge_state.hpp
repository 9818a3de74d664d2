#pragma once

#include <vector>

#include "analysis/lora/fit.hpp"

namespace ckpt_doctor::lora {

// Whether a module's update is in the weights. PEFT's merge adds it, and leaves the LoRA's tensors where they were.
enum class MergeState { unknown, pending, added, zero };

// For each placement of a LoRA that was saved inside its model, as the original base shows it.
std::vector<MergeState> merge_states(const Fit& fit, const Config& config, const Json& base_config,
                                     const std::vector<const Tensor*>& base_tensors);

}  // namespace ckpt_doctor::lora
