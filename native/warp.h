// Shears, shifts and turns, which take the nearest pixel and leave zeros where there is none.
#pragma once

#include "resize.h"

namespace shardfeed {

// The output at (x, y) shows the input at (xx * x + xy * y + x0, yx * x + yy * y + y0). The top left pixel's
// centre is at (0.5, 0.5).
struct Warp {
  double xx, xy, x0, yx, yy, y0;

  // Returns the warp that turns a picture of this size anticlockwise about its centre.
  static Warp turn(double degrees, size_t height, size_t width);
};

// `from` and `to` have one shape, with 1 to 4 channels, and do not overlap.
void warp(Pixels<const uint8_t> from, const Warp& map, Pixels<uint8_t> to);

}  // namespace shardfeed
