// Loops over pixels are written once, for the compiler to vectorise. ARMv8 always has NEON. On x86-64 they
// are compiled twice, since AVX2 cannot be taken for granted.
#pragma once

#define INLINE inline __attribute__((always_inline))

namespace shardfeed {

#if defined(__x86_64__)
#define AVX2 __attribute__((target("avx2,bmi,bmi2")))

inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"); }

template <class Loop>
AVX2 __attribute__((flatten)) auto with_avx2(const Loop& loop) {
  return loop();
}
#endif

// Runs `loop`, and all that it calls, with the widest instructions that this processor has.
template <class Loop>
auto vectorised(const Loop& loop) {
#if defined(__x86_64__)
  if (has_avx2()) return with_avx2(loop);
#endif
  return loop();
}

}  // namespace shardfeed
