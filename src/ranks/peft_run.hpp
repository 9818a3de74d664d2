#pragma once

#include <string_view>

#include "ranks/assembly.hpp"

// The rank files of a PEFT run hold either the adapter as PEFT would save it, or the whole wrapped model.
namespace ckpt_doctor {

// Whether a name is that of an adapter's own parameter in a model that PEFT has wrapped.
bool is_adapter_parameter(std::string_view name);
bool is_peft_run(const Assembly& assembly, const Checkpoint& checkpoint);

// Leaves the tensors that get_peft_model_state_dict would return, under its names, and any other that was trained.
// The rest is named as left behind. Sets a refusal where PEFT computes what it saves.
void keep_adapter(Assembly& assembly, const Checkpoint& checkpoint);

}  // namespace ckpt_doctor
