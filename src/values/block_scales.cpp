#include "values/block_scales.hpp"

#include <bit>
#include <cstring>

namespace ckpt_doctor {

std::vector<std::uint64_t> blocks_with_bad_scales(const BlockEncoding& encoding, std::uint64_t offset,
                                                  std::span<const char> bytes) {
  const std::size_t size = (static_cast<std::size_t>(std::bit_width(encoding.exponent_bits)) + 7) / 8;
  const std::uint64_t end = offset + bytes.size();
  std::vector<std::uint64_t> found;
  for (std::uint64_t block = offset / encoding.bytes; block * encoding.bytes < end; ++block) {
    for (const std::uint64_t place : encoding.scales) {
      const std::uint64_t at = block * encoding.bytes + place;
      if (at < offset || at + size > end) continue;
      std::uint32_t scale = 0;
      // A copy of a fixed size is one instruction, and the mask drops the bytes after the scale.
      if (at + sizeof scale <= end) {
        std::memcpy(&scale, bytes.data() + (at - offset), sizeof scale);
      } else {
        std::memcpy(&scale, bytes.data() + (at - offset), size);
      }
      if ((scale & encoding.exponent_bits) == encoding.exponent_bits) found.push_back(block);
    }
  }
  return found;
}

}  // namespace ckpt_doctor
