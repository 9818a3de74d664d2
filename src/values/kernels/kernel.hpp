#pragma once

#include "values/cast.hpp"

// The sources of this folder are plain loops, which the compiler vectorizes at -O3.
namespace ckpt_doctor {

#ifdef __x86_64__
template <auto Loop, typename... Args>
[[gnu::target("avx2,f16c")]] auto run_with_avx2(Args... args) {
  return Loop(args...);
}
#endif

// `Loop` and all that it calls must be always_inline, so that it is compiled once more for AVX2.
template <auto Loop, typename... Args>
auto run_kernel([[maybe_unused]] Kernels kernels, Args... args) {
#ifdef __x86_64__
  if (kernels == Kernels::avx2) return run_with_avx2<Loop>(args...);
#endif
  return Loop(args...);
}

}  // namespace ckpt_doctor
