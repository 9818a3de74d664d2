#pragma once

#include <span>

#include "values/cast.hpp"

namespace ckpt_doctor {

struct Triage {
  bool is_all_zero = true;
  bool has_non_finite = false;
  bool operator==(const Triage&) const = default;
};

// A first look at whole elements, at memory speed, to tell whether they deserve a second.
Triage triage(DType dtype, std::span<const char> values, const Kernels& kernels = best_kernels());

}  // namespace ckpt_doctor
