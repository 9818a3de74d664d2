#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/weight_set.hpp"

// PyTorch's distributed checkpoints store each tensor as boxes, cut on any axes.
namespace ckpt_doctor {

// A chunk's own values, and where it lies in the whole.
struct Chunk {
  Shape origin;
  Tensor values;
};

// Throws FormatError unless the chunks cover `shape` exactly once. Replicas of a chunk count as one, and are added to
// the list, to be compared.
Tensor join_chunks(const std::string& name, const Shape& shape, DType dtype, std::vector<Chunk> chunks,
                   std::vector<Replica>& replicas);

}  // namespace ckpt_doctor
