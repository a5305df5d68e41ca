// From a picture, encoded or not, to its place in a batch: cut, resized, mirrored, retouched and normalised.
#pragma once

#include "buffer.h"
#include "jpeg.h"
#include "retouch.h"
#include "small_png.h"

namespace shardfeed {

// What to make of one picture. Where an axis with a step of 1 runs past its limits, the output is zeros.
struct Cut {
  Axis down, across;  // Of the output, in pixels of the picture at its full size.
  bool transposed;    // The output's rows are the picture's columns.
  Interpolation interpolation = Interpolation::kBilinear;
};

// How bytes become the batch's values: as they are, as float32 `(byte - mean) / deviation`, or through a
// table of 256 16-bit values for each channel. Only those last two can have the channels first.
struct Levels {
  Span<float> means, deviations;
  Span<uint16_t> table;
  bool channels_first = false;

  size_t item_bytes() const { return means.size ? 4 : table.size ? 2 : 1; }
};

// One output of a picture. `out` has room for the cut's values.
struct Painting {
  Cut cut;
  Span<Step> steps;
  Levels levels;
  uint8_t* out;
};

// Makes any number of paintings from one decoding of a picture, which is decoded, or was, `shrink` times
// smaller. It keeps its memory from one picture to the next.
class Painter {
 public:
  explicit Painter(size_t channels);

  void paint(Pixels<const uint8_t> picture, size_t shrink, Span<Painting> paintings);
  // Returns false, with the outputs in any state, for a file that neither of the two decoders takes.
  bool paint(Bytes file, size_t shrink, Span<Painting> paintings);

 private:
  // The part of a painting that shows the picture: its filters, and its corner before it is transposed.
  struct Shown {
    Filter down, across;
    size_t top, left;
  };

  template <class Source>
  bool paint_from(const Source& source, size_t height, size_t width, size_t shrink, Span<Painting> paintings);
  // `part` holds the pixels that the filters read.
  void finish(const Painting& painting, const std::optional<Shown>& shown, Pixels<const uint8_t> part);

  size_t channels_;
  JpegDecoder jpeg_decoder_;
  SmallPngDecoder png_decoder_;
  Retoucher retoucher_;
  std::vector<std::optional<Shown>> shown_;
  Buffer unturned_, bytes_;
};

}  // namespace shardfeed
