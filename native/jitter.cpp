#include "jitter.h"

#include <algorithm>
#include <type_traits>

#include "simd.h"

namespace shardfeed {
namespace {

// Pixels are sorted into planes, this many at a time, so that each step is a plain loop over floats.
constexpr size_t kRun = 256;
using Plane = float[kRun];

INLINE float least(float a, float b) { return a < b ? a : b; }
INLINE float most(float a, float b) { return a > b ? a : b; }

template <class Value>
constexpr float kWhite = std::is_same_v<Value, float> ? 1 : 255;

template <class Value>
INLINE float grey(float red, float green, float blue) {
  const float level = 0.2989f * red + 0.587f * green + 0.114f * blue;
  return std::is_same_v<Value, float> ? level : static_cast<int>(level);
}

// The brightest and the darkest channel keep their levels, and the hue turns by `sixths` of the circle.
INLINE void turn_hue(Plane* planes, float sixths, float lift) {
  for (size_t x = 0; x < kRun; ++x) {
    const float red = planes[0][x], green = planes[1][x], blue = planes[2][x];
    const float top = most(red, most(green, blue)), span = top - least(red, least(green, blue));
    const float from_red = green - blue, from_green = 2 * span + blue - red,
                from_blue = 4 * span + red - green;
    const float hue = (top == red     ? from_red
                       : top == green ? from_green
                                      : from_blue) /
                          most(span, 1e-20f) +
                      sixths;
    for (int c = 0; c < 3; ++c) {
      float place = hue + (11 - 2 * c);
      place -= place >= 12 ? 12.f : 0.f;
      place -= place >= 6 ? 6.f : 0.f;
      planes[c][x] = top - span * most(least(least(place, 4 - place), 1), 0) + lift;
    }
  }
}

template <size_t Channels, class Value>
INLINE void adjust_all(Value* pixels, size_t count, Adjustment adjustment, float amount) {
  constexpr size_t kColours = Channels < 3 ? 1 : 3;
  Plane planes[3] = {}, others = {};
  const auto read = [&](size_t start, size_t size) {
    const Value* from = pixels + start * Channels;
    for (size_t x = 0; x < size; ++x)
      for (size_t c = 0; c < kColours; ++c) planes[c][x] = from[x * Channels + c];
  };
  const auto find_greys = [&] {
    for (size_t x = 0; x < kRun; ++x)
      others[x] = kColours == 1 ? planes[0][x] : grey<Value>(planes[0][x], planes[1][x], planes[2][x]);
  };
  if (kColours == 1 && adjustment >= kSaturation) return;
  if (adjustment == kContrast) {
    double totals[kRun] = {}, total = 0;
    for (size_t start = 0; start < count; start += kRun) {
      const size_t size = std::min(kRun, count - start);
      read(start, size);
      find_greys();
      for (size_t x = 0; x < size; ++x) totals[x] += others[x];
    }
    for (const double part : totals) total += part;
    std::fill_n(others, kRun, total / count);
  }
  for (size_t start = 0; start < count; start += kRun) {
    const size_t size = std::min(kRun, count - start);
    read(start, size);
    if (adjustment == kSaturation) find_greys();
    if (adjustment == kHue) {
      // Without the lift, a level that should stay could come out a hair lower, and be rounded down.
      turn_hue(planes, 6 * amount, std::is_same_v<Value, float> ? 0 : 0.01f);
    } else {
      for (size_t c = 0; c < kColours; ++c)
        for (size_t x = 0; x < kRun; ++x) planes[c][x] = amount * planes[c][x] + (1 - amount) * others[x];
    }
    for (size_t c = 0; c < kColours; ++c)
      for (size_t x = 0; x < kRun; ++x) planes[c][x] = least(most(planes[c][x], 0), kWhite<Value>);
    Value* to = pixels + start * Channels;
    for (size_t x = 0; x < size; ++x)
      for (size_t c = 0; c < kColours; ++c) to[x * Channels + c] = planes[c][x];
  }
}

}  // namespace

template <class Value>
void adjust(Value* pixels, size_t count, size_t channels, Adjustment adjustment, float amount) {
  expect(channels >= 1 && channels <= 4, "1 to 4 channels");
  if (!count) return;
  vectorised([&] {
    if (channels == 1) adjust_all<1>(pixels, count, adjustment, amount);
    if (channels == 2) adjust_all<2>(pixels, count, adjustment, amount);
    if (channels == 3) adjust_all<3>(pixels, count, adjustment, amount);
    if (channels == 4) adjust_all<4>(pixels, count, adjustment, amount);
  });
}

template void adjust(uint8_t*, size_t, size_t, Adjustment, float);
template void adjust(float*, size_t, size_t, Adjustment, float);

}  // namespace shardfeed
