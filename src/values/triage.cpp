#include "values/triage.hpp"

#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace ckpt_doctor {
namespace {

// An element of `width` bytes is NaN or infinite when its bits under `mask` equal `wanted`.
struct NonFinitePattern {
  std::uint64_t width;
  std::uint64_t mask;
  std::uint64_t wanted;

  [[nodiscard]] std::uint64_t in_every_lane(std::uint64_t bits) const {
    for (std::uint64_t filled = width; filled < 8; filled *= 2) bits |= bits << (8 * filled);
    return bits;
  }
};

// The lanes that match the pattern become zero, and a zero lane is the only one to borrow into its own top bit.
void triage_portably(const NonFinitePattern& pattern, std::span<const char> values, Triage& result) {
  const std::uint64_t mask = pattern.in_every_lane(pattern.mask);
  const std::uint64_t wanted = pattern.in_every_lane(pattern.wanted);
  const std::uint64_t ones = pattern.in_every_lane(1);
  std::uint64_t any_bits = 0;
  std::uint64_t borrows = 0;
  const auto take = [&](const char* bytes, std::size_t count) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes, count);
    any_bits |= word;
    const std::uint64_t difference = (word & mask) ^ wanted;
    borrows |= (difference - ones) & ~difference;
  };
  std::size_t done = 0;
  for (; done + 8 <= values.size(); done += 8) take(values.data() + done, 8);
  if (done < values.size()) take(values.data() + done, values.size() - done);
  result.is_all_zero = result.is_all_zero && any_bits == 0;
  result.has_non_finite = result.has_non_finite || (borrows & ones << (8 * pattern.width - 1)) != 0;
}

// The same arithmetic on four words at once. Returns the bytes that it did.
#ifdef __x86_64__
[[gnu::target("avx2")]] std::size_t triage_with_avx2(const NonFinitePattern& pattern, std::span<const char> values,
                                                     Triage& result) {
  const __m256i mask = _mm256_set1_epi64x(static_cast<long long>(pattern.in_every_lane(pattern.mask)));
  const __m256i wanted = _mm256_set1_epi64x(static_cast<long long>(pattern.in_every_lane(pattern.wanted)));
  const __m256i ones = _mm256_set1_epi64x(static_cast<long long>(pattern.in_every_lane(1)));
  __m256i any_bits = _mm256_setzero_si256();
  __m256i borrows = _mm256_setzero_si256();
  std::size_t done = 0;
  for (; done + 32 <= values.size(); done += 32) {
    const __m256i words = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(values.data() + done));
    any_bits = _mm256_or_si256(any_bits, words);
    const __m256i difference = _mm256_xor_si256(_mm256_and_si256(words, mask), wanted);
    borrows = _mm256_or_si256(borrows, _mm256_andnot_si256(difference, _mm256_sub_epi64(difference, ones)));
  }
  result.is_all_zero = _mm256_testz_si256(any_bits, any_bits) != 0;
  result.has_non_finite =
      _mm256_testz_si256(borrows, _mm256_slli_epi64(ones, static_cast<int>(8 * pattern.width - 1))) == 0;
  return done;
}
#else
std::size_t triage_with_avx2(const NonFinitePattern& /*pattern*/, std::span<const char> /*values*/,
                             Triage& /*result*/) {
  return 0;
}
#endif

}  // namespace

Triage triage(DType dtype, std::span<const char> values, Kernels kernels) {
  const DTypeInfo& type = info(real_part_of(dtype));
  const NonFinitePattern pattern{unit_size(type.dtype), type.non_finite_mask, type.non_finite_bits};
  Triage result;
  const std::size_t done = kernels == Kernels::avx2 ? triage_with_avx2(pattern, values, result) : 0;
  if (done < values.size()) triage_portably(pattern, values.subspan(done), result);
  return result;
}

}  // namespace ckpt_doctor
