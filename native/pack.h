// Putting lists of different lengths into rows of one. Saved loader states depend on the exact results.
#pragma once

#include "buffer.h"

namespace shardfeed {

struct Filled {
  Buffer items;   // int64: every item's number, row by row.
  Buffer starts;  // int64: where each row starts among those.
};

// Each length is from 1 to `row_length`. A row starts with the longest item left, takes random ones until
// one or two more fill it as well as any can, and ends with those.
Filled fill_rows(Ints lengths, int64_t row_length, uint64_t key);

// Row r holds the pieces `offsets[r]` to `offsets[r + 1]`. Positions count from 0 in each piece.
// Appends `row_length` int32s a row to each of `segments` and `positions`, with zeros after the pieces.
void number_pieces(Ints lengths, Ints offsets, int64_t row_length, Buffer& segments, Buffer& positions);

// Copies `sizes[i]` bytes from `starts[i]` in `source` to `places[i]` in `target`.
void copy_runs(Bytes source, Ints starts, Ints sizes, uint8_t* target, size_t target_size, Ints places);

}  // namespace shardfeed
