#include "patches.h"

#include <algorithm>
#include <type_traits>

#include "simd.h"

namespace shardfeed {
namespace {

// Calls `work(place, bytes)` for each row of the patch, once it is known that so many `copies` of its planes
// fit.
template <class Work>
void for_each_row(const Patch& patch, size_t size, size_t copies, const Work& work) {
  constexpr int64_t kMost = int64_t{1} << 40;
  const auto [start, planes, height, width, top, left, bottom, right] = patch;
  expect(0 <= top && top <= bottom && bottom <= height && height <= kMost && 0 <= left && left <= right &&
             right <= width && width <= kMost && 0 <= planes && planes <= kMost && 0 <= start &&
             Wide(start) + Wide(planes) * height * width * copies <= size,
         "a patch within the values");
  if (top == bottom || left == right) return;
  for (int64_t plane = 0; plane < planes; ++plane)
    for (int64_t y = top; y < bottom; ++y) work(start + (plane * height + y) * width + left, right - left);
}

template <class Value>
INLINE void blend_values(Value* __restrict first, Value* __restrict second, size_t count, float own) {
  constexpr float kRounding = std::is_same_v<Value, float> ? 0 : 0.5f;
  for (size_t i = 0; i < count; ++i) {
    const float one = first[i], other = second[i];
    first[i] = own * one + (1 - own) * other + kRounding;
    second[i] = own * other + (1 - own) * one + kRounding;
  }
}

}  // namespace

void erase(uint8_t* values, size_t size, const Patch& patch) {
  for_each_row(patch, size, 1, [&](size_t place, size_t bytes) { std::memset(values + place, 0, bytes); });
}

void swap_with_next(uint8_t* values, size_t size, const Patch& patch) {
  for_each_row(patch, size, 2, [&](size_t place, size_t bytes) {
    uint8_t* const row = values + place;
    std::swap_ranges(row, row + bytes, row + patch.planes * patch.height * patch.width);
  });
}

template <class Value>
void blend_pair(Value* first, Value* second, size_t count, float own) {
  expect(own >= 0 && own <= 1, "a share from 0 to 1");
  vectorised([&] { blend_values(first, second, count, own); });
}

template void blend_pair(uint8_t*, uint8_t*, size_t, float);
template void blend_pair(float*, float*, size_t, float);

}  // namespace shardfeed
