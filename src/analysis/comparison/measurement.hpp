#pragma once

#include <optional>

#include "values/matrix.hpp"
#include "values/sums.hpp"

namespace ckpt_doctor::comparison {

// One weight of a copy, of its source, and perhaps of the base. The base may have fewer rows.
struct Operands {
  Matrix copy;
  Matrix source;
  std::optional<Matrix> base{};
  DType base_dtype = DType::f32;  // in which a merge may have rounded the source
  double margin = 1;              // by which a quantizer's error may exceed that of the nearest level
  bool is_rescaled = false;       // its rows and columns, each by a factor of its own
  bool is_shifted = false;        // so that the values no longer show how they were rounded
};

struct Measurement {
  double count = 0;
  ErrorSums errors;
  ChangeSums changes;
  double noise = 0;     // the squared error that quantization gives on average
  double allowed = 0;   // the most that the encodings explain
  double rounding = 0;  // times the change, the error of rounding the source to the base's dtype
  bool has_wrong_tile = false;

  void operator+=(const Measurement& more);
  [[nodiscard]] bool agrees() const { return !has_wrong_tile && errors.error <= allowed; }
  [[nodiscard]] double relative(double squares) const;  // as a share of the source's size
  [[nodiscard]] double correlation() const;
};

// All tiles of a weight, in the order of its rows.
class Tiling {
 public:
  Tiling(const Operands& operands, std::uint64_t values_in_tile);
  [[nodiscard]] std::uint64_t count() const { return across_ * ((rows_ + height_ - 1) / height_); }
  Tile operator[](std::uint64_t place) const;

 private:
  std::uint64_t rows_;
  std::uint64_t columns_;
  std::uint64_t width_;
  std::uint64_t height_;
  std::uint64_t across_;
};

Measurement measure(const Operands& operands, const Tile& tile);

// About that many values, from places that `seed` chooses, and these rows besides.
Measurement measure_sample(const Operands& operands, std::uint64_t values, std::uint64_t seed,
                           std::span<const std::uint64_t> rows = {});

// How much of the change from the base to the source a copy has: 1 for all of it, and 0 for none.
struct Share {
  double value = 1;
  double uncertainty = 0;  // its standard error
  double least = 1;        // what an honest merge keeps in the base's dtype
  double residual = 0;     // the squared error that the share does not explain
};

Share share_of(const Measurement& measurement);  // of one with a change

}  // namespace ckpt_doctor::comparison
