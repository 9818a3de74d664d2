#pragma once

#include "values/matrix.hpp"

namespace ckpt_doctor {

// Of numbers about zero, as an initialisation draws them.
struct Moments {
  double count = 0;
  double squares = 0;
  double fourth_powers = 0;

  void add(std::span<const float> values);
  [[nodiscard]] double deviation() const;
  [[nodiscard]] double kurtosis() const;  // 3 for a normal distribution, and 1.8 for a uniform one
};

// From that many runs of up to 4,096 values, spread over the rows.
Moments sample_moments(const Matrix& matrix, std::uint64_t runs);

}  // namespace ckpt_doctor
