#pragma once

#include <cstdint>
#include <span>

#include "model/tensor.hpp"

namespace ckpt_doctor {

// Copies the units of a strided piece that fall into `into`, which stands for the flattened grid from unit `first`.
void gather_box(const Tensor& tensor, const Piece& piece, std::uint64_t first, std::span<char> into);

}  // namespace ckpt_doctor
