#pragma once

#include "engine/rule.hpp"

// vLLM and llama.cpp find weights by a glob, so a file that transformers ignores can change their model.
namespace ckpt_doctor::rules {

// Reports the files that a target would load together with the set. Shards and adapters have rules of their own.
void check_merged_files(const Context& context, const WeightSet& loaded, Findings& findings);

// Reports a consolidated.safetensors that vLLM would prefer, and that is not the same model.
void check_mistral_copy(const Context& context, const WeightSet& model, Findings& findings);

}  // namespace ckpt_doctor::rules
