#include "crc32c.h"

#include <array>

#include "avx512.h"
#include "simd.h"

#if defined(__x86_64__)
#define CRC_NAME "sse4.2"
#define CRC_TARGET __attribute__((target("sse4.2")))
#define CRC_STEP8 _mm_crc32_u64
#define CRC_STEP4 _mm_crc32_u32
#define CRC_STEP1 _mm_crc32_u8
#elif defined(__aarch64__)
#define CRC_NAME "armv8"
#if defined(__clang__)
#define CRC_TARGET __attribute__((target("crc")))
#define CRC_STEP8 __builtin_arm_crc32cd
#define CRC_STEP4 __builtin_arm_crc32cw
#define CRC_STEP1 __builtin_arm_crc32cb
#else
#define CRC_TARGET __attribute__((target("+crc")))
#define CRC_STEP8 __builtin_aarch64_crc32cx
#define CRC_STEP4 __builtin_aarch64_crc32cw
#define CRC_STEP1 __builtin_aarch64_crc32cb
#endif
#if defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif
#endif

namespace shardfeed {
namespace {

constexpr uint32_t kPolynomial = 0x82F63B78;  // Bit 31 is the constant term.

constexpr uint32_t times_x(uint32_t value) { return value >> 1 ^ (value & 1 ? kPolynomial : 0); }

constexpr uint32_t x_to_the(size_t exponent) {
  uint32_t power = 1u << 31;
  for (size_t i = 0; i < exponent; ++i) power = times_x(power);
  return power;
}

// What a CRC register becomes after some zero bytes. That is linear, so each of its bytes has a table.
class Advance {
 public:
  explicit Advance(size_t zero_bytes) {
    std::array<uint32_t, 32> bits{};
    uint32_t power = x_to_the(8 * zero_bytes);
    for (size_t bit = 32; bit-- > 0; power = times_x(power)) bits[bit] = power;
    for (size_t byte = 0; byte < 4; ++byte) {
      for (unsigned value = 1; value < 256; ++value) {
        tables_[byte][value] = tables_[byte][value & (value - 1)] ^ bits[8 * byte + __builtin_ctz(value)];
      }
    }
  }

  uint32_t operator()(uint32_t state) const {
    return tables_[0][state & 255] ^ tables_[1][state >> 8 & 255] ^ tables_[2][state >> 16 & 255] ^
           tables_[3][state >> 24];
  }

 private:
  std::array<std::array<uint32_t, 256>, 4> tables_{};
};

uint32_t portable(uint32_t crc, const uint8_t* data, size_t size) {
  static const Advance past1(1), past4(4), past8(8);
  uint32_t state = ~crc;
  for (; size >= 8; data += 8, size -= 8) {
    state = past8(state ^ load<uint32_t>(data)) ^ past4(load<uint32_t>(data + 4));
  }
  for (; size; ++data, --size) state = past1(state ^ *data);
  return ~state;
}

#ifdef CRC_NAME
// The instruction takes three cycles but can start in every one, so long inputs run as three lanes.
template <size_t kLane>
CRC_TARGET uint32_t three_lanes(uint32_t state, const uint8_t*& data, size_t& size) {
  static const Advance past_lane(kLane);
  for (; size >= 3 * kLane; data += 3 * kLane, size -= 3 * kLane) {
    uint64_t first = state, second = 0, third = 0;
#pragma GCC unroll 4
    for (size_t at = 0; at < kLane; at += 8) {
      first = CRC_STEP8(first, load<uint64_t>(data + at));
      second = CRC_STEP8(second, load<uint64_t>(data + kLane + at));
      third = CRC_STEP8(third, load<uint64_t>(data + 2 * kLane + at));
    }
    state = past_lane(past_lane(first) ^ second) ^ third;
  }
  return state;
}

CRC_TARGET uint32_t one_lane(uint64_t state, const uint8_t* data, size_t size) {
  for (; size >= 32; data += 32, size -= 32) {
    for (size_t at = 0; at < 32; at += 8) state = CRC_STEP8(state, load<uint64_t>(data + at));
  }
  for (; size >= 8; data += 8, size -= 8) state = CRC_STEP8(state, load<uint64_t>(data));
  if (size >= 4) {
    state = CRC_STEP4(state, load<uint32_t>(data));
    data += 4, size -= 4;
  }
  for (; size; ++data, --size) state = CRC_STEP1(state, *data);
  return state;
}

CRC_TARGET __attribute__((noinline)) uint32_t long_input(uint32_t state, const uint8_t* data, size_t size) {
  state = three_lanes<4096>(state, data, size);
  state = three_lanes<128>(state, data, size);
  return one_lane(state, data, size);
}

CRC_TARGET uint32_t hardware(uint32_t crc, const uint8_t* data, size_t size) {
  return ~(size < 3 * 128 ? one_lane(~crc, data, size) : long_input(~crc, data, size));
}

#if defined(__x86_64__)
// 64 bytes that add to a CRC what `earlier` and `later` add, if those start `kDistance` bytes apart.
template <size_t kDistance>
AVX512 INLINE __m512i folded(__m512i earlier, __m512i later) {
  constexpr int64_t kLow = x_to_the(8 * kDistance + 31), kHigh = x_to_the(8 * kDistance - 33);
  const __m512i factors = _mm512_set4_epi64(kHigh, kLow, kHigh, kLow);
  return _mm512_clmulepi64_epi128(earlier, factors, 0x00) ^ _mm512_clmulepi64_epi128(earlier, factors, 0x11) ^
         later;
}

AVX512 __attribute__((noinline)) uint32_t by_folding(uint32_t state, const uint8_t* data, size_t size) {
  __m512i sums[4];
  for (size_t i = 0; i < 4; ++i) sums[i] = _mm512_loadu_si512(data + 64 * i);
  sums[0] ^= _mm512_maskz_set1_epi32(1, state);
  size_t at = 256;
  for (; at + 256 <= size; at += 256) {
    for (size_t i = 0; i < 4; ++i) sums[i] = folded<256>(sums[i], _mm512_loadu_si512(data + at + 64 * i));
  }
  __m512i sum = folded<128>(folded<64>(sums[0], sums[1]), folded<64>(sums[2], sums[3]));
  for (; at + 64 <= size; at += 64) sum = folded<64>(sum, _mm512_loadu_si512(data + at));
  uint8_t last[64];
  _mm512_storeu_si512(last, sum);
  return one_lane(one_lane(0, last, 64), data + at, size - at);
}

CRC_TARGET uint32_t avx512(uint32_t crc, const uint8_t* data, size_t size) {
  return ~(size < 3 * 128 ? one_lane(~crc, data, size) : by_folding(~crc, data, size));
}

#define WIDE_MULTIPLY __attribute__((target("sse4.2,avx2,vpclmulqdq")))

// Without AVX-512, folding is no quicker than the CRC instruction. But they use different parts of the
// processor, so each takes half of a block at the same time.
WIDE_MULTIPLY __attribute__((noinline)) uint32_t side_by_side(uint32_t state, const uint8_t* data,
                                                              size_t size) {
  constexpr size_t kTurns = 15, kFoldStep = 128, kLaneStep = 40;
  constexpr size_t kFolded = (kTurns + 1) * kFoldStep, kLane = kTurns * kLaneStep,
                   kBlock = kFolded + 3 * kLane;
  constexpr int64_t kLow = x_to_the(8 * kFoldStep + 31), kHigh = x_to_the(8 * kFoldStep - 33);
  static const Advance past_lane(kLane), past_block(kBlock);
  const __m256i factors = _mm256_set_epi64x(kHigh, kLow, kHigh, kLow);
  for (; size >= kBlock; data += kBlock, size -= kBlock) {
    __m256i sums[4];
    std::memcpy(sums, data, kFoldStep);
    uint64_t lanes[3] = {};
    for (size_t turn = 0; turn < kTurns; ++turn) {
      const auto* const later = reinterpret_cast<const __m256i*>(data + (turn + 1) * kFoldStep);
      for (size_t i = 0; i < 4; ++i) {
        sums[i] = _mm256_clmulepi64_epi128(sums[i], factors, 0x00) ^
                  _mm256_clmulepi64_epi128(sums[i], factors, 0x11) ^ _mm256_loadu_si256(later + i);
      }
      for (size_t word = 0; word < kLaneStep; word += 8) {
        const uint8_t* const first = data + kFolded + turn * kLaneStep + word;
        for (size_t i = 0; i < 3; ++i) lanes[i] = CRC_STEP8(lanes[i], load<uint64_t>(first + i * kLane));
      }
    }
    uint32_t block = one_lane(0, reinterpret_cast<const uint8_t*>(sums), kFoldStep);
    for (uint64_t lane : lanes) block = past_lane(block) ^ lane;
    state = past_block(state) ^ block;
  }
  return long_input(state, data, size);
}

CRC_TARGET uint32_t avx2(uint32_t crc, const uint8_t* data, size_t size) {
  return ~(size < 3 * 128 ? one_lane(~crc, data, size) : side_by_side(~crc, data, size));
}
#endif

bool has_hardware() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2");
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(__ARM_FEATURE_CRC32)
  return true;
#else
  return false;
#endif
}
#endif

}  // namespace

std::vector<CrcMethod> crc_methods() {
  std::vector<CrcMethod> methods = {{"portable", portable}};
#ifdef CRC_NAME
  if (has_hardware()) methods.push_back({CRC_NAME, hardware});
#endif
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq"))
    methods.push_back({"avx2", avx2});
  if (has_avx512()) methods.push_back({"avx512", avx512});
#endif
  return methods;
}

const CrcFunction crc32c = crc_methods().back().run;

}  // namespace shardfeed
