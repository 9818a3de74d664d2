#pragma once

#include <vector>

#include "model/tensor.hpp"

namespace ckpt_doctor {

struct Sample {
  const Tensor* tensor = nullptr;
  bool has_nan = false;
  bool has_infinity = false;
};

inline constexpr std::size_t sampled_tensors = 16;
inline constexpr std::uint64_t sample_size = 4096;

// Reads one short range from each of a few float tensors: those that `comes_first`, then matrices, then vectors. The
// choice depends on their names, so it is the same on every run.
std::vector<Sample> sample_values(const std::vector<const Tensor*>& tensors,
                                  const std::function<bool(const Tensor&)>& comes_first,
                                  const std::function<bool(const Tensor&)>& is_left_out);

}  // namespace ckpt_doctor
