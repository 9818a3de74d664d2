#pragma once

#include <span>

#include "values/cast.hpp"

namespace ckpt_doctor {

// Sums over the same elements of a copy and its source. The error is the copy less the source.
struct ErrorSums {
  double source = 0;  // of squares, as the next two are
  double copy = 0;
  double error = 0;

  void operator+=(const ErrorSums& more);
};

// The same with the base that the source was trained from. The change is the source less the base.
struct ChangeSums {
  double change = 0;  // of squares
  double base = 0;
  double base_change = 0;  // of products, as the next two are
  double error_change = 0;
  double error_base = 0;
  double scatter = 0;  // of the squares of error times change
  // Two of those again, over the elements whose change is many steps of bfloat16.
  double large_change = 0;
  double error_large_change = 0;

  void operator+=(const ChangeSums& more);
};

ErrorSums sum_errors(std::span<const float> copy, std::span<const float> source,
                     const Kernels& kernels = best_kernels());
ChangeSums sum_changes(std::span<const float> copy, std::span<const float> source, std::span<const float> base,
                       const Kernels& kernels = best_kernels());

}  // namespace ckpt_doctor
