#pragma once

#include <cstddef>
#include <span>

#include "values/cast.hpp"

namespace ckpt_doctor {

// The right factor of a product is kept in tiles of this many columns, each `rank` rows high, and padded with zeros.
inline constexpr std::size_t tile_width = 16;

inline std::size_t tiled_size(std::size_t rank, std::size_t columns) {
  return (columns + tile_width - 1) / tile_width * tile_width * rank;
}
inline std::size_t tiled_place(std::size_t rank, std::size_t row, std::size_t column) {
  return (column / tile_width * rank + row) * tile_width + column % tile_width;
}

struct Product {
  const float* left;  // rows by rank
  const float* tiled_right;
  std::size_t rows;
  std::size_t rank;
  std::size_t columns;
  float scale;
};

// Adds the scaled product to `sums`. Each element is summed in one order with fused multiply-adds, so its bits depend
// neither on the kernel nor on how the rows are divided.
void add_product(const Product& product, std::span<float> sums, const Kernels& kernels = best_kernels());

}  // namespace ckpt_doctor
