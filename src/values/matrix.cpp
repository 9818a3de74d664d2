#include "values/matrix.hpp"

#include "values/reader.hpp"

namespace ckpt_doctor {
namespace {

// Row `first + k` of each head is its row `place_of(k)` in `matrix`. Whole heads are read at once.
Matrix with_heads_reordered(Matrix matrix, std::uint64_t head_size,
                            std::uint64_t (*place_of)(std::uint64_t row, std::uint64_t half)) {
  if (matrix.rows == 1) return transposed(with_heads_reordered(transposed(std::move(matrix)), head_size, place_of));
  Matrix reordered = matrix;
  reordered.read = [=, matrix = std::move(matrix)](const Tile& tile, std::span<float> into) {
    double noise = 0;
    std::vector<float> head;
    for (std::uint64_t row = tile.row; row < tile.row + tile.rows;) {
      const std::uint64_t start = row - row % head_size;
      const auto line = [&](std::uint64_t at) { return into.subspan((at - tile.row) * tile.columns, tile.columns); };
      if (row != start || row + head_size > tile.row + tile.rows) {
        noise += matrix.read({start + place_of(row - start, head_size / 2), 1, tile.column, tile.columns}, line(row));
        ++row;
        continue;
      }
      head.resize(head_size * tile.columns);
      noise += matrix.read({start, head_size, tile.column, tile.columns}, head);
      for (; row < start + head_size; ++row)
        std::copy_n(&head[place_of(row - start, head_size / 2) * tile.columns], tile.columns, line(row).begin());
    }
    return noise;
  };
  return reordered;
}

}  // namespace

std::vector<float> Matrix::values_in(const Tile& tile) const {
  std::vector<float> values(tile.size());
  read(tile, values);
  return values;
}

Matrix matrix_of(const Tensor& tensor) { return matrix_of(tensor, tensor.shape().empty() ? 1 : tensor.shape().back()); }

Matrix matrix_of(const Tensor& tensor, std::uint64_t columns) {
  return {tensor.element_count() / std::max<std::uint64_t>(columns, 1), columns,
          [=](const Tile& tile, std::span<float> into) {
            const std::uint64_t run = tile.columns == columns ? tile.size() : tile.columns;
            for (std::uint64_t done = 0; done < tile.size(); done += run)
              read_floats(tensor, (tile.row + done / tile.columns) * columns + tile.column, into.subspan(done, run));
            return 0.0;
          }};
}

Matrix transposed(Matrix matrix) {
  Matrix result{matrix.columns, matrix.rows, {}, !matrix.is_stored_by_columns};
  result.read = [matrix = std::move(matrix)](const Tile& tile, std::span<float> into) {
    std::vector<float> values(tile.size());
    const double noise = matrix.read(tile.transposed(), values);
    for (std::uint64_t row = 0; row < tile.rows; ++row) {
      for (std::uint64_t column = 0; column < tile.columns; ++column)
        into[row * tile.columns + column] = values[column * tile.rows + row];
    }
    return noise;
  };
  return result;
}

Matrix rows_of(Matrix matrix, std::uint64_t first, std::uint64_t count) {
  matrix.rows = count;
  matrix.read = [first, read = std::move(matrix.read)](Tile tile, std::span<float> into) {
    tile.row += first;
    return read(tile, into);
  };
  return matrix;
}

Matrix plus(Matrix matrix, float addend) {
  matrix.read = [addend, read = std::move(matrix.read)](const Tile& tile, std::span<float> into) {
    const double noise = read(tile, into);
    for (float& value : into) value += addend;
    return noise;
  };
  return matrix;
}

Matrix with_halves_interleaved(Matrix matrix, std::uint64_t head_size) {
  return with_heads_reordered(std::move(matrix), head_size,
                              [](std::uint64_t row, std::uint64_t half) { return row % 2 * half + row / 2; });
}

Matrix with_halves_apart(Matrix matrix, std::uint64_t head_size) {
  return with_heads_reordered(std::move(matrix), head_size,
                              [](std::uint64_t row, std::uint64_t half) { return row % half * 2 + row / half; });
}

}  // namespace ckpt_doctor
