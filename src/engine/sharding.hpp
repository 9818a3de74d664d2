#pragma once

#include "model/weight_file.hpp"

namespace ckpt_doctor {

// The tensors of each safetensors file, in the natural order of their names. A file, with its header, is larger than
// `largest_file` only if it holds just one tensor, or one quantized weight with its scales.
std::vector<std::vector<Tensor>> deal_into_shards(const std::vector<const Tensor*>& tensors, const Metadata& metadata,
                                                  std::uint64_t largest_file);

}  // namespace ckpt_doctor
