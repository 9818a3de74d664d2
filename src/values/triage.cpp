#include "values/triage.hpp"

#include <cstring>

namespace ckpt_doctor {
namespace {

NonFiniteWords pattern_of(const DTypeInfo& type) {
  const std::uint64_t width = unit_size(type.dtype);
  const auto in_every_element = [&](std::uint64_t bits) {
    for (std::uint64_t filled = width; filled < 8; filled *= 2) bits |= bits << (8 * filled);
    return bits;
  };
  return {in_every_element(type.non_finite_mask), in_every_element(type.non_finite_bits), in_every_element(1),
          in_every_element(std::uint64_t{1} << (8 * width - 1))};
}

// The elements that match the pattern become zero, and only a zero borrows into its own top bit.
void triage_portably(const NonFiniteWords& pattern, std::span<const char> values, Triage& result) {
  std::uint64_t any_bits = 0;
  std::uint64_t borrows = 0;
  const auto take = [&](const char* bytes, std::size_t count) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes, count);
    any_bits |= word;
    const std::uint64_t difference = (word & pattern.mask) ^ pattern.wanted;
    borrows |= (difference - pattern.ones) & ~difference;
  };
  std::size_t done = 0;
  for (; done + 8 <= values.size(); done += 8) take(values.data() + done, 8);
  if (done < values.size()) take(values.data() + done, values.size() - done);
  result.is_all_zero = result.is_all_zero && any_bits == 0;
  result.has_non_finite = result.has_non_finite || (borrows & pattern.tops) != 0;
}

}  // namespace

Triage triage(DType dtype, std::span<const char> values, const Kernels& kernels) {
  const NonFiniteWords pattern = pattern_of(info(real_part_of(dtype)));
  Triage result;
  const std::size_t done = kernels.triage(pattern, values, result);
  if (done < values.size()) triage_portably(pattern, values.subspan(done), result);
  return result;
}

}  // namespace ckpt_doctor
