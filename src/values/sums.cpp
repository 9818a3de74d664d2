#include "values/sums.hpp"

#include <cmath>

namespace ckpt_doctor {

void ErrorSums::operator+=(const ErrorSums& more) {
  *this = {source + more.source, copy + more.copy, error + more.error};
}

void ChangeSums::operator+=(const ChangeSums& more) {
  *this = {change + more.change,
           base + more.base,
           base_change + more.base_change,
           error_change + more.error_change,
           error_base + more.error_base,
           scatter + more.scatter,
           large_change + more.large_change,
           error_large_change + more.error_large_change};
}

ErrorSums sum_errors(std::span<const float> copy, std::span<const float> source, const Kernels& kernels) {
  const auto sums = kernels.sum_errors({copy.data(), source.data()}, copy.size());
  // The kernel squares in float32, where values below 1e-23 vanish and those above 1e19 overflow.
  constexpr double least_exact = 0x1p-64;
  const double total = sums[0] + sums[1] + sums[2];
  if (total >= least_exact && std::isfinite(total)) return {sums[0], sums[1], sums[2]};
  ErrorSums wide;
  for (std::size_t i = 0; i < copy.size(); ++i) {
    const double one = source[i];
    const double other = copy[i];
    wide += {one * one, other * other, (other - one) * (other - one)};
  }
  return wide;
}

ChangeSums sum_changes(std::span<const float> copy, std::span<const float> source, std::span<const float> base,
                       const Kernels& kernels) {
  const auto sums = kernels.sum_changes({copy.data(), source.data(), base.data()}, copy.size());
  return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5] / scatter_lift / scatter_lift, sums[6], sums[7]};
}

}  // namespace ckpt_doctor
