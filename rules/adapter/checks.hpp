#pragma once

#include "analysis/context/adapters.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// The parts of adapter-mismatch.

// Returns whether adapter_config.json is a LoRA's that PEFT can read.
bool check_adapter_settings(const Context& context, const WeightSet& adapter, Findings& findings);
// Without the base, what the adapter's own names show to be absent.
void check_adapter_gaps(const WeightSet& adapter, const LoraView& lora, Findings& findings);
void check_adapter_for_vllm(const Context& context, const WeightSet& adapter, Findings& findings);

}  // namespace ckpt_doctor::rules
