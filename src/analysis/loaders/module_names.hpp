#pragma once

#include <string>
#include <string_view>

// What wrappers and PEFT add to the names of tensors.
namespace ckpt_doctor {

inline constexpr std::string_view peft_prefix = "base_model.model.";

// How many of the segments that might be a wrapper's are taken for one.
enum class Unwrapping {
  certain,     // those that no model uses, at any depth
  leading,     // and the doubtful ones at the start
  everywhere,  // and the doubtful ones at any depth
};

std::string without_wrappers(std::string_view name, Unwrapping how);

// Whether a name has a segment that might be a wrapper's. Quick, for use on every tensor.
bool may_be_wrapped(std::string_view name);

// Whether a name is that of the weight or bias of the input or output embeddings, wrapped by PEFT or not.
bool is_embedding_or_head(std::string_view name);

bool is_lora_tensor(std::string_view name);

// The name that PEFT's own save would give an adapter's tensor: its prefix, no wrappers, no adapter name. A second
// prefix stays, because it may be the path of a real module.
std::string saved_adapter_name(std::string_view name);

}  // namespace ckpt_doctor
