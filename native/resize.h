// Cutting, mirroring and resizing images. The filter is a triangle or a cubic that widens as it shrinks, so
// that fine detail cannot alias.
#pragma once

#include <type_traits>
#include <vector>

#include "bytes.h"

namespace shardfeed {

// Rows of interleaved channels, which start `stride` values apart.
template <class Value>
struct Pixels {
  Value* data;
  size_t height, width, channels;
  size_t stride = width * channels;

  Value* row(size_t y) const { return data + y * stride; }
  Pixels part(size_t top, size_t left, size_t rows, size_t columns) const {
    return {row(top) + left * channels, rows, columns, channels, stride};
  }
  operator Pixels<const Value>() const { return {data, height, width, channels, stride}; }
};

// Calls `work` with 1 to 4 channels as a constant, so that its loops over them unroll.
template <class Work>
void with_channels(size_t channels, const Work& work) {
  expect(channels >= 1 && channels <= 4, "1 to 4 channels");
  if (channels == 1) work(std::integral_constant<size_t, 1>());
  if (channels == 2) work(std::integral_constant<size_t, 2>());
  if (channels == 3) work(std::integral_constant<size_t, 3>());
  if (channels == 4) work(std::integral_constant<size_t, 4>());
}

// In the order of src/shardfeed/_media/cuts.py.
enum class Interpolation { kBilinear, kBicubic, kNearest };

// Along one axis, `length` outputs cover the input from `origin`, `step` pixels each. Only the pixels from
// `low` up to `high` count, as if the others had been cut off.
struct Axis {
  size_t low, high;
  double origin, step;
  size_t length;
  bool reversed;
};

// Output i blends `taps` inputs from `begin + first[i]`. None at or past `end` is read.
struct Filter {
  explicit Filter(const Axis& axis, Interpolation interpolation = Interpolation::kBilinear);

  // Returns the centre of output i, counted from `begin`.
  double centre(size_t i) const;
  // Returns the weight of an input at this distance from an output's centre, on any scale.
  double weight(double distance) const;

  Axis axis;
  Interpolation interpolation;
  bool copies;  // The outputs are a run of the inputs.
  double reach;
  size_t taps = 1, begin = 0, end = 0;
  std::vector<size_t> first;
};

// `from` holds exactly the pixels that the filters read. If they blend, it has 1 to 4 channels.
void resample(Pixels<const uint8_t> from, const Filter& down, const Filter& across, Pixels<uint8_t> to);

// Stretches the top left `height` by `width` pixels of `from` over all of `to`. Those may be fractions, since
// the last row and column of a JPEG that was scaled while decoding lie partly outside the picture.
void resize(Pixels<const uint8_t> from, double height, double width, Pixels<uint8_t> to);

}  // namespace shardfeed
