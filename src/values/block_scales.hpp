#pragma once

#include <span>

#include "model/dtype.hpp"

namespace ckpt_doctor {

// The numbers of the blocks that have a NaN or infinite scale in `bytes`, which lie at `offset` in their tensor. A
// scale counts only if it is there whole. None straddles a multiple of 4 bytes.
std::vector<std::uint64_t> blocks_with_bad_scales(const BlockEncoding& encoding, std::uint64_t offset,
                                                  std::span<const char> bytes);

}  // namespace ckpt_doctor
