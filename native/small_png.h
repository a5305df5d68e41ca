// Decoding small, plain PNGs, for which a call into Pillow costs more than the decoding, and holds the GIL.
// zlib inflates them. Pillow has the last word on any other file, and on any that is damaged.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "buffer.h"
#include "resize.h"

namespace shardfeed {

#ifdef SHARDFEED_ZLIB
constexpr bool kHasZlib = true;
#else
constexpr bool kHasZlib = false;
#endif

// Pillow's own inflating is quicker, which pays from about this size on.
constexpr size_t kMostSmallPngPixels = 128 * 128;

// A small PNG of 8-bit grey or RGB, not interlaced, with no chunk that could change how it is shown.
struct SmallPng {
  // Takes any bytes, which must outlive it. Checksums are left to the decoder.
  explicit SmallPng(Bytes data);

  Bytes file;
  size_t height = 0, width = 0, channels = 0;  // All 0 for any other file, and in a build without zlib.
};

class SmallPngDecoder {
 public:
  SmallPngDecoder();
  ~SmallPngDecoder();

  // Decodes to the file's own channels, or grey to three. The pixels last until the next call.
  std::optional<Pixels<const uint8_t>> decode(const SmallPng& png, size_t channels);

 private:
  // Checks each chunk, and that the pixels fill `rows` exactly.
  bool inflate_rows(Bytes file, uint8_t* rows, size_t size);

  struct Inflater;
  std::unique_ptr<Inflater> inflater_;
  Buffer rows_, coloured_;
};

}  // namespace shardfeed
