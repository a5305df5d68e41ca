// Decodes a JPEG's one scan to its coefficients.
//
// This is two thirds of libjpeg's time, whatever the scale or the crop, because each code must be read to
// find the next. That chain is what costs, so one look-up here usually reads two codes with their values.
// Blocks that nobody wants are only stepped over. All are read, so damage is seen wherever the crop lies.
#pragma once

#include <memory>

#include "buffer.h"
#include "jpeg_header.h"

namespace shardfeed {

using Block = int16_t[64];
struct HuffmanTable;

// Reads a scan's Huffman codes. It keeps its tables from one picture to the next, since most pictures have
// the same ones. A method that returns false has met something that it does not vouch for, which need not be
// damage.
class ScanReader {
 public:
  ScanReader();
  ~ScanReader();

  // The header must be `one_scan`.
  bool start(const JpegHeader& header);

  // Reads the next row of MCUs, and keeps those from `begin` up to `end`. Each component's blocks go to its
  // entry in `rows`, which is zeroed and has room for `down` rows of `(end - begin) * across`.
  bool read_row(size_t begin, size_t end, Block* const* rows);

  // Steps over the rest, and checks that the scan ends where the picture does.
  bool finish();

 private:
  // One block of an MCU.
  struct Slot {
    const HuffmanTable *dc, *ac;
    size_t component, across, x, y;
  };

  bool unstuff(Bytes scan);
  bool end_interval();
  template <bool Keep>
  bool read_mcus(size_t first, size_t count, size_t kept, Block* const* rows);

  std::unique_ptr<HuffmanTable[]> tables_;
  std::vector<Slot> slots_;
  Buffer stream_;             // The scan without its markers and stuffed zeros.
  std::vector<size_t> ends_;  // Where each restart interval ends in it.
  size_t bit_ = 0, interval_ = 0, interval_mcus_ = 0, mcus_left_ = 0;
  size_t columns_ = 0, rows_left_ = 0;
  std::array<uint32_t, 3> last_dc_ = {};
};

}  // namespace shardfeed
