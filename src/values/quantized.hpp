#pragma once

#include <optional>

#include "values/matrix.hpp"

// The parts of which the quantizers of safetensors folders make a weight. Each function throws FormatError where its
// tensors do not fit.
namespace ckpt_doctor {

// How unsigned fields of a few bits lie in a tensor's bytes. Unless it says otherwise, each row is one stream of bits,
// with the lowest first.
struct Packing {
  unsigned bits = 8;
  bool runs_down = false;       // the stream runs down a column of 32-bit words, as GPTQ's does
  bool is_interleaved = false;  // AWQ's order: of eight fields, the even ones come first
  bool is_high_first = false;   // bitsandbytes' order of the two fields of a byte
};

// The fields as a matrix. With `columns`, all rows of the tensor are one stream, which is cut into rows of that length.
Matrix fields_of(const Tensor& tensor, Packing packing, std::optional<std::uint64_t> columns = {});

// What each code stands for before it is scaled. All the tables have 256 entries.
using Levels = std::vector<float>;
Levels counting_from(int first);
Levels levels_of(DType dtype);  // of 8 bits
Levels float4_levels();

// The numbers that codes stand for.
Matrix looked_up(Matrix codes, Levels levels);

// A number for each group of rows and columns, repeated for each weight in it.
Matrix repeated(Matrix groups, std::uint64_t rows, std::uint64_t columns, std::uint64_t group_rows,
                std::uint64_t group_columns);
// The same with a list of each column's group.
Matrix repeated_by_index(Matrix groups, const Tensor& group_of_column);
// The same for groups of the flattened weight. `groups` has one row.
Matrix repeated_flat(Matrix groups, std::uint64_t rows, std::uint64_t columns, std::uint64_t group_size);

// Each weight is (level - zero) * scale * factor + bias. All matrices have one size.
struct Quantized {
  Matrix codes;
  Levels levels;
  Matrix scales;
  std::optional<Matrix> zeros{};
  std::optional<Matrix> biases{};
  float factor = 1;
};

Matrix dequantized(Quantized parts);

}  // namespace ckpt_doctor
