#pragma once

#include <vector>

#include "model/tensor.hpp"

namespace ckpt_doctor {

struct Sample {
  const Tensor* tensor = nullptr;
  bool has_nan = false;  // or a block whose scale is not finite
  bool has_infinity = false;
};

// Reads a little of each float or quantized tensor, or of as many as a bounded number of reads allows, spread over all
// layers and kinds. A tensor that `is_table`, whose rows can diverge one by one, is read at several places. What is
// read depends only on names and places in the files, so it is the same on every run.
std::vector<Sample> sample_values(const std::vector<const Tensor*>& tensors,
                                  const std::function<bool(const Tensor&)>& is_table,
                                  const std::function<bool(const Tensor&)>& is_left_out);

}  // namespace ckpt_doctor
