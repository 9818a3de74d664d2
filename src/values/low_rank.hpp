#pragma once

#include <optional>
#include <vector>

#include "model/tensor.hpp"

namespace ckpt_doctor {

// A matrix that lies in a tensor. All four numbers count elements.
struct MatrixView {
  Tensor tensor;
  std::uint64_t row_stride = 0;
  std::uint64_t column_stride = 1;
  std::uint64_t offset = 0;
  std::uint64_t batch_stride = 0;

  [[nodiscard]] MatrixView transposed() const { return {tensor, column_stride, row_stride, offset, batch_stride}; }
};

// `scale` times the product of two matrices. The weight is a stack of `batches` matrices, each with its own factors,
// and all its axes after a matrix's first count as columns.
struct LowRankUpdate {
  MatrixView left;
  MatrixView right;
  std::uint64_t rank = 0;
  float scale = 1;
  std::uint64_t batches = 0;           // 0 for a weight without such an axis
  bool is_rounded = false;             // to the result's dtype, before it is added
  std::optional<Tensor> magnitudes{};  // the lengths that the rows of the sum are given
  bool normalizes_columns = false;     // instead
};

// Each gives a tensor that is computed as it is read, in float32, and then rounded to `dtype`. All inputs have dtypes
// that can be cast, and shapes that fit.

Tensor with_update(const Tensor& weight, LowRankUpdate update, DType dtype);
Tensor with_scaled_sum(const Tensor& vector, const Tensor& addend, float scale, DType dtype);
// Row `indices[i]` becomes row i of `rows`. Indices past the matrix make it grow, and must leave no gap.
Tensor with_rows(const Tensor& matrix, const std::vector<std::uint64_t>& indices, const Tensor& rows, DType dtype);

}  // namespace ckpt_doctor
