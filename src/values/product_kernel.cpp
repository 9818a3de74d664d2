#include "values/product_kernel.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#ifdef __x86_64__
#include <immintrin.h>
#endif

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

#ifdef __x86_64__
// For `height` rows of every whole tile.
template <std::size_t height>
[[gnu::target("avx2,fma")]] void add_rows_with_avx2(const Product& product, std::size_t row, float* sums) {
  const std::size_t rank = product.rank;
  const std::size_t columns = product.columns;
  const float* left = product.left + row * rank;
  const float* right = product.tiled_right;
  const __m256 scale = _mm256_set1_ps(product.scale);
  for (std::size_t column = 0; column + tile_width <= columns; column += tile_width) {
    __m256 totals[2 * height] = {};
    for (std::size_t k = 0; k < rank; ++k, right += tile_width) {
      const __m256 low = _mm256_loadu_ps(right);
      const __m256 high = _mm256_loadu_ps(right + 8);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < height; ++i) {
        const __m256 factor = _mm256_set1_ps(left[i * rank + k]);
        totals[2 * i] = _mm256_fmadd_ps(factor, low, totals[2 * i]);
        totals[2 * i + 1] = _mm256_fmadd_ps(factor, high, totals[2 * i + 1]);
      }
    }
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 2 * height; ++i) {
      float* place = sums + (row + i / 2) * columns + column + i % 2 * 8;
      _mm256_storeu_ps(place, _mm256_add_ps(_mm256_loadu_ps(place), _mm256_mul_ps(totals[i], scale)));
    }
  }
}

// Returns how many columns it did.
std::size_t add_with_avx2(const Product& product, float* sums) {
  std::size_t row = 0;
  for (; row + 4 <= product.rows; row += 4) add_rows_with_avx2<4>(product, row, sums);
  for (; row < product.rows; ++row) add_rows_with_avx2<1>(product, row, sums);
  return product.columns / tile_width * tile_width;
}
#else
std::size_t add_with_avx2(const Product& /*product*/, float* /*sums*/) { return 0; }
#endif

}  // namespace

void add_product(const Product& product, std::span<float> sums, Kernels kernels) {
  const std::size_t done = kernels == Kernels::avx2 ? add_with_avx2(product, sums.data()) : 0;
  for (std::size_t row = 0; row < product.rows; ++row) {
    for (std::size_t column = done; column < product.columns; column += tile_width)
      add_tile_portably(product, row, column, sums.data());
  }
}

}  // namespace ckpt_doctor
