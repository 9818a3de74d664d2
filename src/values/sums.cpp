#include "values/sums.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "values/kernels/kernel.hpp"

namespace ckpt_doctor {
namespace {

// Eight sums side by side. As a vector they stay in registers, which an array of floats does not.
constexpr std::size_t lane_count = 8;
using Lanes [[gnu::vector_size(lane_count * sizeof(float))]] = float;

// `Terms::add` adds each of the terms of some elements to its sum. Zeros must add nothing, since they fill the lanes
// beyond `count`.
template <typename Terms, std::size_t Inputs>
[[gnu::always_inline]] inline void add_lanes(const std::array<const float*, Inputs>& inputs, std::size_t first,
                                             std::size_t count, std::array<Lanes, Terms::count>& sums) {
  std::array<Lanes, Inputs> values{};
  for (std::size_t i = 0; i < Inputs; ++i) std::memcpy(&values[i], inputs[i] + first, count * sizeof(float));
  Terms::add(values, sums);
}

// The sums move to doubles before they lose digits.
template <typename Terms, std::size_t Inputs>
[[gnu::always_inline]] inline std::array<double, Terms::count> sum_terms(std::array<const float*, Inputs> inputs,
                                                                         std::size_t size) {
  std::array<double, Terms::count> totals{};
  for (std::size_t done = 0; done < size;) {
    const std::size_t end = std::min(size, done + 256 * lane_count);
    std::array<Lanes, Terms::count> sums{};
    for (; done + lane_count <= end; done += lane_count) add_lanes<Terms>(inputs, done, lane_count, sums);
    if (done < end) add_lanes<Terms>(inputs, done, end - done, sums);
    done = end;
    for (std::size_t term = 0; term < Terms::count; ++term) {
      const Lanes sum = sums[term];
      for (std::size_t lane = 0; lane < lane_count; ++lane) totals[term] += sum[lane];
    }
  }
  return totals;
}

struct ErrorTerms {
  static constexpr std::size_t count = 3;

  [[gnu::always_inline]] static void add(const std::array<Lanes, 2>& values, std::array<Lanes, count>& sums) {
    const auto& [copy, source] = values;
    sums[0] += source * source;
    sums[1] += copy * copy;
    sums[2] += (copy - source) * (copy - source);
  }
};

struct ChangeTerms {
  static constexpr std::size_t count = 8;
  static constexpr float lift = 0x1p20F;  // a product of four small numbers would leave the range of a float

  [[gnu::always_inline]] static void add(const std::array<Lanes, 3>& values, std::array<Lanes, count>& sums) {
    const auto& [copy, source, base] = values;
    const Lanes error = copy - source;
    const Lanes change = source - base;
    const Lanes lifted = error * change * lift;
    const Lanes large = (change < 0 ? -change : change) > (base < 0 ? -base : base) / 32 ? change : Lanes{};
    const std::array<Lanes, count> terms{change * change, base * base,     base * change, error * change,
                                         error * base,    lifted * lifted, large * large, error * large};
    for (std::size_t term = 0; term < count; ++term) sums[term] += terms[term];
  }
};

[[gnu::always_inline]] inline ErrorSums errors_of(const float* copy, const float* source, std::size_t size) {
  const auto sums = sum_terms<ErrorTerms>(std::array{copy, source}, size);
  return {sums[0], sums[1], sums[2]};
}

[[gnu::always_inline]] inline ChangeSums changes_of(const float* copy, const float* source, const float* base,
                                                    std::size_t size) {
  const auto sums = sum_terms<ChangeTerms>(std::array{copy, source, base}, size);
  return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5] / ChangeTerms::lift / ChangeTerms::lift,
          sums[6], sums[7]};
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
