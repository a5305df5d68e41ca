// A few loops over bytes have a second version for AVX-512, which does what a compiler does not find.
// The intrinsics are slow to compile, so only those loops' files include this.
#pragma once

#if defined(__x86_64__)
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 finds fault with its own header.
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define AVX512 __attribute__((target("avx512bw,avx512vbmi,avx512vbmi2,vpclmulqdq,pclmul,bmi,bmi2,popcnt")))

namespace shardfeed {

// Ice Lake, Zen 4 and later. Earlier processors with AVX-512 cannot move single bytes, and slow down for it.
inline bool has_avx512() {
  static const bool has = [] {
    __builtin_cpu_init();  // This may be asked while the library loads.
    return __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("vpclmulqdq");
  }();
  return has;
}

}  // namespace shardfeed
#endif
