#pragma once

#include "analysis/context/adapters.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// The parts of adapter-mismatch.

// Returns whether adapter_config.json is a LoRA's that PEFT can read.
bool check_adapter_settings(const Context& context, const WeightSet& adapter, Findings& findings);
// Without the base, what the adapter's own names show to be absent.
void check_adapter_gaps(const WeightSet& adapter, const LoraView& lora, Findings& findings);

// The parts of base-mismatch.

inline constexpr const char* use_right_base = "use the base that the adapter was trained on";

// Compares a self-contained adapter or projector with the base, or else with the models beside it.
void check_companion(const Context& context, const Model& companion, Findings& findings);
// Compares the base that --base names with the one in the adapter's config: by values if both are here, else by name.
void check_recorded_base(const Context& context, Findings& findings);
// Reports tokens that neither the adapter nor the base has rows for, and a base that must be resized first.
void check_new_tokens(const Context& context, const WeightSet& adapter, const lora::Fit& fit, Findings& findings);

// The fix for an adapter whose modules lie elsewhere in the base, if exactly one change of their paths' start fits.
std::optional<Fix> remapping(const Context& context, const WeightSet& adapter, const LoraView& lora);

}  // namespace ckpt_doctor::rules
