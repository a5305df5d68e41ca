// Rows of different lengths, each filled up or cut to a given one.
#pragma once

#include "bytes.h"

namespace shardfeed {

// Row `i` is the items `offsets[i]` to `offsets[i + 1]` of `items`, and takes `widths[i]` in the result.
// An item has the size of `filling`, which goes before the row's own if `left` is set, and otherwise after.
struct Padding {
  Bytes items, filling;
  Ints offsets, widths;
  bool left;

  // Checks all the fields, and returns how many bytes `write` needs.
  size_t result_bytes() const;
  void write(uint8_t* out) const;
};

}  // namespace shardfeed
