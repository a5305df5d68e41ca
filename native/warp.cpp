#include "warp.h"

#include <algorithm>
#include <cmath>

namespace shardfeed {
namespace {

// Places are whole numbers of this many bits' fractions of a pixel.
constexpr int kFractionBits = 28;
constexpr double kLongestSide = 1 << 30;

int64_t fixed(double place) { return std::llround(std::ldexp(place, kFractionBits)); }

// Output x shows input `x + shift`.
void shift_row(const uint8_t* from, int64_t shift, int64_t width, size_t channels, uint8_t* to) {
  const int64_t begin = std::max<int64_t>(-shift, 0), end = std::min(width - shift, width);
  if (begin < end)
    std::memcpy(to + begin * channels, from + (begin + shift) * channels, (end - begin) * channels);
}

}  // namespace

Warp Warp::turn(double degrees, size_t height, size_t width) {
  const double angle = degrees * M_PI / 180, cos = std::cos(angle), sin = std::sin(angle);
  const double x = width / 2.0, y = height / 2.0;
  return {cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y};
}

void warp(Pixels<const uint8_t> from, const Warp& map, Pixels<uint8_t> to) {
  // Within these limits, no place overflows.
  for (const double slope : {map.xx, map.xy, map.yx, map.yy}) expect(std::abs(slope) <= 2, "a gentle warp");
  for (const double length : {map.x0, map.y0}) expect(std::abs(length) <= 4 * kLongestSide, "a short shift");
  expect(std::max(from.height, from.width) <= kLongestSide, "a picture within the limit");
  with_channels(from.channels, [from, map, to](auto channels) {
    const int64_t x_step = fixed(map.xx), y_step = fixed(map.yx);
    const size_t height = from.height, width = from.width, stride = from.stride;
    const uint8_t* const pixels = from.data;
    for (size_t row = 0; row < height; ++row) {
      int64_t x = fixed(map.xx * 0.5 + map.xy * (row + 0.5) + map.x0);
      int64_t y = fixed(map.yx * 0.5 + map.yy * (row + 0.5) + map.y0);
      uint8_t* out = to.row(row);
      std::memset(out, 0, width * channels);
      // A negative place becomes a very large one, so one comparison checks both ends.
      if (map.xx == 1 && map.yx == 0) {
        const size_t down = y >> kFractionBits;
        if (down < height) shift_row(from.row(down), x >> kFractionBits, width, channels, out);
        continue;
      }
      for (size_t column = 0; column < width; ++column, x += x_step, y += y_step, out += channels) {
        const size_t across = x >> kFractionBits, down = y >> kFractionBits;
        if (across < width && down < height)
          std::memcpy(out, pixels + down * stride + across * channels, channels);
      }
    }
  });
}

}  // namespace shardfeed
