// Short lists of strings that all have one size, as ids and codes do. With AVX-512, one load holds a whole
// Feature, one comparison checks its tags and lengths, and one shuffle drops them.
#pragma once

#include "avx512.h"
#include "example.h"

#if defined(__x86_64__)
namespace shardfeed {

// Copies the Features' strings to `to`, which has room for 64 bytes for each. `ends` get the count of strings
// after each Feature, going on from `count`. Returns false unless all are in the usual encoding, in under 64
// bytes, and all strings have `size` bytes.
AVX512 inline bool copy_even_strings(Span<Bytes> features, size_t size, bool may_be_absent, uint8_t* to,
                                     int64_t count, int64_t* ends) {
  // A bit for each byte where a string's tag belongs. The list's own tag and length come first.
  uint64_t tags = 1 << 2;
  for (size_t shift = size + 2; shift < 64; shift *= 2) tags |= tags << shift;
  const uint64_t checked = 1 | tags | tags << 1, text = ~(checked | 2);
  const __m512i expected = _mm512_mask_set1_epi8(_mm512_set1_epi8(size), tags | 1, kFirstChunk);
  uint64_t odd = 0, whole = 1;
  for (size_t i = 0; i < features.size; ++i) {
    const auto [feature, bytes] = features[i];
    if (__builtin_expect(bytes - 1 < 63, 1)) {
      const __m512i all = _mm512_loadu_si512(feature);
      odd |=
          _bzhi_u64(_mm512_mask_cmpneq_epi8_mask(checked, all, expected), bytes) | (feature[1] + 2 - bytes);
      whole &= tags >> bytes;
      _mm512_storeu_si512(to, _mm512_maskz_compress_epi8(text, all));
      __builtin_prefetch(to + 512, 1, 2);
      to += _mm_popcnt_u64(_bzhi_u64(text, bytes)), count += _mm_popcnt_u64(_bzhi_u64(tags, bytes));
    } else if (bytes || !may_be_absent) {
      return false;
    }
    ends[i] = count;
  }
  return whole && !odd;
}

}  // namespace shardfeed
#endif
