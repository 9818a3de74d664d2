#pragma once

#include <vector>

#include "values/kernels/kernels.hpp"

namespace ckpt_doctor::testing {

// These leave everything to the code that takes one element at a time.
inline Kernels scalar_kernels() {
  Kernels kernels = best_kernels();
  kernels.widen = kernels.narrow = [](DType, const char*, char*, std::size_t) { return std::size_t{0}; };
  kernels.triage = [](const NonFiniteWords&, std::span<const char>, Triage&) { return std::size_t{0}; };
  kernels.add_product = [](const Product&, float*) { return std::size_t{0}; };
  return kernels;
}

// The scalar ones, and those of each instruction set that this processor has.
inline std::vector<Kernels> all_kernels() {
  std::vector<Kernels> all{scalar_kernels()};
  for (const Kernels* kernels : supported_kernels()) all.push_back(*kernels);
  return all;
}

}  // namespace ckpt_doctor::testing
