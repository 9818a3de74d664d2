#pragma once

#include <utility>
#include <vector>

#include "model/tensor.hpp"

namespace ckpt_doctor {

using TensorPair = std::pair<const Tensor*, const Tensor*>;

// Whether a few samples show that two tensors hold different values. Floats of different dtypes count as equal when
// rounding explains the gap. Small tensors are compared whole.
bool samples_differ(const Tensor& left, const Tensor& right);

// The pairs without most of those whose samples would have to be downloaded. The samples of the rest are fetched.
std::vector<TensorPair> affordable_samples(std::vector<TensorPair> pairs);
bool any_samples_differ(std::vector<TensorPair> pairs);  // among those

// Whether every value is zero, of either sign. Stops at the first that is not.
bool holds_only_zeros(const Tensor& tensor);

// These three throw OverBudget in place of a large download.

// The test of samples_differ on every value, for each pair.
std::vector<bool> values_differ(const std::vector<TensorPair>& pairs);

// Whether in every pair one tensor is the other after casts between float64, float32, bfloat16 and float16. Stops at
// the first value that is not.
bool are_equal_but_for_rounding(const std::vector<TensorPair>& pairs);

// Whether each pair differs in dtype, shape or any byte. Reads all that it takes to be sure.
std::vector<bool> bytes_differ(const std::vector<TensorPair>& pairs);

}  // namespace ckpt_doctor
