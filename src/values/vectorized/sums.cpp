#include "values/vectorized/sums.hpp"

#include <array>
#include <cmath>

#include "values/vectorized/kernel.hpp"

namespace ckpt_doctor {
namespace {

// Adds up the `Count` terms of each element. Sums in separate lanes can be vectorized without reordering any, and they
// move to doubles before they lose digits.
template <std::size_t Count, typename Terms>
[[gnu::always_inline]] inline std::array<double, Count> sum_terms(std::size_t size, Terms terms_at) {
  constexpr std::size_t lanes = 16;
  constexpr std::size_t longest_run = 256 * lanes;
  std::array<double, Count> totals{};
  std::size_t done = 0;
  while (size - done >= lanes) {
    std::array<std::array<float, lanes>, Count> sums{};
    for (const std::size_t end = done + std::min(longest_run, size - done) / lanes * lanes; done < end; done += lanes) {
#pragma GCC unroll 1
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        const std::array<float, Count> terms = terms_at(done + lane);
        for (std::size_t term = 0; term < Count; ++term) sums[term][lane] += terms[term];
      }
    }
    for (std::size_t term = 0; term < Count; ++term) {
      for (const float sum : sums[term]) totals[term] += sum;
    }
  }
  for (; done < size; ++done) {
    const std::array<float, Count> terms = terms_at(done);
    for (std::size_t term = 0; term < Count; ++term) totals[term] += terms[term];
  }
  return totals;
}

[[gnu::always_inline]] inline ErrorSums errors_of(const float* copy, const float* source, std::size_t size) {
  const auto sums = sum_terms<3>(size, [=](std::size_t i) {
    const float error = copy[i] - source[i];
    return std::array{source[i] * source[i], copy[i] * copy[i], error * error};
  });
  return {sums[0], sums[1], sums[2]};
}

[[gnu::always_inline]] inline ChangeSums changes_of(const float* copy, const float* source, const float* base,
                                                    std::size_t size) {
  // A product of four small numbers would leave the range of a float.
  constexpr float lift = 0x1p20F;
  const auto sums = sum_terms<8>(size, [=](std::size_t i) {
    const float error = copy[i] - source[i];
    const float change = source[i] - base[i];
    const float lifted = error * change * lift;
    const float large = std::abs(change) > std::abs(base[i]) / 32 ? change : 0;
    return std::array{change * change, base[i] * base[i], base[i] * change, error * change,
                      error * base[i], lifted * lifted,   large * large,    error * large};
  });
  return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5] / lift / lift, sums[6], sums[7]};
}

}  // namespace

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

ErrorSums sum_errors(std::span<const float> copy, std::span<const float> source, Kernels kernels) {
  return run_kernel<errors_of>(kernels, copy.data(), source.data(), copy.size());
}

ChangeSums sum_changes(std::span<const float> copy, std::span<const float> source, std::span<const float> base,
                       Kernels kernels) {
  return run_kernel<changes_of>(kernels, copy.data(), source.data(), base.data(), copy.size());
}

}  // namespace ckpt_doctor
