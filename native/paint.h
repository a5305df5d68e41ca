// From a picture, encoded or not, to its place in a batch: cut, resized, mirrored, turned and normalised.
#pragma once

#include "buffer.h"
#include "jpeg.h"

namespace shardfeed {

// What to make of one picture. Where an axis with a step of 1 runs past its limits, the output is zeros.
struct Cut {
  Axis down, across;  // Of the output, in pixels of the picture at its full size.
  bool transposed;    // The output's rows are the picture's columns.
  size_t shrink;      // The picture is decoded, or was, this many times smaller.
};

// How bytes become the batch's values: as they are, as float32 `(byte - mean) / deviation`, or through a
// table of 256 16-bit values for each channel. Only those last two can have the channels first.
struct Levels {
  Span<float> means, deviations;
  Span<uint16_t> table;
  bool channels_first = false;

  size_t item_bytes() const { return means.size ? 4 : table.size ? 2 : 1; }
};

// It keeps its memory from one picture to the next. `out` has room for the cut's values.
class Painter {
 public:
  Painter(size_t channels, Levels levels);

  void paint(Pixels<const uint8_t> picture, const Cut& cut, uint8_t* out);
  // False, with `out` in any state, for whatever `JpegDecoder` leaves alone.
  bool paint(Bytes jpeg, const Cut& cut, uint8_t* out);

 private:
  template <class Source>
  bool paint_from(const Source& source, size_t height, size_t width, const Cut& cut, uint8_t* out);

  size_t channels_;
  Levels levels_;
  JpegDecoder decoder_;
  Buffer unturned_, bytes_;
};

}  // namespace shardfeed
