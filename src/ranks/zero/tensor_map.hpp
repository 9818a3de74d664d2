#pragma once

#include <map>

#include "formats/torch/pickle_value.hpp"

// From version 0.20, DeepSpeed records which part of each tensor every tensor-parallel rank has.
namespace ckpt_doctor::zero {

// A box that lies at one origin in the whole tensor, and at another in a rank's.
struct MappedBox {
  std::uint64_t rank = 0;
  Shape extent;
  Shape in_whole;
  Shape in_rank;
};

struct MappedTensor {
  Shape shape;
  std::vector<MappedBox> boxes;
  bool is_usable = true;  // not if a part is scaled or transposed
};

using TensorMap = std::map<std::string, MappedTensor, std::less<>>;

// Empty for a save that has none. Throws FormatError.
TensorMap read_tensor_map(pickle::Value affine_map);

}  // namespace ckpt_doctor::zero
