#include "analysis/comparison/measurement.hpp"

#include <array>
#include <cmath>
#include <cstring>

#include "values/reader.hpp"

namespace ckpt_doctor::comparison {
namespace {

double squared(double number) { return number * number; }

// The largest relative errors of one rounding.
constexpr double bfloat16_error = 0x1p-8;
constexpr double float16_error = 0x1p-11;
constexpr double float32_error = 0x1p-19;  // with room for the order of a merge's sums

constexpr float huge_value = 65504;  // the largest of float16

void round_to(DType dtype, std::span<float> values) {
  std::vector<char> narrow(2 * values.size());
  cast_floats(DType::f32, bytes_of(values), dtype, narrow);
  cast_floats(dtype, narrow, DType::f32, bytes_of(values));
}

bool fits_in(DType dtype, std::span<const float> values) {
  std::array<float, 1024> rounded{};
  for (; !values.empty(); values = values.subspan(std::min(values.size(), rounded.size()))) {
    const std::span<float> part(rounded.data(), std::min(values.size(), rounded.size()));
    std::copy_n(values.begin(), part.size(), part.begin());
    round_to(dtype, part);
    if (std::memcmp(part.data(), values.data(), part.size_bytes()) != 0) return false;
  }
  return true;
}

// A cast shows in the values, whatever their dtype is now: one side fits a narrower type, and the other does not.
double allowed_by_casts(std::span<const float> one, std::span<const float> other, double squares) {
  if (fits_in(DType::bf16, one) != fits_in(DType::bf16, other))
    return squared(bfloat16_error) * squares + squared(0x1p-24) * static_cast<double>(one.size());
  if (fits_in(DType::f16, one) != fits_in(DType::f16, other))
    return squared(float16_error) * squares + squared(0x1p-24) * static_cast<double>(one.size());
  return 0;
}

// Gives the source and the base the positive factors of rows and columns that bring the source nearest to the copy.
void rescale(const Tile& tile, std::span<const float> copy, std::span<float> source, std::span<float> base) {
  constexpr int rounds = 8;
  for (int round = 0; round < rounds; ++round) {
    const auto line_of = [&](std::size_t i) { return round % 2 == 0 ? i % tile.columns : i / tile.columns; };
    std::vector<double> products(round % 2 == 0 ? tile.columns : tile.rows);
    std::vector<double> squares(products.size());
    for (std::size_t i = 0; i < source.size(); ++i) {
      products[line_of(i)] += double{copy[i]} * source[i];
      squares[line_of(i)] += squared(source[i]);
    }
    for (std::size_t i = 0; i < source.size(); ++i) {
      const float factor =
          products[line_of(i)] > 0 ? static_cast<float>(products[line_of(i)] / squares[line_of(i)]) : 1;
      source[i] *= factor;
      if (!base.empty()) base[i] *= factor;
    }
  }
}

// A mask's entries, or a value with a flipped exponent, would outweigh every error beside them.
void drop_huge_values_that_agree(std::span<float> copy, std::span<float> source, std::span<float> base) {
  for (std::size_t i = 0; i < source.size(); ++i) {
    const float smaller = std::min(std::abs(copy[i]), std::abs(source[i]));
    const bool is_near = std::isinf(copy[i]) || std::isinf(source[i]) || std::abs(copy[i] - source[i]) <= smaller / 128;
    if (!(smaller >= huge_value && std::signbit(copy[i]) == std::signbit(source[i]) && is_near)) continue;
    copy[i] = source[i] = 0;
    if (!base.empty()) base[i] = 0;
  }
}

std::span<float> first_of(std::vector<float>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer.resize(size);
  return {buffer.data(), size};
}

void add_changes(const Operands& operands, std::span<const float> copy, std::span<const float> source,
                 std::span<const float> base, Measurement& result) {
  const ChangeSums changes = sum_changes(copy, source, base);
  // A frozen weight of a fine-tune that was saved in fewer bits has not changed.
  const bool is_only_cast = changes.change <= squared(bfloat16_error) * changes.base && !fits_in(DType::bf16, base) &&
                            !fits_in(DType::f16, base) &&
                            changes.change <= allowed_by_casts(source, base, changes.base);
  if (changes.change == 0 || is_only_cast || !std::isfinite(changes.change)) return;
  result.changes = changes;
  // PEFT may compute the update itself in 16 bits.
  result.allowed += squared(2 * bfloat16_error) * changes.change;
  if (operands.base_dtype == DType::f32 || operands.is_rescaled || fits_in(operands.base_dtype, source)) return;
  std::vector<float> merged(source.begin(), source.end());
  round_to(operands.base_dtype, merged);
  result.rounding = sum_changes(merged, source, base).error_change;
}

}  // namespace

void Measurement::operator+=(const Measurement& more) {
  count += more.count;
  errors += more.errors;
  changes += more.changes;
  noise += more.noise;
  allowed += more.allowed;
  rounding += more.rounding;
  has_wrong_tile = has_wrong_tile || more.has_wrong_tile;
}

double Measurement::relative(double squares) const {
  return squares == 0 ? 0 : std::sqrt(squares / (errors.source > 0 ? errors.source : errors.copy));
}

double Measurement::correlation() const {
  const double sizes = std::sqrt(errors.source * errors.copy);
  return sizes > 0 ? (errors.source + errors.copy - errors.error) / 2 / sizes : 0;
}

// Long rows are cheapest to read. The factors of a rescaled weight need many of both rows and columns.
Tiling::Tiling(const Operands& operands, std::uint64_t values_in_tile)
    : rows_(std::min(operands.copy.rows, operands.source.rows)), columns_(operands.copy.columns) {
  const bool is_square =
      rows_ > 1 && (operands.is_rescaled || operands.copy.is_stored_by_columns || operands.source.is_stored_by_columns);
  width_ = std::min(columns_, is_square ? 256 : values_in_tile);
  height_ = std::max<std::uint64_t>(values_in_tile / width_, is_square ? 64 : 1);
  across_ = (columns_ + width_ - 1) / width_;
}

Tile Tiling::operator[](std::uint64_t place) const {
  const std::uint64_t row = place / across_ * height_;
  const std::uint64_t column = place % across_ * width_;
  return {row, std::min(height_, rows_ - row), column, std::min(width_, columns_ - column)};
}

Measurement measure(const Operands& operands, const Tile& tile) {
  thread_local std::array<std::vector<float>, 3> buffers;
  const std::span<float> copy = first_of(buffers[0], tile.size());
  const std::span<float> source = first_of(buffers[1], tile.size());
  const std::span<float> base = first_of(buffers[2], operands.base ? tile.size() : 0);
  Measurement result{static_cast<double>(tile.size())};
  result.noise = operands.copy.read(tile, copy) + operands.source.read(tile, source);
  if (operands.base) {
    // Rows that were added to the base's have no change to measure.
    const std::uint64_t rows = std::min(tile.rows, operands.base->rows - std::min(operands.base->rows, tile.row));
    if (rows > 0) operands.base->read({tile.row, rows, tile.column, tile.columns}, base.first(rows * tile.columns));
    std::ranges::copy(source.subspan(rows * tile.columns), base.subspan(rows * tile.columns).begin());
  }
  if (operands.is_rescaled) rescale(tile, copy, source, base);
  result.errors = sum_errors(copy, source);
  if (result.errors.source >= squared(huge_value)) {
    drop_huge_values_that_agree(copy, source, base);
    result.errors = sum_errors(copy, source);
  }
  // NaN on both sides is for the rules on values to report.
  if (!std::isfinite(result.errors.source))
    return {.count = result.count,
            .has_wrong_tile = !std::isnan(result.errors.source) || !std::isnan(result.errors.copy)};
  if (operands.base) add_changes(operands, copy, source, base, result);

  const double size = result.errors.source;
  result.allowed += squared(float32_error) * size;
  if (result.noise > 0) {
    // At 2 bits the margin would admit any weight.
    result.allowed += std::min(squared(operands.margin) * result.noise, std::max(0.6 * size, 2 * result.noise)) +
                      squared(bfloat16_error) * size;
  } else if (operands.is_shifted || operands.is_rescaled) {
    result.allowed += squared(2 * bfloat16_error) * (size + (operands.is_shifted ? result.count : 0));
  } else if (result.errors.error > result.allowed) {
    result.allowed += allowed_by_casts(copy, source, size);
  }
  // A quantizer's error varies from tile to tile.
  result.has_wrong_tile = !(result.errors.error <= result.allowed * (result.noise > 0 ? 4 : 1));
  return result;
}

Measurement measure_sample(const Operands& operands, std::uint64_t values, std::uint64_t seed,
                           std::span<const std::uint64_t> rows) {
  const Tiling tiles(operands, 4096);
  const std::uint64_t count = std::clamp<std::uint64_t>(values / tiles[0].size(), 1, tiles.count());
  Measurement total;
  for (std::uint64_t part = 0; part < count; ++part) {
    const std::uint64_t first = part * tiles.count() / count;
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    total += measure(operands, tiles[first + (seed >> 33U) % ((part + 1) * tiles.count() / count - first)]);
  }
  const Tile last = tiles[tiles.count() - 1];
  for (const std::uint64_t row :
       count < tiles.count() && !operands.is_rescaled ? rows : std::span<const std::uint64_t>()) {
    if (row < last.row + last.rows) total += measure(operands, {row, 1, 0, tiles[0].columns});
  }
  return total;
}

Share share_of(const Measurement& measurement) {
  const ChangeSums& sums = measurement.changes;
  // A quantizer shrinks all values a little, which would pass for a share where the change resembles the base.
  const double determinant = sums.change * sums.base - squared(sums.base_change);
  const bool fits_gain = measurement.noise > 0 && determinant > 1e-6 * sums.change * sums.base;
  const double spread = fits_gain ? determinant / sums.base : sums.change;
  const double gain =
      fits_gain ? (sums.error_base * sums.change - sums.error_change * sums.base_change) / determinant : 0;
  const double excess = (sums.error_change - gain * sums.base_change) / sums.change;
  return {(1 + excess) / std::max(1 + gain, 0.5), std::sqrt(sums.scatter) / spread,
          std::min(1 + measurement.rounding / sums.change, 1.0),
          std::max(measurement.errors.error - gain * sums.error_base - excess * sums.error_change, 0.0)};
}

}  // namespace ckpt_doctor::comparison
