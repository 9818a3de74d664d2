#pragma once

#include <functional>
#include <span>

#include "model/tensor.hpp"

// The numbers that a tensor stands for, whatever its encoding. All axes but the last count as rows.
namespace ckpt_doctor {

struct Tile {
  std::uint64_t row = 0;
  std::uint64_t rows = 0;
  std::uint64_t column = 0;
  std::uint64_t columns = 0;

  [[nodiscard]] std::uint64_t size() const { return rows * columns; }
  [[nodiscard]] Tile transposed() const { return {column, columns, row, rows}; }
};

struct Matrix {
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  // Fills in a tile, row by row. Returns the sum of the squared errors that quantizing to the nearest level gives on
  // average, which is 0 for plain numbers. Called from several threads. Throws as read_values does.
  std::function<double(const Tile&, std::span<float>)> read;
  bool is_stored_by_columns = false;  // so that a whole row is costly to read

  [[nodiscard]] std::vector<float> values_in(const Tile& tile) const;
};

// For a real dtype of at least 8 bits, and no blocks.
Matrix matrix_of(const Tensor& tensor);
// Its numbers in rows of another length, which divides their count.
Matrix matrix_of(const Tensor& tensor, std::uint64_t columns);

Matrix transposed(Matrix matrix);
Matrix rows_of(Matrix matrix, std::uint64_t first, std::uint64_t count);
Matrix plus(Matrix matrix, float addend);

// Within each head, transformers turns a row of each half together for RoPE, and llama.cpp two neighbouring rows. The
// size of a head is even, and divides the number of rows, or the length of a bias, which is one row.
Matrix with_halves_interleaved(Matrix matrix, std::uint64_t head_size);
Matrix with_halves_apart(Matrix matrix, std::uint64_t head_size);

}  // namespace ckpt_doctor
