#include "analysis/lora/adapter.hpp"

#include "analysis/loaders/module_names.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::lora {
namespace {

using Slot = const Tensor* Module::*;

Slot slot_of(std::string_view ending) {
  if (is_one_of(ending, {"lora_A.weight", "lora_embedding_A"})) return &Module::down;
  if (is_one_of(ending, {"lora_B.weight", "lora_embedding_B"})) return &Module::up;
  if (is_one_of(ending, {"lora_magnitude_vector", "lora_magnitude_vector.weight"})) return &Module::magnitudes;
  return ending == "lora_B.bias" ? &Module::bias : nullptr;
}

void add_lora_tensor(std::string_view name, const Tensor* tensor, Adapter& adapter) {
  const std::size_t mark = name.rfind(".lora_");
  const Slot slot = slot_of(name.substr(mark + 1));
  if (slot == nullptr) return adapter.unknown.push_back(tensor);
  std::string_view path = name.substr(0, mark);
  Module& module = adapter.modules[std::string(path)];
  module.*slot = tensor;
  module.path = name_in_base(path);
  module.is_embedding = module.is_embedding || has(name.substr(mark), "embedding");
  module.is_inner_projection = path.ends_with(".base_layer.out_proj");
  for (module.depth = 0; path.ends_with(".base_layer"); path = owner_of(path)) ++module.depth;
}

}  // namespace

const Tensor* Module::any_tensor() const {
  for (const Tensor* tensor : {down, up, magnitudes}) {
    if (tensor != nullptr) return tensor;
  }
  return bias;
}

std::string Module::target() const { return is_inner_projection ? std::string(owner_of(path)) : path; }

Adapter read_adapter(const std::vector<const Tensor*>& tensors, const Strings& names) {
  Adapter adapter;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string_view name = std::string_view(names[i]).substr(std::min(names[i].size(), peft_prefix.size()));
    // PEFT saves both halves of some modules_to_save once more, under the names that they have in memory.
    if (!names[i].starts_with(peft_prefix) || has(name, ".modules_to_save.") || has(name, ".original_module.")) {
      adapter.others.push_back(tensors[i]);
    } else if (has(name, ".lora_")) {
      add_lora_tensor(name, tensors[i], adapter);
    } else if (last_segment(name) == "trainable_tokens_delta") {
      adapter.token_rows[name_in_base(owner_of(name))] = tensors[i];
    } else {
      const std::string plain = name_in_base(name);
      Replacement& replacement = adapter.replacements[plain];
      if (!replacement.is_wrapped) replacement = {tensors[i], plain != name};
    }
  }
  return adapter;
}

std::string name_in_base(std::string_view name) {
  Strings kept;
  for (const std::string_view segment : split(name, '.')) {
    if (!is_one_of(segment, {"base_layer", "token_adapter", "original_module"})) kept.emplace_back(segment);
  }
  return join(kept, ".");
}

}  // namespace ckpt_doctor::lora
