// A part of kernels.cpp, which includes it once for each instruction set.

// For `Height` rows of every whole tile.
template <std::size_t Height>
HWY_INLINE void add_rows(const Product& product, std::size_t row, float* sums) {
  constexpr hn::CappedTag<float, tile_width> tag;
  constexpr std::size_t lanes = hn::MaxLanes(tag);
  constexpr std::size_t width = tile_width / lanes;
  const std::size_t rank = product.rank;
  const std::size_t columns = product.columns;
  const float* left = product.left + row * rank;
  const float* right = product.tiled_right;
  const auto scale = hn::Set(tag, product.scale);
  for (std::size_t column = 0; column + tile_width <= columns; column += tile_width) {
    auto totals = zeros<Height * width>(tag);
    for (std::size_t k = 0; k < rank; ++k, right += tile_width) {
#pragma GCC unroll 16
      for (std::size_t i = 0; i < totals.size(); ++i)
        totals[i] =
            hn::MulAdd(hn::Set(tag, left[i / width * rank + k]), hn::LoadU(tag, right + i % width * lanes), totals[i]);
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < totals.size(); ++i) {
      float* place = sums + (row + i / width) * columns + column + i % width * lanes;
      hn::StoreU(hn::Add(hn::LoadU(tag, place), hn::Mul(totals[i], scale)), tag, place);
    }
  }
}

// Returns how many columns it did: none without a fused multiply-add, since two roundings would give other bits.
inline std::size_t add_tiles(const Product& product, float* sums) {
  if constexpr (HWY_NATIVE_FMA == 0) return 0;
  std::size_t row = 0;
  for (; row + 4 <= product.rows; row += 4) add_rows<4>(product, row, sums);
  for (; row < product.rows; ++row) add_rows<1>(product, row, sums);
  return product.columns / tile_width * tile_width;
}
