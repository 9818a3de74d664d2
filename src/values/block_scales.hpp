#pragma once

#include "model/gguf_header.hpp"

namespace ckpt_doctor {

// How many of a GGUF tensor's floats, or of its blocks' scales, are NaN or infinite between two of its bytes. Each of
// the two is moved down to the start of its block.
std::uint64_t count_non_finite(const Tensor& tensor, const GgufType& type, std::uint64_t begin, std::uint64_t end);

}  // namespace ckpt_doctor
