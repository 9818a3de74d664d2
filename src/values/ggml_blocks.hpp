#pragma once

#include <optional>

#include "values/cast.hpp"
#include "values/matrix.hpp"

namespace ckpt_doctor {

// The numbers in a quantized tensor of a GGUF file. Nothing for a type without a decoder.
std::optional<Matrix> matrix_of_blocks(const Tensor& tensor, const Kernels& kernels = best_kernels());

}  // namespace ckpt_doctor
