#include "values/sums.hpp"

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
  return {sums[0], sums[1], sums[2]};
}

ChangeSums sum_changes(std::span<const float> copy, std::span<const float> source, std::span<const float> base,
                       const Kernels& kernels) {
  const auto sums = kernels.sum_changes({copy.data(), source.data(), base.data()}, copy.size());
  return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5] / scatter_lift / scatter_lift, sums[6], sums[7]};
}

}  // namespace ckpt_doctor
