#pragma once

#include "engine/rule.hpp"

// A LoRA for a diffusion model is one file without a config, in diffusers' names or in kohya's.
namespace ckpt_doctor::rules {

// Calls the check for each such file of the folder.
Check on_lora_files(SetCheck check);

void check_lora_names(const Context& context, const WeightSet& lora, Findings& findings);
void check_lora_pairs(const Context& context, const WeightSet& lora, Findings& findings);

}  // namespace ckpt_doctor::rules
