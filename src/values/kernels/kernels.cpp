// Highway includes this file once for each instruction set. The best one is chosen at run time.
#include "values/kernels/kernels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "model/tensor.hpp"
#include "values/product_kernel.hpp"
#include "values/triage.hpp"

// On x86-64: AVX-512, AVX2 and the baseline. Elsewhere only the baseline, which on Arm is NEON.
#ifdef __x86_64__
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3)
#else
#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)  // their vectors cannot be in arrays
#endif
#define HWY_IS_DEBUG_BUILD 0
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "values/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ckpt_doctor::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Empty braces would leave NEON's vectors without values.
template <std::size_t Count, typename Tag>
HWY_INLINE std::array<hn::Vec<Tag>, Count> zeros(Tag tag) {
  std::array<hn::Vec<Tag>, Count> vectors{};
#pragma GCC unroll 16
  for (auto& vector : vectors) vector = hn::Zero(tag);
  return vectors;
}

#include "values/kernels/blocks-inl.hpp"
#include "values/kernels/cast-inl.hpp"
#include "values/kernels/product-inl.hpp"
#include "values/kernels/sums-inl.hpp"
#include "values/kernels/triage-inl.hpp"

const Kernels* own_kernels() {
  static constexpr Kernels kernels{widen_vectors, narrow_vectors,           triage_vectors,
                                   add_tiles,     sum_terms<ErrorTerms, 2>, sum_terms<ChangeTerms, 3>,
                                   decoder_of};
  return &kernels;
}

}  // namespace
}  // namespace ckpt_doctor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt_doctor {

// Highway's own detection is in its library, and loading Debian's takes 4 ms, which is most of a small check.
std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> all{HWY_STATIC_DISPATCH(own_kernels)()};
#if HWY_TARGETS & HWY_AVX2
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return all;
  all.push_back(N_AVX2::own_kernels());
#endif
#if HWY_TARGETS & HWY_AVX3
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
    all.push_back(N_AVX3::own_kernels());
#endif
  return all;
}

const Kernels& best_kernels() {
  static const Kernels& best = *supported_kernels().back();
  return best;
}

}  // namespace ckpt_doctor
#endif
