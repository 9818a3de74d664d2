#pragma once

#include "analysis/context/context.hpp"

namespace ckpt_doctor::rules {

// What it takes to give a set another dtype. The values are cast as they are written.
struct Cast {
  std::vector<Tensor> changed;
  std::size_t fitting = 0;  // tensors that then have the dtype
  Strings in_float32;       // which the class keeps there
  Strings quantized;        // packed weights, and their scales
};

// Integers and quantized weights stay as they are.
Cast cast_of(const Context& context, const WeightSet& set, DType dtype);

// The edits that make a config of transformers, and its parts, state a dtype. One that states none gets it if `adds`.
std::vector<Edit> declaring_dtype(const Json& config, DType dtype, bool adds);

}  // namespace ckpt_doctor::rules
