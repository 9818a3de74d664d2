#pragma once

#include <cstdint>
#include <span>

#include "model/tensor.hpp"

namespace ckpt_doctor {

// Copies the units of a strided piece that fall into `into`, which stands for the flattened grid from unit `first`.
void gather_box(const Piece& piece, const Shape& grid, std::uint64_t unit, std::uint64_t first, std::span<char> into);

}  // namespace ckpt_doctor
