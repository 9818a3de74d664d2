#include "values/moments.hpp"

#include <cmath>

namespace ckpt_doctor {

void Moments::add(std::span<const float> values) {
  count += static_cast<double>(values.size());
  for (const double value : values) {
    squares += value * value;
    fourth_powers += value * value * value * value;
  }
}

double Moments::deviation() const { return std::sqrt(squares / count); }
double Moments::kurtosis() const { return fourth_powers * count / squares / squares; }

Moments sample_moments(const Matrix& matrix, std::uint64_t runs) {
  const std::uint64_t columns = std::min<std::uint64_t>(matrix.columns, 4096);
  const std::uint64_t rows = std::min(4096 / columns, matrix.rows);
  const std::uint64_t places = matrix.rows / rows;
  runs = std::min(runs, places);
  Moments moments;
  for (std::uint64_t run = 0; run < runs; ++run)
    moments.add(matrix.values_in({(2 * run + 1) * places / (2 * runs) * rows, rows, 0, columns}));
  return moments;
}

}  // namespace ckpt_doctor
