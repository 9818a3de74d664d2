#pragma once

#include <cstdint>
#include <span>

#include "model/tensor.hpp"

namespace ckpt_doctor {

// The one way to a tensor's values, for comparing, scanning and writing alike: fills `into` with the bytes that a
// safetensors file would hold from `offset` on. Both ends fall on whole elements. Memory use does not depend on the
// tensor. Throws ReadError, or DataFault when the data is broken or a cast overflows.
void read_values(const Tensor& tensor, std::uint64_t offset, std::span<char> into);

// The same from element `first` on, as float32, for a tensor of real numbers.
void read_floats(const Tensor& tensor, std::uint64_t first, std::span<float> into);

// Throws DataFault. With `is_updated`, the value is too large only once an adapter's update is added.
[[noreturn]] void refuse_overflow(const Tensor& tensor, DType too_narrow, bool is_updated = false);

inline std::span<char> bytes_of(std::span<float> floats) {
  return {reinterpret_cast<char*>(floats.data()), floats.size_bytes()};
}

// How many bytes to ask for at a time: few enough to stay in the cache, or more where a strided view would
// otherwise cost a system call for every few elements.
std::uint64_t reading_step(const Tensor& tensor);

}  // namespace ckpt_doctor
