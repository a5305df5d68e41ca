// Reading records that are mostly one array straight into their batch.
//
// Copying such a record twice, from the file and then out of its frame, costs more than all else. So each
// frame is read to where its array should end up, and the few bytes around the array are moved away instead.
#pragma once

#include "example.h"
#include "gather.h"

namespace shardfeed {

struct BulkRows {
  Buffer buffer;
  Bytes arrays;  // In `buffer`: one for each row, end to end.
  Frames rest;   // The records without that feature, likewise.
};

// The record of id i goes to `rows[i]`, which is a permutation. Its `key` must hold one string, or one run of
// floats, of `array_bytes`. Anything else, damage included, is a Fault, which an ordinary read explains.
BulkRows read_bulk(Gather& gather, Ints rows, const std::string& key, Kind kind, size_t array_bytes);

}  // namespace shardfeed
