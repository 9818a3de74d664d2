#pragma once

#include "analysis/architecture/packed_weights.hpp"
#include "values/matrix.hpp"

namespace ckpt_doctor::comparison {

// The numbers of a quantized module, whose packed values are `values`. Throws FormatError for a scheme without a
// decoder, and for tensors that do not fit theirs.
Matrix decode_module(const architecture::PackedGroup& group, const Tensor& values, const TensorLookup& tensors,
                     const Json& settings);

// The shape of those numbers, as the original has it. Throws as decode_module does.
Shape decoded_shape(const architecture::PackedGroup& group, const Tensor& values, const TensorLookup& tensors);

}  // namespace ckpt_doctor::comparison
