#include "jitter.h"

#include <algorithm>
#include <type_traits>

#include "resize.h"
#include "simd.h"

namespace shardfeed {
namespace {

// Pixels are sorted into planes, this many at a time, so that each step is a plain loop over floats.
constexpr size_t kRun = 256;
using Plane = float[kRun];

constexpr size_t colours_of(size_t channels) { return channels < 3 ? 1 : 3; }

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
INLINE void turn_planes(Plane* planes, float sixths, float lift) {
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

// Bytes are quicker to sort than floats, so sorting and widening are two loops.
template <size_t Channels, class Value>
INLINE void read_planes(const Value* __restrict from, size_t size, Plane* __restrict planes) {
  Value sorted[colours_of(Channels)][kRun];
  for (size_t x = 0; x < size; ++x)
    for (size_t c = 0; c < colours_of(Channels); ++c) sorted[c][x] = from[x * Channels + c];
  for (size_t c = 0; c < colours_of(Channels); ++c)
    for (size_t x = 0; x < size; ++x) planes[c][x] = sorted[c][x];
}

template <size_t Channels, class Value>
INLINE void write_planes(const Plane* __restrict planes, size_t size, Value* __restrict to) {
  Value sorted[colours_of(Channels)][kRun];
  for (size_t c = 0; c < colours_of(Channels); ++c)
    for (size_t x = 0; x < kRun; ++x) sorted[c][x] = least(most(planes[c][x], 0), kWhite<Value>);
  for (size_t x = 0; x < size; ++x)
    for (size_t c = 0; c < colours_of(Channels); ++c) to[x * Channels + c] = sorted[c][x];
}

// Calls `change(planes, colours)` for each run of pixels.
template <class Value, class Change>
void change_planes(Value* pixels, size_t count, size_t channel_count, const Change& change) {
  with_channels(channel_count, [&](auto channels) {
    vectorised([&] {
      Plane planes[3] = {};
      for (size_t start = 0; start < count; start += kRun) {
        const size_t size = std::min(kRun, count - start);
        read_planes<channels.value>(pixels + start * channels, size, planes);
        change(planes, colours_of(channels));
        write_planes<channels.value>(planes, size, pixels + start * channels);
      }
    });
  });
}

}  // namespace

template <class Value>
float mean_grey(const Value* pixels, size_t count, size_t channel_count) {
  // Sums of bytes are exact as integers.
  std::conditional_t<std::is_same_v<Value, float>, double, uint32_t> totals[kRun] = {};
  with_channels(channel_count, [&](auto channels) {
    vectorised([&] {
      Plane planes[3] = {};
      for (size_t start = 0; start < count; start += kRun) {
        const size_t size = std::min(kRun, count - start);
        read_planes<channels.value>(pixels + start * channels, size, planes);
        for (size_t x = 0; x < size; ++x) {
          const float level =
              channels < 3 ? planes[0][x] : grey<Value>(planes[0][x], planes[1][x], planes[2][x]);
          totals[x] += static_cast<std::conditional_t<std::is_same_v<Value, float>, float, int>>(level);
        }
      }
    });
  });
  double total = 0;
  for (const double part : totals) total += part;
  return count ? total / count : 0;
}

template <class Value>
void blend_with_level(Value* pixels, size_t count, size_t channels, float level, float factor) {
  change_planes(pixels, count, channels, [=](Plane* planes, size_t colours) {
    for (size_t c = 0; c < colours; ++c)
      for (float& value : planes[c]) value = factor * value + (1 - factor) * level;
  });
}

template <class Value>
void saturate(Value* pixels, size_t count, size_t channels, float factor) {
  if (channels < 3) return;
  change_planes(pixels, count, channels, [=](Plane* planes, size_t) {
    for (size_t x = 0; x < kRun; ++x) {
      const float level = grey<Value>(planes[0][x], planes[1][x], planes[2][x]);
      for (size_t c = 0; c < 3; ++c) planes[c][x] = factor * planes[c][x] + (1 - factor) * level;
    }
  });
}

template <class Value>
void turn_hue(Value* pixels, size_t count, size_t channels, float turn) {
  if (channels < 3) return;
  // Without the lift, a level that should stay could come out a hair lower, and be rounded down.
  constexpr float kLift = std::is_same_v<Value, float> ? 0 : 0.01f;
  change_planes(pixels, count, channels,
                [=](Plane* planes, size_t) { turn_planes(planes, 6 * turn, kLift); });
}

template <class Value>
void solarize(Value* pixels, size_t count, size_t channels, float threshold) {
  change_planes(pixels, count, channels, [=](Plane* planes, size_t colours) {
    for (size_t c = 0; c < colours; ++c)
      for (float& value : planes[c]) value = value >= threshold ? kWhite<Value> - value : value;
  });
}

#define FOR_VALUES_OF(Value)                                            \
  template float mean_grey(const Value*, size_t, size_t);               \
  template void blend_with_level(Value*, size_t, size_t, float, float); \
  template void saturate(Value*, size_t, size_t, float);                \
  template void turn_hue(Value*, size_t, size_t, float);                \
  template void solarize(Value*, size_t, size_t, float);

FOR_VALUES_OF(uint8_t)
FOR_VALUES_OF(float)

}  // namespace shardfeed
