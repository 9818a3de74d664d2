#include "values/sums.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "support/state_dict.hpp"
#include "unit/all_kernels.hpp"

namespace ckpt_doctor::testing {
namespace {

struct ThreeVersions {
  std::vector<float> base;
  std::vector<float> source;
  std::vector<float> copy;
  ErrorSums errors;
  ChangeSums changes;
};

// Small whole numbers, so that each sum is exact in any order.
ThreeVersions versions_of_size(std::size_t size) {
  Dice dice(static_cast<unsigned>(size));
  const auto within = [&](std::uint64_t most) {
    return static_cast<double>(dice.between(0, 2 * most)) - static_cast<double>(most);
  };
  ThreeVersions made;
  for (std::size_t i = 0; i < size; ++i) {
    const double base = within(100);
    const double change = within(4);
    const double error = within(2);
    const double large = 32 * std::abs(change) > std::abs(base) ? change : 0;
    made.base.push_back(static_cast<float>(base));
    made.source.push_back(static_cast<float>(base + change));
    made.copy.push_back(static_cast<float>(base + change + error));
    made.errors += {std::pow(base + change, 2), std::pow(base + change + error, 2), error * error};
    made.changes +=
        {change * change, base * base,  base * change, error * change, error * base, std::pow(error * change, 2),
         large * large,   error * large};
  }
  return made;
}

std::vector<double> terms_of(const ErrorSums& errors, const ChangeSums& changes) {
  return {errors.source,
          errors.copy,
          errors.error,
          changes.change,
          changes.base,
          changes.base_change,
          changes.error_change,
          changes.error_base,
          changes.scatter,
          changes.large_change,
          changes.error_large_change};
}

TEST(Sums, CountEachElementOnceAtAnyLength) {
  for (const std::size_t size : {0U, 1U, 7U, 8U, 9U, 2047U, 2048U, 2049U, 10001U}) {
    const ThreeVersions made = versions_of_size(size);
    for (const Kernels& kernels : all_kernels()) {
      EXPECT_EQ(terms_of(sum_errors(made.copy, made.source, kernels),
                         sum_changes(made.copy, made.source, made.base, kernels)),
                terms_of(made.errors, made.changes))
          << size;
    }
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
