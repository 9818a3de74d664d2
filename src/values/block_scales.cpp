#include "values/block_scales.hpp"

#include <cmath>
#include <cstring>

#include "values/blocks.hpp"
#include "values/cast.hpp"
#include "values/reader.hpp"
#include "values/triage.hpp"

namespace ckpt_doctor {

std::uint64_t count_non_finite(const Tensor& tensor, const GgufType& type, std::uint64_t begin, std::uint64_t end) {
  const bool is_float = info(tensor.dtype).is_float;
  if (!is_float && type.scales.empty()) return 0;
  const std::uint64_t step = reading_step(tensor) / type.bytes * type.bytes;
  const std::size_t scale_size = type.exponent_bits > UINT16_MAX ? 4 : 2;
  std::uint64_t count = 0;
  end -= end % type.bytes;
  for (begin -= begin % type.bytes; begin < end; begin += step) {
    const std::span<char> blocks = spare_buffer(std::min(step, end - begin));
    read_values(tensor, begin, blocks);
    if (is_float && !triage(tensor.dtype, blocks).has_non_finite) continue;
    for (const char* block = blocks.data(); block != blocks.data() + blocks.size(); block += type.bytes) {
      if (is_float && !std::isfinite(decode_element(tensor.dtype, block))) ++count;
      for (const std::uint64_t offset : type.scales) {
        std::uint32_t scale = 0;
        std::memcpy(&scale, block + offset, scale_size);
        if ((scale & type.exponent_bits) == type.exponent_bits) ++count;
      }
    }
  }
  return count;
}

}  // namespace ckpt_doctor
