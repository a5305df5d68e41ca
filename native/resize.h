// Cutting, mirroring and resizing images. The filter is a triangle that widens as it shrinks, so that fine
// detail cannot alias.
#pragma once

#include <vector>

#include "bytes.h"

namespace shardfeed {

// Rows of interleaved channels, which start `stride` bytes apart.
template <class Byte>
struct Pixels {
  Byte* data;
  size_t height, width, channels;
  size_t stride = width * channels;

  Byte* row(size_t y) const { return data + y * stride; }
  Pixels part(size_t top, size_t left, size_t rows, size_t columns) const {
    return {row(top) + left * channels, rows, columns, channels, stride};
  }
  operator Pixels<const uint8_t>() const { return {data, height, width, channels, stride}; }
};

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
  explicit Filter(const Axis& axis);

  // Of output i, counted from `begin`.
  double centre(size_t i) const;

  Axis axis;
  bool copies;  // Each output is one input.
  double reach;
  size_t taps = 1, begin = 0, end = 0;
  std::vector<size_t> first;
};

// `from` holds exactly the pixels that the filters read. Unless both copy, it has 1 to 4 channels.
void resample(Pixels<const uint8_t> from, const Filter& down, const Filter& across, Pixels<uint8_t> to);

// Stretches the top left `height` by `width` pixels of `from` over all of `to`. Those may be fractions, since
// the last row and column of a JPEG that was scaled while decoding lie partly outside the picture.
void resize(Pixels<const uint8_t> from, double height, double width, Pixels<uint8_t> to);

}  // namespace shardfeed
