// What a JPEG says of itself before its first scan.
#pragma once

#include <array>
#include <vector>

#include "bytes.h"

namespace shardfeed {

struct JpegComponent {
  size_t across = 1, down = 1;  // Its blocks in an MCU, the unit in which the components are interleaved.
  Bytes dc, ac;                 // Its Huffman tables, as stored: 16 counts, then the symbols.
};

// Each scan is a pass over the whole picture, and a few bytes can ask for one. Encoders write about ten.
constexpr size_t kMostScans = 100;

struct JpegHeader {
  // Finds what it can in any bytes. Those must outlive it.
  explicit JpegHeader(Bytes data);

  size_t mcu_height() const { return 8 * components[0].down; }
  size_t mcu_width() const { return 8 * components[0].across; }

  Bytes file;
  size_t height = 0, width = 0;  // Both 0 if there is no frame header.
  int orientation = 1;
  size_t scans = 0;         // Counted up to one more than kMostScans.
  bool whole = false;       // It reaches the start of a scan, and has enough bytes left for its size.
  bool ordinary = false;    // Whole, with no stray bytes: 8-bit grey or colour, sampled in a common way.
  bool one_scan = false;    // Ordinary, and all of it is in one Huffman-coded scan.
  size_t restart_mcus = 0;  // Between restart markers, if there are any.
  std::vector<JpegComponent> components;
  std::vector<Bytes> segments;  // Those that decide the pixels, each from its marker.
  size_t frame = 0;             // Which of those is the frame header.
  Bytes scan;                   // From the first scan's data to the end of the file.
};

// Returns the orientation, from 1 (upright) to 8. EXIF comes first, as in Pillow. Broken metadata is common
// and leaves the pixels whole, so it counts as 1.
int orientation_of(Bytes exif, Bytes xmp);

}  // namespace shardfeed
