// Bringing the next tile's records from memory while this one is parsed.
#pragma once

#include <algorithm>

#include "framing.h"

namespace shardfeed {

// Prefetches records at the pace of the parser. Asked for all at once, they would only stall the processor.
class Lookahead {
 public:
  Lookahead(const Frames& frames, size_t first_row, size_t count)
      : frames_(frames), row_(first_row), end_row_(std::min(first_row + count, frames.size())) {}

  void advance(size_t bytes) {
    for (; row_ < end_row_; ++row_, at_ = 0) {
      const Bytes frame = frame_of(frames_[row_]);
      const size_t stop = std::min(frame.size, at_ + bytes);
      for (size_t at = at_; at < stop; at += 64) __builtin_prefetch(frame.data + at, 0, 2);
      bytes -= stop - at_;
      if ((at_ = stop) < frame.size) return;
    }
  }

 private:
  const Frames& frames_;
  size_t row_, end_row_, at_ = 0;
};

}  // namespace shardfeed
