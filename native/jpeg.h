// Decoding a part of a JPEG with libjpeg-turbo, to the pixels that decoding all of it gives.
#pragma once

#include <memory>
#include <optional>

#include "jpeg_header.h"
#include "resize.h"

namespace shardfeed {

// Returns the version of libjpeg-turbo that this was built with, or null.
const char* libjpeg_version();

// A part of a picture, counted in pixels after shrinking.
struct Region {
  size_t top, bottom, left, right;
};

class JpegDecoder {
 public:
  JpegDecoder();
  ~JpegDecoder();

  // `shrink` is 1, 2, 4 or 8, and there are 1, 3 or 4 channels. The pixels last until the next call.
  // Gives nothing for a file that is damaged or unusual in any way, and without libjpeg-turbo.
  std::optional<Pixels<const uint8_t>> decode(const JpegHeader& header, size_t shrink, size_t channels,
                                              Region region);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardfeed
