#include "values/low_rank.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>

#include "base/lazy.hpp"
#include "values/product_kernel.hpp"
#include "values/reader.hpp"
#include "values/triage.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t cached_floats = 32 << 10;

// Calls `take(row, column, value)` for some rows of a matrix, reading along the axis that lies closer together.
template <typename Take>
void read_matrix(const MatrixView& view, std::uint64_t start, std::uint64_t rows, std::uint64_t columns, Take take) {
  const bool by_rows = view.row_stride >= view.column_stride;
  const auto [lines, length] = by_rows ? std::pair(rows, columns) : std::pair(columns, rows);
  const auto [near, far] = std::minmax(view.row_stride, view.column_stride);
  const std::uint64_t step = std::max<std::uint64_t>(cached_floats / std::max<std::uint64_t>(far, 1), 1);
  std::vector<float> values;
  for (std::uint64_t first = 0; first < lines; first += step) {
    const std::uint64_t count = std::min(step, lines - first);
    values.resize((count - 1) * far + (length - 1) * near + 1);
    read_floats(view.tensor, start + first * far, values);
    for (std::uint64_t line = 0; line < count; ++line) {
      for (std::uint64_t at = 0; at < length; ++at)
        take(by_rows ? first + line : at, by_rows ? at : first + line, values[line * far + at * near]);
    }
  }
}

bool is_finite(std::span<const float> values) {
  return !triage(DType::f32, {reinterpret_cast<const char*>(values.data()), values.size_bytes()}).has_non_finite;
}

void cast_result(const Tensor& rounding, std::span<float> values, std::span<char> into) {
  if (!cast_floats(DType::f32, bytes_of(values), rounding.dtype, into)) refuse_overflow(rounding, rounding.dtype, true);
}

class UpdatedRows {
 public:
  UpdatedRows(Tensor weight, LowRankUpdate update, DType dtype)
      : weight_(std::move(weight)),
        update_(std::move(update)),
        dtype_(dtype),
        height_(weight_.shape().at(update_.batches > 0 ? 1 : 0)),
        rows_(height_ * std::max<std::uint64_t>(update_.batches, 1)),
        columns_(weight_.element_count() / rows_) {}

  [[nodiscard]] std::uint64_t columns() const { return columns_; }

  // Hands over the rows from `first` to `end`, a few at a time, as `take(row, values)`.
  template <typename Take>
  void compute(std::uint64_t first, std::uint64_t end, Take take) const {
    const std::uint64_t step = std::max<std::uint64_t>(cached_floats / columns_ / 4, 1) * 4;
    thread_local std::vector<float> sums;
    std::vector<float> left;
    while (first < end) {
      const std::uint64_t batch = first / height_;
      const std::uint64_t count = std::min({end - first, height_ - first % height_, 16 * step});
      const MatrixView& view = update_.left;
      left.resize(count * update_.rank);
      read_matrix(view, view.offset + batch * view.batch_stride + first % height_ * view.row_stride, count,
                  update_.rank,
                  [&](std::uint64_t row, std::uint64_t k, float value) { left[row * update_.rank + k] = value; });
      for (std::uint64_t done = 0; done < count; done += step) {
        const std::uint64_t rows = std::min(step, count - done);
        if (sums.size() < rows * columns_) sums.resize(rows * columns_);
        const std::span<float> block(sums.data(), rows * columns_);
        read_floats(weight_, (first + done) * columns_, block);
        add({&left[done * update_.rank], tiled_right(batch), rows, update_.rank, columns_, update_.scale}, block);
        if (!is_finite(block)) refuse_if_overflowed((first + done) * columns_, block.size(), left, batch);
        take(first + done, block);
      }
      first += count;
    }
  }

  // By which each row, or each column, is multiplied to give it its magnitude.
  [[nodiscard]] std::vector<float> factors() const {
    std::vector<double> squares(update_.normalizes_columns ? columns_ : rows_);
    compute(0, rows_, [&](std::uint64_t row, std::span<const float> values) {
      for (; !values.empty(); values = values.subspan(columns_), ++row) {
        for (std::uint64_t column = 0; column < columns_; ++column)
          squares[update_.normalizes_columns ? column : row] += double{values[column]} * values[column];
      }
    });
    std::vector<float> factors(squares.size());
    read_floats(update_.magnitudes.value(), 0, factors);
    for (std::size_t i = 0; i < factors.size(); ++i) factors[i] /= static_cast<float>(std::sqrt(squares[i]));
    return factors;
  }

 private:
  // Finite operands can have a sum beyond float32. Those that are not finite are for the rules on values to report.
  void refuse_if_overflowed(std::uint64_t first, std::size_t count, std::span<const float> left,
                            std::uint64_t batch) const {
    std::vector<float> before(count);
    read_floats(weight_, first, before);
    if (is_finite(before) && is_finite(left) && is_finite({tiled_right(batch), tiled_size(update_.rank, columns_)}))
      refuse_overflow(weight_, dtype_, true);
  }

  void add(const Product& product, std::span<float> sums) const {
    if (!update_.is_rounded || update_.magnitudes || dtype_ == DType::f32) return add_product(product, sums);
    std::vector<float> delta(sums.size());
    std::vector<char> rounded(sums.size() * unit_size(dtype_));
    add_product(product, delta);
    // A value that overflows here is infinite in PEFT's merge too, and is refused once it has been added.
    cast_floats(DType::f32, bytes_of(delta), dtype_, rounded);
    cast_floats(dtype_, rounded, DType::f32, bytes_of(delta));
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += delta[i];
  }

  // Each thread keeps only the one that it last used, so memory does not grow with the adapter.
  [[nodiscard]] const float* tiled_right(std::uint64_t batch) const {
    thread_local std::pair<std::uint64_t, std::uint64_t> owner;
    thread_local std::vector<float> tiles;
    if (owner == std::pair(id_, batch)) return tiles.data();
    owner = {};
    tiles.assign(tiled_size(update_.rank, columns_), 0);
    const MatrixView& view = update_.right;
    read_matrix(view, view.offset + batch * view.batch_stride, update_.rank, columns_,
                [&](std::uint64_t k, std::uint64_t column, float value) {
                  tiles[tiled_place(update_.rank, k, column)] = value;
                });
    owner = {id_, batch};
    return tiles.data();
  }

  static inline std::atomic<std::uint64_t> last_id{0};
  std::uint64_t id_ = ++last_id;
  Tensor weight_;
  LowRankUpdate update_;
  DType dtype_;
  std::uint64_t height_;
  std::uint64_t rows_;
  std::uint64_t columns_;
};

using ComputeFloats = std::function<void(const Tensor& rounding, std::uint64_t first, std::span<char> into)>;

// `compute` gets the first input under the result's dtype, to name it if a value overflows.
Tensor computed_from(std::vector<Tensor> inputs, DType dtype, ComputeFloats compute) {
  Tensor result = make_tensor(inputs[0].name, dtype, inputs[0].shape());
  Tensor rounding = inputs[0];
  rounding.dtype = dtype;
  result.form.edit().formula = std::make_shared<const Formula>(Formula{
      std::move(inputs), [rounding = std::move(rounding), compute = std::move(compute)](
                             const std::vector<Tensor>& /*inputs*/, std::uint64_t offset, std::span<char> into) {
        compute(rounding, offset / unit_size(rounding.dtype), into);
      }});
  return result;
}

}  // namespace

Tensor with_update(const Tensor& weight, LowRankUpdate update, DType dtype) {
  if (weight.element_count() == 0) return weight;
  std::vector<Tensor> inputs{weight, update.left.tensor, update.right.tensor};
  if (update.magnitudes) inputs.push_back(*update.magnitudes);
  const bool is_normalized = update.magnitudes.has_value();
  const bool by_column = update.normalizes_columns;
  const auto rows = std::make_shared<const UpdatedRows>(weight, std::move(update), dtype);
  const Lazy<std::vector<float>> lengths([=] { return is_normalized ? rows->factors() : std::vector<float>(); });
  return computed_from(
      std::move(inputs), dtype, [=](const Tensor& rounding, std::uint64_t first, std::span<char> into) {
        const std::vector<float>& factors = *lengths;
        const std::uint64_t unit = unit_size(dtype);
        const std::uint64_t end = first + into.size() / unit;
        const std::uint64_t columns = rows->columns();
        rows->compute(first / columns, (end + columns - 1) / columns, [&](std::uint64_t row, std::span<float> values) {
          for (std::uint64_t line = 0; is_normalized && line < values.size() / columns; ++line) {
            for (std::uint64_t column = 0; column < columns; ++column)
              values[line * columns + column] *= factors[by_column ? column : row + line];
          }
          const std::uint64_t low = std::max(first, row * columns);
          const std::uint64_t count = std::min(end, row * columns + values.size()) - low;
          cast_result(rounding, values.subspan(low - row * columns, count),
                      into.subspan((low - first) * unit, count * unit));
        });
      });
}

Tensor with_scaled_sum(const Tensor& vector, const Tensor& addend, float scale, DType dtype) {
  return computed_from({vector, addend}, dtype, [=](const Tensor& rounding, std::uint64_t first, std::span<char> into) {
    std::vector<float> sums(into.size() / unit_size(dtype));
    std::vector<float> more(sums.size());
    read_floats(vector, first, sums);
    read_floats(addend, first, more);
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += more[i] * scale;
    cast_result(rounding, sums, into);
  });
}

Tensor with_rows(const Tensor& matrix, const std::vector<std::uint64_t>& indices, const Tensor& rows, DType dtype) {
  std::map<std::uint64_t, std::uint64_t> places;
  for (std::size_t place = 0; place < indices.size(); ++place) places[indices[place]] = place;
  const std::uint64_t columns = matrix.shape().at(1);
  const auto compute = [=](const Tensor& rounding, std::uint64_t first, std::span<char> into) {
    std::vector<float> values(into.size() / unit_size(dtype));
    const std::uint64_t end = first + values.size();
    if (first < matrix.element_count())
      read_floats(matrix, first, std::span(values).first(std::min(end, matrix.element_count()) - first));
    for (auto row = places.lower_bound(first / columns); row != places.end() && row->first * columns < end; ++row) {
      const std::uint64_t low = std::max(first, row->first * columns);
      const std::uint64_t high = std::min(end, (row->first + 1) * columns);
      read_floats(rows, row->second * columns + low % columns, std::span(values).subspan(low - first, high - low));
    }
    cast_result(rounding, values, into);
  };
  Tensor result = computed_from({matrix, rows}, dtype, compute);
  if (!places.empty()) result.form.edit().shape[0] = std::max(result.shape()[0], places.rbegin()->first + 1);
  return result;
}

}  // namespace ckpt_doctor
