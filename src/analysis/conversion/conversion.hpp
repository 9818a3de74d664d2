#pragma once

#include "model/edit.hpp"

// Turns a trainer's tensors into those that transformers would save.
namespace ckpt_doctor::conversion {

struct Conversion {
  std::vector<Tensor> tensors;
  Strings left_behind;
  std::vector<Edit> config_edits;
  Strings guesses;
  Strings steps;                       // what the fix does besides: "cut 5 rows of padding off the vocabulary"
  std::uint64_t unproven_padding = 0;  // rows that are cut off on the config's word alone
  std::string refusal;
  std::string advice;
};

// For a dialect with a name map. The result fits its config exactly, or is refused. `config` is null if there is none.
Conversion convert(const Dialect& dialect, const std::vector<Tensor>& tensors, const Json* config);

// For a state dict of transformers' own classes. Whatever the table does not explain stays as it is.
Conversion as_saved(const std::vector<Tensor>& tensors, const Json& config, bool is_version_5);

// A run that keeps most weights in 16 bits has a reason for those that it keeps in 32.
Strings float32_minority_of(const std::vector<Tensor>& tensors);

}  // namespace ckpt_doctor::conversion
