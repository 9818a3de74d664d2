#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "model/tensor.hpp"

namespace ckpt_doctor::lora {

// What an adapter holds for one module, or for one targeted parameter of it.
struct Module {
  std::string path;       // in the base
  std::size_t depth = 0;  // the adapters of a module's parameters wrap each other, and the last has depth 0
  bool is_embedding = false;
  bool is_inner_projection = false;  // of a MultiheadAttention, which PEFT adapts along with it
  const Tensor* down = nullptr;      // A
  const Tensor* up = nullptr;        // B
  const Tensor* magnitudes = nullptr;
  const Tensor* bias = nullptr;

  [[nodiscard]] const Tensor* any_tensor() const;
  // The path that the config's targets and patterns are matched with.
  [[nodiscard]] std::string target() const;
};

// A tensor that takes the place of one of the base.
struct Replacement {
  const Tensor* tensor = nullptr;
  bool is_wrapped = false;  // it is named as the base layer of a LoRA or of trainable tokens
};

// A LoRA's tensors, sorted by what PEFT does with them. It points to them.
struct Adapter {
  std::map<std::string, Module> modules;            // by the start of their names
  std::map<std::string, Replacement> replacements;  // by their names in the base
  std::map<std::string, const Tensor*> token_rows;  // by module
  std::vector<const Tensor*> others;                // that PEFT does not load, such as TRL's value head
  std::vector<const Tensor*> unknown;               // named like a LoRA's, and of no kind above
};

// `names` stands in for the tensors' own.
Adapter read_adapter(const std::vector<const Tensor*>& tensors, const Strings& names);

// A path or a tensor's name without the segments that PEFT's wrappers add.
std::string name_in_base(std::string_view name);

}  // namespace ckpt_doctor::lora
