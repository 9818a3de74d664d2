#pragma once

#include <vector>

#include "model/tensor.hpp"

namespace ckpt_doctor {

// The tensor with only those indices of one axis for which `mask` is true. The mask is as long as that axis, and the
// dtype is no narrower than a byte.
Tensor select_along(Tensor tensor, std::size_t axis, const std::vector<bool>& mask);

}  // namespace ckpt_doctor
