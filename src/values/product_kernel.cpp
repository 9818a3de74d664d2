#include "values/product_kernel.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace ckpt_doctor {
namespace {

// For one row of one tile.
void add_tile_portably(const Product& product, std::size_t row, std::size_t column, float* sums) {
  const float* tile = product.tiled_right + column * product.rank;
  std::array<float, tile_width> totals{};
  for (std::size_t k = 0; k < product.rank; ++k) {
    const float factor = product.left[row * product.rank + k];
    for (std::size_t i = 0; i < tile_width; ++i) totals[i] = std::fma(factor, tile[k * tile_width + i], totals[i]);
  }
  for (std::size_t i = 0; i < std::min(tile_width, product.columns - column); ++i) {
    const float scaled = totals[i] * product.scale;  // rounded before it is added, as PEFT does
    sums[row * product.columns + column + i] += scaled;
  }
}

}  // namespace

void add_product(const Product& product, std::span<float> sums, const Kernels& kernels) {
  const std::size_t done = kernels.add_product(product, sums.data());
  for (std::size_t row = 0; row < product.rows; ++row) {
    for (std::size_t column = done; column < product.columns; column += tile_width)
      add_tile_portably(product, row, column, sums.data());
  }
}

}  // namespace ckpt_doctor
