#include "resize.h"

#include <algorithm>
#include <cmath>

#include "simd.h"

namespace shardfeed {
namespace {

// A pixel is loaded as four channels. What comes of those that it lacks is overwritten by the next pixel.
constexpr size_t kLanes = 4;

// Output rows are made in bands of this many, whose values lie side by side. One vector then holds a pixel of
// each row, and they all take the same weight.
constexpr size_t kBandRows = 4;

// Rows are blended this many values at a time, so that the sums stay in registers through all the taps.
constexpr size_t kBlock = 32;

// Weights are 256ths and sums take 16 bits. That is twice as fast as float, but too coarse for long filters.
struct Short {
  using Value = uint16_t;
  static constexpr size_t kMostTaps = 8;
  static constexpr Value kHalf = 128;

  // Rounding the running total makes the weights add up exactly.
  static Value weight(double before, double after) {
    return int(after * 256 + 0.5) - int(before * 256 + 0.5);
  }
  static INLINE Value widened(uint8_t byte) { return byte; }
  static INLINE Value product(Value value, Value weight) { return value * weight; }
  static INLINE Value between_passes(Value sum) { return Value(sum + kHalf) >> 8; }
  static INLINE uint8_t byte(Value sum) { return between_passes(sum); }
};

// A cubic's weights have signs, and its sums overshoot. Values count 256ths of a level from the middle
// grey, weights 16,384ths, and sums 128ths of a level, which makes a product one instruction.
struct Signed {
  using Value = int16_t;
  static constexpr size_t kMostTaps = 48;

  static Value weight(double before, double after) {
    // Adding 1 keeps the totals positive, so that cutting off the fraction rounds them.
    return int((after + 1) * 16384 + 0.5) - int((before + 1) * 16384 + 0.5);
  }
  static INLINE Value widened(uint8_t byte) { return byte << 8 ^ 0x8000; }
  static INLINE Value product(Value value, Value weight) { return ((value * weight >> 14) + 1) >> 1; }
  static INLINE Value clamped(Value sum) {
    return std::min<Value>(std::max<Value>(sum, -128 * 128), 127 * 128);
  }
  static INLINE Value between_passes(Value sum) { return 2 * clamped(sum); }
  static INLINE uint8_t byte(Value sum) { return Value(clamped(sum) + 128 * 128 + 64) >> 7; }
};

struct Float {
  using Value = float;

  static Value weight(double before, double after) { return after - before; }
  static INLINE Value widened(uint8_t byte) { return byte; }
  static INLINE Value product(Value value, Value weight) { return value * weight; }
  static INLINE Value between_passes(Value sum) { return sum; }
  static INLINE uint8_t byte(Value sum) { return std::clamp(int(sum + 0.5f), 0, 255); }
};

template <class Math>
std::vector<typename Math::Value> weights_of(const Filter& filter) {
  const size_t taps = filter.taps;
  std::vector<typename Math::Value> all(filter.first.size() * taps);
  std::vector<double> totals(taps + 1);
  for (size_t i = 0; i < filter.first.size(); ++i) {
    const double offset = filter.first[i] - filter.centre(i);
    for (size_t tap = 0; tap < taps; ++tap)
      totals[tap + 1] = totals[tap] + filter.weight(std::abs(offset + tap));
    const double scale = 1 / totals[taps];
    for (size_t tap = 0; tap < taps; ++tap)
      all[i * taps + tap] = Math::weight(totals[tap] * scale, totals[tap + 1] * scale);
  }
  return all;
}

// As whole vectors. A plain copy would go by way of the stack, half a vector at a time.
template <class Value, size_t Count>
INLINE void write_sums(const Value (&sums)[Count], Value* out) {
  typedef uint8_t Vector __attribute__((vector_size(32), aligned(1)));
  if constexpr (sizeof sums < sizeof(Vector)) {
    std::memcpy(out, sums, sizeof sums);
  } else {
    for (size_t i = 0; i * sizeof(Vector) < sizeof sums; ++i)
      reinterpret_cast<Vector*>(out)[i] = reinterpret_cast<const Vector*>(sums)[i];
  }
}

// Adds `Taps` consecutive rows of `Size` values to the sums.
template <class Math, size_t Size, size_t Taps, class Value>
INLINE void add_rows(const uint8_t* __restrict rows, size_t stride, const Value* __restrict weights,
                     Value* __restrict sums) {
  // Left as a loop, this becomes operations on vectors.
#pragma GCC unroll 1
  for (size_t x = 0; x < Size; ++x) {
    Value sum = Math::product(Math::widened(rows[x]), weights[0]);
    for (size_t tap = 1; tap < Taps; ++tap)
      sum += Math::product(Math::widened(rows[tap * stride + x]), weights[tap]);
    sums[x] += sum;
  }
}

// `First` taps, and then the others in pairs.
template <class Math, size_t First, class Value>
INLINE void blend_blocks(const uint8_t* rows, size_t stride, size_t size, const Value* __restrict weights,
                         size_t taps, Value* __restrict out) {
  const auto blend = [&](size_t x, auto count) {
    Value sums[count] = {};
    add_rows<Math, count, First>(rows + x, stride, weights, sums);
    for (size_t tap = First; tap < taps; tap += 2)
      add_rows<Math, count, 2>(rows + tap * stride + x, stride, weights + tap, sums);
    write_sums(sums, out + x);
  };
  if (size < kBlock) {
    for (size_t x = 0; x < size; ++x) blend(x, std::integral_constant<size_t, 1>());
    return;
  }
  // The last block overlaps the one before it.
  for (size_t x = 0; x < size; x += kBlock)
    blend(std::min(x, size - kBlock), std::integral_constant<size_t, kBlock>());
}

template <class Math, class Value>
INLINE void blend_rows(const uint8_t* rows, size_t stride, size_t size, const Value* weights, size_t taps,
                       Value* out) {
  // Zeros only pad a short filter to the length of the longest.
  while (taps > 1 && weights[taps - 1] == 0) --taps;
  if (taps == 1) return blend_blocks<Math, 1>(rows, stride, size, weights, taps, out);
  if (taps % 2) return blend_blocks<Math, 3>(rows, stride, size, weights, taps, out);
  blend_blocks<Math, 2>(rows, stride, size, weights, taps, out);
}

template <class Math, class Value>
INLINE void weave(const Value* __restrict rows, size_t size, Value* __restrict band) {
  for (size_t x = 0; x < size; ++x)
    for (size_t y = 0; y < kBandRows; ++y) band[x * kBandRows + y] = Math::between_passes(rows[y * size + x]);
}

// `Taps` is the filter's, so that the inner loop unrolls, or 0 for any number.
template <class Math, size_t Taps, class Value>
INLINE void blend_columns(const Value* band, const Filter& filter, const Value* weights, size_t channels,
                          Value* out) {
  const size_t taps = Taps ? Taps : filter.taps, stride = channels * kBandRows;
  for (const size_t first : filter.first) {
    Value sums[kLanes * kBandRows] = {};
    for (size_t tap = 0; tap < taps; ++tap) {
      const Value *column = band + (first + tap) * stride, weight = *weights++;
      // Left as a loop, this becomes one operation on vectors.
#pragma GCC unroll 1
      for (size_t lane = 0; lane < kLanes * kBandRows; ++lane)
        sums[lane] += Math::product(column[lane], weight);
    }
    write_sums(sums, out);
    out += stride;
  }
}

// Bytes are quicker to sort than sums, so rounding and sorting are two loops.
template <class Math, class Value>
INLINE void unweave(const Value* __restrict band, size_t size, uint8_t* __restrict bytes,
                    uint8_t* __restrict a, uint8_t* __restrict b, uint8_t* __restrict c,
                    uint8_t* __restrict d) {
  static_assert(kBandRows == 4);
  for (size_t i = 0; i < size * kBandRows; ++i) bytes[i] = Math::byte(band[i]);
  for (size_t x = 0; x < size; ++x, bytes += kBandRows)
    a[x] = bytes[0], b[x] = bytes[1], c[x] = bytes[2], d[x] = bytes[3];
}

template <class Math>
INLINE void run(Pixels<const uint8_t> from, const Filter& down, const Filter& across, Pixels<uint8_t> to) {
  const size_t channels = from.channels, from_size = from.width * channels, to_size = to.width * channels;
  const auto row_weights = weights_of<Math>(down), column_weights = weights_of<Math>(across);
  const size_t row_size = (from_size + kBlock - 1) / kBlock * kBlock;
  std::vector<typename Math::Value> rows(kBandRows * row_size), band(kBandRows * (row_size + kLanes)),
      narrowed(kBandRows * (to_size + kLanes));
  std::vector<uint8_t> rounded(kBandRows * to_size);
  std::vector<uint8_t> spare(kBandRows * to_size);  // For the rows that the last band lacks.
  for (size_t top = 0; top < to.height; top += kBandRows) {
    const size_t count = std::min(kBandRows, to.height - top);
    for (size_t y = top; y < top + count; ++y) {
      blend_rows<Math>(from.row(down.first[y]), from.stride, from_size, &row_weights[y * down.taps],
                       down.taps, &rows[(y - top) * row_size]);
    }
    weave<Math>(rows.data(), row_size, band.data());
    // Enlarging takes two taps, and less than a halving three or four.
    if (across.taps == 2) {
      blend_columns<Math, 2>(band.data(), across, column_weights.data(), channels, narrowed.data());
    } else if (across.taps == 3) {
      blend_columns<Math, 3>(band.data(), across, column_weights.data(), channels, narrowed.data());
    } else if (across.taps == 4) {
      blend_columns<Math, 4>(band.data(), across, column_weights.data(), channels, narrowed.data());
    } else {
      blend_columns<Math, 0>(band.data(), across, column_weights.data(), channels, narrowed.data());
    }
    const auto row = [&](size_t y) { return y < count ? to.row(top + y) : &spare[y * to_size]; };
    unweave<Math>(narrowed.data(), to_size, rounded.data(), row(0), row(1), row(2), row(3));
  }
}

// `Size` is a pixel's bytes, or 0 for any number.
template <size_t Size>
INLINE void mirror(const uint8_t* __restrict from, size_t width, size_t size, uint8_t* __restrict to) {
  if (Size) size = Size;
  size_t x = 0;
  if constexpr (Size == 3) {
    // Five pixels at a time. The sixteenth byte is overwritten by the next pixel.
    using Vector = uint8_t __attribute__((vector_size(16)));
    for (; x + 6 <= width; x += 5) {
      const auto five = load<Vector>(from + 3 * (width - x) - 16);
#if defined(__clang__)
      store(to + 3 * x,
            __builtin_shufflevector(five, five, 13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0));
#else
      store(to + 3 * x,
            __builtin_shuffle(five, Vector{13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0}));
#endif
    }
  }
  for (; x < width; ++x) std::memcpy(to + x * size, from + (width - 1 - x) * size, size);
}

INLINE void copy(Pixels<const uint8_t> from, bool upside_down, bool mirrored, Pixels<uint8_t> to) {
  const size_t size = to.channels;
  for (size_t y = 0; y < to.height; ++y) {
    const uint8_t* row = from.row(upside_down ? to.height - 1 - y : y);
    switch (mirrored ? size : 0) {
      case 0:
        std::memcpy(to.row(y), row, to.width * size);
        break;
      case 1:
        mirror<1>(row, to.width, size, to.row(y));
        break;
      case 3:
        mirror<3>(row, to.width, size, to.row(y));
        break;
      case 4:
        mirror<4>(row, to.width, size, to.row(y));
        break;
      case 12:
        mirror<12>(row, to.width, size, to.row(y));
        break;
      default:
        mirror<0>(row, to.width, size, to.row(y));
    }
  }
}

// `Size` is a pixel's bytes, or 0 for any number.
template <size_t Size>
void pick_nearest(Pixels<const uint8_t> from, const Filter& down, const Filter& across, Pixels<uint8_t> to) {
  const size_t size = Size ? Size : to.channels;
  for (size_t y = 0; y < to.height; ++y) {
    const uint8_t* const row = from.row(down.first[y]);
    uint8_t* out = to.row(y);
    for (const size_t x : across.first) std::memcpy(out, row + x * size, size), out += size;
  }
}

}  // namespace

Filter::Filter(const Axis& given, Interpolation how)
    : axis(given),
      interpolation(how),
      copies(axis.step == 1 && axis.origin == std::floor(axis.origin)),
      reach(std::max(axis.step, 1.0) * (how == Interpolation::kBicubic ? 2 : 1)) {
  constexpr double kRounding = 1e-6;
  expect(axis.length > 0 && axis.low < axis.high, "an input and an output with pixels");
  expect(axis.step > 0 && axis.origin >= axis.low - kRounding &&
             axis.origin + axis.length * axis.step <= axis.high + kRounding,
         "a part of the image");
  first.resize(axis.length);
  for (size_t i = 0; i < axis.length; ++i) {
    if (copies || how == Interpolation::kNearest) {
      // The nudge keeps rounding from deciding which of two equally near pixels is taken.
      first[i] = std::clamp<double>(centre(i) + 0.5 + 1e-7, axis.low, axis.high - 1);
      continue;
    }
    first[i] =
        std::min(static_cast<size_t>(std::max<double>(centre(i) - reach + 1, axis.low)), axis.high - 1);
    const size_t stop = std::min(static_cast<size_t>(centre(i) + reach) + 1, axis.high);
    if (stop > first[i]) taps = std::max(taps, stop - first[i]);
  }
  for (size_t& start : first) start = std::min(start, axis.high - taps);
  begin = std::min(first.front(), first.back());
  end = std::max(first.front(), first.back()) + taps;
  for (size_t& start : first) start -= begin;
}

double Filter::centre(size_t i) const {
  return axis.origin + ((axis.reversed ? axis.length - 1 - i : i) + 0.5) * axis.step - 0.5 - begin;
}

double Filter::weight(double distance) const {
  if (interpolation != Interpolation::kBicubic) return std::max(reach - distance, 0.0);
  // The spline of Catmull and Rom, as in Pillow.
  const double x = distance * (2 / reach);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

void resample(Pixels<const uint8_t> from, const Filter& down, const Filter& across, Pixels<uint8_t> to) {
  expect(from.height == down.end - down.begin && from.width == across.end - across.begin &&
             to.height == down.axis.length && to.width == across.axis.length && from.channels == to.channels,
         "images that fit the filters");
  if (down.copies && across.copies)
    return vectorised([&] { copy(from, down.axis.reversed, across.axis.reversed, to); });
  if (down.interpolation == Interpolation::kNearest) {
    const auto pick = to.channels == 1   ? pick_nearest<1>
                      : to.channels == 3 ? pick_nearest<3>
                                         : pick_nearest<0>;
    return pick(from, down, across, to);
  }
  expect(to.channels >= 1 && to.channels <= kLanes, "1 to 4 channels");
  const size_t taps = std::max(down.taps, across.taps);
  const bool cubic = down.interpolation == Interpolation::kBicubic;
  if (taps > (cubic ? Signed::kMostTaps : Short::kMostTaps)) return run<Float>(from, down, across, to);
  if (cubic) return vectorised([&] { run<Signed>(from, down, across, to); });
  vectorised([&] { run<Short>(from, down, across, to); });
}

void resize(Pixels<const uint8_t> from, double height, double width, Pixels<uint8_t> to) {
  const Filter down({0, from.height, 0, height / to.height, to.height, false}),
      across({0, from.width, 0, width / to.width, to.width, false});
  resample(from.part(down.begin, across.begin, down.end - down.begin, across.end - across.begin), down,
           across, to);
}

}  // namespace shardfeed
