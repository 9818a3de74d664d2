#include "values/quantized.hpp"

#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "values/cast.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::size_t level_count = 256;

// The bytes are followed by one more, since a field may end in the last.
float field_at(const std::vector<char>& bytes, std::uint64_t place, Packing packing) {
  if (packing.is_interleaved) place = place / 8 * 8 + place % 2 * 4 + place % 8 / 2;
  if (packing.is_high_first) place ^= 1U;
  std::uint16_t pair = 0;
  std::memcpy(&pair, &bytes[place * packing.bits / 8], sizeof pair);
  return static_cast<float>(pair >> place * packing.bits % 8 & ((1U << packing.bits) - 1));
}

// 32 fields begin and end on a word, whatever their size.
constexpr std::uint64_t whole_words = 32;

void read_along(const Tensor& tensor, Packing packing, std::uint64_t start, std::uint64_t first,
                std::span<float> into) {
  const std::uint64_t skipped = first % whole_words;
  const std::uint64_t offset = start + (first - skipped) * packing.bits / 8;
  std::vector<char> bytes((skipped + into.size() + whole_words - 1) / whole_words * packing.bits * 4 + 1);
  read_values(tensor, offset, std::span(bytes).first(std::min(bytes.size() - 1, tensor.byte_size() - offset)));
  for (std::size_t i = 0; i < into.size(); ++i) into[i] = field_at(bytes, skipped + i, packing);
}

void read_down(const Tensor& tensor, Packing packing, const Tile& tile, std::span<float> into) {
  const std::uint64_t first_line = tile.row * packing.bits / 32;
  const std::uint64_t lines = ((tile.row + tile.rows) * packing.bits + 31) / 32 - first_line;
  std::vector<std::uint32_t> words((lines + 1) * tile.columns);
  for (std::uint64_t line = 0; line < lines; ++line)
    read_values(tensor, 4 * ((first_line + line) * tensor.shape()[1] + tile.column),
                {reinterpret_cast<char*>(&words[line * tile.columns]), 4 * tile.columns});
  for (std::uint64_t row = 0; row < tile.rows; ++row) {
    const std::uint64_t bit = (tile.row + row) * packing.bits - 32 * first_line;
    for (std::uint64_t column = 0; column < tile.columns; ++column) {
      const std::uint64_t place = bit / 32 * tile.columns + column;
      const std::uint64_t pair = words[place] | std::uint64_t{words[place + tile.columns]} << 32U;
      into[row * tile.columns + column] = static_cast<float>(pair >> bit % 32 & ((1U << packing.bits) - 1));
    }
  }
}

// For each code, the mean squared error of the numbers that are nearest to its level.
std::vector<float> noise_of(const Levels& levels) {
  Levels sorted = levels;
  std::erase_if(sorted, [](float level) { return !std::isfinite(level); });
  std::ranges::sort(sorted);
  std::vector<float> noise(levels.size());
  for (std::size_t code = 0; code < levels.size(); ++code) {
    if (!std::isfinite(levels[code])) continue;
    const auto [first, after] = std::equal_range(sorted.begin(), sorted.end(), levels[code]);
    const float below = first != sorted.begin() ? levels[code] - first[-1] : 0;
    const float above = after != sorted.end() ? *after - levels[code] : 0;
    noise[code] = std::max(below, above) * std::max(below, above) / 12;
  }
  return noise;
}

void require_size(const Matrix& matrix, std::uint64_t rows, std::uint64_t columns) {
  if (matrix.rows < rows || matrix.columns < columns) malformed("its scales or zero points do not cover it");
}

}  // namespace

Matrix fields_of(const Tensor& tensor, Packing packing, std::optional<std::uint64_t> columns) {
  if (packing.bits == 0 || packing.bits > 8 || tensor.shape().empty() || tensor.element_count() == 0 || columns == 0U)
    malformed("its fields have no size that is known");
  if (packing.runs_down) {
    if (tensor.shape().size() != 2 || unit_size(tensor.dtype) != 4) malformed("it is no matrix of words");
    return {tensor.shape()[0] * 32 / packing.bits, tensor.shape()[1], [=](const Tile& tile, std::span<float> into) {
              read_down(tensor, packing, tile, into);
              return 0.0;
            }};
  }
  const std::uint64_t line_size = columns ? 0 : tensor.shape().back() * unit_size(tensor.dtype);
  const std::uint64_t rows =
      columns ? tensor.byte_size() * 8 / packing.bits / *columns : tensor.byte_size() / line_size;
  return {rows, columns.value_or(line_size * 8 / packing.bits), [=](const Tile& tile, std::span<float> into) {
            for (std::uint64_t row = tile.row; row < tile.row + tile.rows; ++row)
              read_along(tensor, packing, row * line_size, row * columns.value_or(0) + tile.column,
                         into.subspan((row - tile.row) * tile.columns, tile.columns));
            return 0.0;
          }};
}

Levels counting_from(int first) {
  Levels levels(level_count);
  for (float& level : levels) level = static_cast<float>(first++);
  return levels;
}

Levels levels_of(DType dtype) {
  if (info(dtype).bits != 8) malformed("its numbers are not of 8 bits");
  Levels levels(level_count);
  for (std::size_t code = 0; code < level_count; ++code) {
    const auto byte = static_cast<char>(code);
    levels[code] = static_cast<float>(decode_element(dtype, &byte));
  }
  return levels;
}

Levels float4_levels() {
  Levels levels{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
  levels.resize(level_count);
  return levels;
}

Matrix looked_up(Matrix codes, Levels levels) {
  codes.read = [read = std::move(codes.read), levels = std::move(levels)](const Tile& tile, std::span<float> into) {
    read(tile, into);
    for (float& value : into) value = levels.at(static_cast<std::size_t>(value));
    return 0.0;
  };
  return codes;
}

Matrix repeated(Matrix groups, std::uint64_t rows, std::uint64_t columns, std::uint64_t group_rows,
                std::uint64_t group_columns) {
  if (group_rows == 0 || group_columns == 0) malformed("its groups are empty");
  require_size(groups, (rows - 1) / group_rows + 1, (columns - 1) / group_columns + 1);
  return {rows, columns, [=, groups = std::move(groups)](const Tile& tile, std::span<float> into) {
            Tile own{tile.row / group_rows, 0, tile.column / group_columns, 0};
            own.rows = (tile.row + tile.rows - 1) / group_rows + 1 - own.row;
            own.columns = (tile.column + tile.columns - 1) / group_columns + 1 - own.column;
            const std::vector<float> values = groups.values_in(own);
            auto next = into.begin();
            for (std::uint64_t row = tile.row; row < tile.row + tile.rows; ++row) {
              const float* value = &values[(row / group_rows - own.row) * own.columns];
              for (std::uint64_t done = 0; done < tile.columns;) {
                const std::uint64_t count =
                    std::min(group_columns - (tile.column + done) % group_columns, tile.columns - done);
                next = std::fill_n(next, count, *value++);
                done += count;
              }
            }
            return 0.0;
          }};
}

Matrix repeated_by_index(Matrix groups, const Tensor& group_of_column) {
  const Matrix index = matrix_of(group_of_column, group_of_column.element_count());
  Matrix result{groups.rows, index.columns};
  result.read = [index, groups = std::move(groups)](const Tile& tile, std::span<float> into) {
    const std::vector<float> chosen = index.values_in({0, 1, tile.column, tile.columns});
    const auto is_group = [&](float group) { return group >= 0 && group < static_cast<float>(groups.columns); };
    if (!std::ranges::all_of(chosen, is_group)) malformed("a column is in a group that it does not have");
    const auto [least, most] = std::ranges::minmax(chosen);
    const Tile own{tile.row, tile.rows, static_cast<std::uint64_t>(least),
                   static_cast<std::uint64_t>(most) - static_cast<std::uint64_t>(least) + 1};
    const std::vector<float> values = groups.values_in(own);
    for (std::uint64_t row = 0; row < tile.rows; ++row) {
      for (std::uint64_t column = 0; column < tile.columns; ++column)
        into[row * tile.columns + column] =
            values[row * own.columns + static_cast<std::uint64_t>(chosen[column]) - own.column];
    }
    return 0.0;
  };
  return result;
}

Matrix repeated_flat(Matrix groups, std::uint64_t rows, std::uint64_t columns, std::uint64_t group_size) {
  return {rows, columns,
          [=, flat = repeated(std::move(groups), 1, rows * columns, 1, group_size)](const Tile& tile,
                                                                                    std::span<float> into) {
            for (std::uint64_t row = 0; row < tile.rows; ++row)
              flat.read({0, 1, (tile.row + row) * columns + tile.column, tile.columns},
                        into.subspan(row * tile.columns, tile.columns));
            return 0.0;
          }};
}

Matrix dequantized(Quantized parts) {
  Matrix result{parts.codes.rows, parts.codes.columns, {}, parts.codes.is_stored_by_columns};
  for (const std::optional<Matrix>& part : {std::optional(parts.scales), parts.zeros, parts.biases}) {
    if (part) require_size(*part, result.rows, result.columns);
  }
  parts.levels.resize(level_count);
  std::vector<float> noises = noise_of(parts.levels);
  result.read = [parts = std::move(parts), noises = std::move(noises)](const Tile& tile, std::span<float> into) {
    const auto values_of = [&](const std::optional<Matrix>& part) {
      return part ? part->values_in(tile) : std::vector<float>(tile.size());
    };
    parts.codes.read(tile, into);
    const std::vector<float> scales = parts.scales.values_in(tile);
    const std::vector<float> zeros = values_of(parts.zeros);
    const std::vector<float> biases = values_of(parts.biases);
    double noise = 0;
    for (std::size_t i = 0; i < into.size(); ++i) {
      const auto code = static_cast<std::size_t>(into[i]);
      const float scale = scales[i] * parts.factor;
      into[i] = (parts.levels[code] - zeros[i]) * scale + biases[i];
      noise += noises[code] * scale * scale;
    }
    return noise;
  };
  return result;
}

}  // namespace ckpt_doctor
