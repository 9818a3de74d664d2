#pragma once

#include <cstddef>
#include <span>

#include "values/kernels/kernels.hpp"

namespace ckpt_doctor {

// Converts between float32, bfloat16 and float16, rounding to nearest even as torch does. `to` has room for as many
// elements as `from` holds. Returns false if a finite value became infinite.
bool cast_floats(DType from_dtype, std::span<const char> from, DType to_dtype, std::span<char> to,
                 const Kernels& kernels = best_kernels());

// One element of any real dtype of at least 8 bits.
double decode_element(DType dtype, const char* element);

}  // namespace ckpt_doctor
