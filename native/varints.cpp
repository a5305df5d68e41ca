#include "varints.h"

#include <algorithm>
#include <array>

#include "avx512.h"

namespace shardfeed {
namespace {

using Block = VarintDecoder::Block;

constexpr uint64_t kHighBits = 0x8080808080808080;
static_assert(Buffer::kSlack >= 64);

// The high bit of each of 64 bytes.
INLINE uint64_t high_bits(const uint8_t* at) {
  uint64_t bits = 0;
#if defined(__x86_64__)
  for (int i = 0; i < 64; i += 16) {
    bits |= uint64_t{static_cast<uint16_t>(_mm_movemask_epi8(load<__m128i>(at + i)))} << i;
  }
#else
  for (int i = 0; i < 64; i += 8)
    bits |= ((load<uint64_t>(at + i) & kHighBits) * 0x0002040810204081 >> 56) << i;
#endif
  return bits;
}

// Puts the four bytes at each of a block's `starts` into `words`, and up to eight more words behind those.
INLINE void pick_words(const uint8_t* block, uint64_t starts, uint32_t* words) {
  // Eight at a time, wanted or not, so that the loop's length varies less.
  for (; starts; words += 8) {
    for (size_t i = 0; i < 8; ++i, starts &= starts - 1)
      words[i] = load<uint32_t>(block + (starts ? __builtin_ctzll(starts) : 0));
  }
}

#if defined(__x86_64__)
// For each way that varints can start within eight bytes, the shuffle that picks their words.
alignas(32) constexpr auto kPicks = [] {
  std::array<std::array<uint32_t, 8>, 256> picks{};
  for (uint32_t starts = 0; starts < 256; ++starts) {
    for (uint32_t place = 0, word = 0; place < 8; ++place) {
      if (starts >> place & 1) picks[starts][word++] = 0x03020100 + 0x01010101 * place;
    }
  }
  return picks;
}();

AVX2 void pick_words_avx2(const uint8_t* block, uint64_t starts, uint32_t* words) {
  for (; starts; starts >>= 8, block += 8) {
    const __m256i bytes = _mm256_broadcastsi128_si256(load<__m128i>(block));
    const auto* const pick = reinterpret_cast<const __m256i*>(kPicks[starts & 255].data());
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(words), _mm256_shuffle_epi8(bytes, *pick));
    words += __builtin_popcount(starts & 255);
  }
}
#endif

// For varints of up to four bytes. One loop picks up their words, and the next becomes vector instructions.
template <auto kPickWords>
INLINE void decode_short(const uint8_t* run, const Block* blocks, size_t count, uint64_t* out) {
  constexpr size_t kGroup = 16;
  uint32_t words[64 * kGroup + 8];
  for (size_t first = 0; first < count; first += kGroup) {
    size_t size = 0;
    for (size_t number = first; number < std::min(first + kGroup, count); ++number) {
      kPickWords(run + 64 * number, blocks[number].starts, words + size);
      size += __builtin_popcountll(blocks[number].starts);
    }
    uint64_t* const to = out + blocks[first].before;
    for (size_t i = 0; i < size; ++i) {
      const uint32_t stops = ~words[i] & 0x80808080, own = words[i] & (stops ^ (stops - 1));
      const uint32_t pairs = (own & 0x007F007F) | (own >> 1 & 0x3F803F80);
      to[i] = (pairs & 0x3FFF) | (pairs >> 2 & 0x0FFFC000);
    }
  }
}

#if defined(__x86_64__)
// The same for `count` varints, 16 at a time: so many always lie within 64 bytes. It may write 7 too many.
AVX512 void decode_short_avx512(const uint8_t* run, size_t count, uint64_t* out) {
  // Each of 16 words is filled from one start, with the four bytes from there on.
  const __m512i word = _mm512_mullo_epi32(
      _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0), _mm512_set1_epi32(0x01010101));
  const __m512i within = _mm512_set1_epi32(0x03020100), places = _mm512_slli_epi32(word, 2) | within;
  for (size_t done = 0; done < count; done += 16) {
    const __m512i bytes = _mm512_loadu_si512(run);
    const uint64_t lasts = ~_mm512_movepi8_mask(bytes);
    run += _tzcnt_u64(_pdep_u64(1 << 15, lasts)) + 1;
    const __m512i starts = _mm512_permutexvar_epi8(word, _mm512_maskz_compress_epi8(lasts << 1 | 1, places));
    const __m512i words = _mm512_permutexvar_epi8(_mm512_add_epi8(starts, within), bytes);
    const __m512i stops = ~words & _mm512_set1_epi8(-128);
    const __m512i own =
        words & _mm512_set1_epi8(127) & (stops ^ _mm512_sub_epi32(stops, _mm512_set1_epi32(1)));
    const __m512i pairs = _mm512_maddubs_epi16(_mm512_set1_epi16(INT16_MIN + 1), own);  // Times 1 and 128.
    const __m512i values = _mm512_madd_epi16(pairs, _mm512_set1_epi32(1 << 30 | 1));    // Times 1 and 16,384.
    _mm512_storeu_si512(out + done, _mm512_cvtepu32_epi64(_mm512_castsi512_si256(values)));
    if (done + 8 < count)
      _mm512_storeu_si512(out + done + 8, _mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64(values, 1)));
  }
}
#endif

INLINE void decode_long(const uint8_t* run, const Block* blocks, size_t count, uint64_t* out) {
  for (size_t number = 0; number < count; ++number) {
    for (uint64_t starts = blocks[number].starts; starts; starts &= starts - 1) {
      const uint8_t* const at = run + 64 * number + __builtin_ctzll(starts);
      const uint64_t word = load<uint64_t>(at), stops = ~word & kHighBits;
      uint64_t value = word & (stops ^ (stops - 1));
      value = (value & 0x007F007F007F007F) | (value >> 1 & 0x3F803F803F803F80);
      value = (value & 0x00003FFF00003FFF) | (value >> 2 & 0x0FFFC0000FFFC000);
      value = (value & 0x0FFFFFFF) | (value >> 4 & 0x00FFFFFFF0000000);
      if (!stops) {
        if (at[8] & at[9] & 0x80) throw Fault{"malformed", 0, at - run};
        value |= uint64_t{at[8] & 0x7Fu} << 56 | uint64_t{at[9] & at[8] >> 7 & 1u} << 63;
      }
      *out++ = value;
    }
  }
}

// Their upper halves are zero, and vector instructions compare halves more quickly.
INLINE uint32_t largest_short(const uint64_t* values, size_t count) {
  const auto* const halves = reinterpret_cast<const uint32_t*>(values);
  uint32_t largest = 0;
  for (size_t i = 0; i < 2 * count; ++i) largest = std::max(largest, halves[i]);
  return largest;
}

// `blocks` has one more than `run` fills.
INLINE uint64_t decode_any(Bytes run, Block* blocks, Buffer& values, int64_t* ends, size_t end_count) {
  const size_t count = run.size / 64 + 1;
  size_t total = 0;
  uint64_t last = 0, over_four = 0;
  for (size_t number = 0; number < count; ++number) {
    const uint64_t inside = number + 1 < count ? UINT64_MAX : (uint64_t{1} << run.size % 64) - 1;
    const uint64_t goes_on = high_bits(run.data + 64 * number) & inside;
    auto earlier = [&](int bytes) { return goes_on << bytes | last >> (64 - bytes); };
    over_four |= goes_on & earlier(1) & earlier(2) & earlier(3);
    blocks[number] = {~earlier(1) & inside, total};
    total += __builtin_popcountll(blocks[number].starts);
    last = goes_on;
  }
  const size_t known = values.size() / 8;
  auto* const out = reinterpret_cast<uint64_t*>(values.room(8 * total));
  if (total == run.size) {
    std::copy(run.begin(), run.end(), out);
#if defined(__x86_64__)
  } else if (!over_four && has_avx512()) {
    decode_short_avx512(run.data, total, out);
  } else if (!over_four && has_avx2()) {
    decode_short<pick_words_avx2>(run.data, blocks, count, out);
#endif
  } else if (!over_four) {
    decode_short<pick_words>(run.data, blocks, count, out);
  } else {
    decode_long(run.data, blocks, count, out);
  }
  values.advance(8 * total);
  for (size_t i = 0; i < end_count; ++i) {
    const size_t end = ends[i];
    const Block& block = blocks[end / 64];
    ends[i] = known + block.before + __builtin_popcountll(block.starts & ((uint64_t{1} << end % 64) - 1));
  }
  return total == run.size ? 127 : over_four ? UINT64_MAX : largest_short(out, total);
}

}  // namespace

uint64_t VarintDecoder::decode(Bytes run, Buffer& values, int64_t* ends, size_t end_count) {
  if (blocks_.size() <= run.size / 64) blocks_.resize(run.size / 64 + 1);
  return vectorised([&] { return decode_any(run, blocks_.data(), values, ends, end_count); });
}

}  // namespace shardfeed
