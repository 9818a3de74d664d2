#pragma once

#include "model/json_file.hpp"

// Runs the maps of rules/data/name_maps.json, whose format docs/development/tables.md describes.
namespace ckpt_doctor::conversion {

const Json& dialect_table(const std::string& dialect);
const Json& family_table(const std::string& model_type);

// What the operations need to know of the model.
struct Sizes {
  std::uint64_t heads = 0;
  std::uint64_t key_heads = 0;
  std::uint64_t head_dim = 0;
  std::uint64_t vocabulary = 0;  // 0 keeps every row
};

struct Mapped {
  std::vector<Tensor> tensors;
  Strings left_behind;
  Strings lost;                    // those of them that the model's outputs depend on
  std::uint64_t padding_rows = 0;  // that were cut off the vocabulary
};

// Applies the rows of `maps` to each tensor and its results, until none matches. A later map overrides an earlier one.
// Throws FormatError where a tensor does not fit its row.
Mapped apply_maps(const Strings& maps, const std::vector<Tensor>& tensors, const Sizes& sizes);

}  // namespace ckpt_doctor::conversion
