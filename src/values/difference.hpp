#pragma once

#include <vector>

#include "values/compare.hpp"

namespace ckpt_doctor {

struct Difference {
  std::uint64_t count = 0;  // of elements that differ
  double largest = 0;       // absolute; infinite where only one side is NaN
};

// Compares the values of pairs of one shape, across dtypes. Floats narrower than a byte are compared by the byte.
std::vector<Difference> measure_differences(const std::vector<TensorPair>& pairs);

// Whether measure_differences can take the pair.
bool can_measure(const Tensor& left, const Tensor& right);

}  // namespace ckpt_doctor
