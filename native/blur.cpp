#include "blur.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "simd.h"

namespace shardfeed {
namespace {

// The weight of the centre, and then that of the two pixels at each distance.
std::vector<float> gaussian(double sigma) {
  std::vector<float> weights(1 + static_cast<size_t>(std::ceil(3 * sigma)));
  double total = -1;
  for (size_t distance = 0; distance < weights.size(); ++distance)
    total += 2 * (weights[distance] = std::exp(-0.5 * distance * distance / (sigma * sigma)));
  for (float& weight : weights) weight /= total;
  return weights;
}

// The pixel that shows at `place`, which may lie any distance outside an axis of `size`.
size_t mirrored(ptrdiff_t place, size_t size) {
  const size_t period = 2 * (size - 1), distance = std::abs(place);
  if (distance < size) return distance;
  return size == 1 ? 0 : std::min(distance % period, period - distance % period);
}

// `line(n)` gives the values that lie `n` places away.
template <class Line>
INLINE void convolve(const Line& line, const std::vector<float>& weights, size_t size,
                     float* __restrict out) {
  const auto* __restrict centre = line(0), * __restrict before = line(-1), * __restrict after = line(1);
  const float own = weights[0], nearest = weights[1];
  for (size_t x = 0; x < size; ++x) out[x] = own * centre[x] + nearest * (before[x] + after[x]);
  for (ptrdiff_t distance = 2; distance < static_cast<ptrdiff_t>(weights.size()); ++distance) {
    const auto* __restrict first = line(-distance), * __restrict second = line(distance);
    const float weight = weights[distance];
    for (size_t x = 0; x < size; ++x) out[x] += weight * (first[x] + second[x]);
  }
}

template <class Value>
INLINE void round_row(const float* __restrict from, size_t size, Value* __restrict to) {
  for (size_t x = 0; x < size; ++x) {
    // The weights add up to 1 only roughly, and white must not pass the end of the scale.
    if constexpr (std::is_same_v<Value, float>)
      to[x] = from[x] < 1 ? from[x] : 1;
    else
      to[x] = static_cast<int>(from[x] + 0.5f);
  }
}

INLINE void sharpen_row(const uint8_t* __restrict above, const uint8_t* __restrict row,
                        const uint8_t* __restrict below, size_t size, size_t channels, float factor,
                        uint16_t* __restrict columns, uint8_t* __restrict out) {
  for (size_t x = 0; x < size; ++x) columns[x] = above[x] + row[x] + below[x];
  for (size_t x = channels; x < size - channels; ++x) {
    // The centre counts five times, and its eight neighbours once.
    const uint16_t total = columns[x - channels] + columns[x] + columns[x + channels] + 4 * row[x] + 6;
    const int16_t to_smooth = total / 13 - row[x];
    out[x] = std::clamp(static_cast<int>(row[x] + (1 - factor) * to_smooth), 0, 255);
  }
}

}  // namespace

template <class Value>
void blur(Pixels<const Value> from, float sigma, Pixels<Value> to) {
  expect(sigma >= 0 && sigma <= kWidestSigma, "a sigma within the limit");
  const std::vector<float> weights = gaussian(std::max(sigma, 0.01f));
  const ptrdiff_t reach = weights.size() - 1, channels = from.channels, width = from.width;
  const size_t size = width * channels;
  std::vector<float> padded(size + 2 * reach * channels), blurred(size);
  float* const line = padded.data() + reach * channels;
  vectorised([&] {
    for (ptrdiff_t y = 0; y < static_cast<ptrdiff_t>(from.height); ++y) {
      convolve([&](ptrdiff_t rows) { return from.row(mirrored(y + rows, from.height)); }, weights, size,
               line);
      for (ptrdiff_t distance = 1; distance <= reach; ++distance)
        for (const ptrdiff_t x : {-distance, width - 1 + distance}) {
          const float* shown = line + mirrored(x, width) * channels;
          for (ptrdiff_t c = 0; c < channels; ++c) line[x * channels + c] = shown[c];
        }
      convolve([&](ptrdiff_t pixels) { return line + pixels * channels; }, weights, size, blurred.data());
      round_row(blurred.data(), size, to.row(y));
    }
  });
}

template void blur(Pixels<const uint8_t>, float, Pixels<uint8_t>);
template void blur(Pixels<const float>, float, Pixels<float>);

void sharpen(Pixels<const uint8_t> from, float factor, Pixels<uint8_t> to) {
  expect(factor >= 0 && factor <= 100, "a factor from 0 to 100");
  const size_t channels = from.channels, size = from.width * channels;
  std::vector<uint16_t> columns(size);
  vectorised([&] {
    for (size_t y = 1; y + 1 < from.height; ++y) {
      sharpen_row(from.row(y - 1), from.row(y), from.row(y + 1), size, channels, factor, columns.data(),
                  to.row(y));
      if (channels % 2) continue;
      for (size_t alpha = channels - 1; alpha < size; alpha += channels)
        to.row(y)[alpha] = from.row(y)[alpha];
    }
  });
}

}  // namespace shardfeed
