// Reads that bypass the page cache, many at once.
//
// Filling the cache with data that cannot stay there costs ten times the processor time of the read itself.
// All of this is a hint: where it does not work, no read is done, and the caller reads as usual.
#pragma once

#include <utility>
#include <vector>

#include "open_file.h"

namespace shardfeed {

// Offsets, lengths and addresses are multiples of this, which every disk accepts.
constexpr int64_t kDirectAlignment = 4096;
constexpr int64_t kSmallestDirectRead = 8 * kDirectAlignment;  // This bounds the padding's share.

struct DirectRead {
  const LocalFile* file;
  int64_t offset, length;
  uint8_t* to;
  int64_t got = 0;  // The bytes that came.
};

// Whether the kernel says that the page cache holds all of a range.
bool is_cached(int handle, int64_t offset, int64_t length);

// Makes the reads, and returns once none is in flight. Reads of one file should be neighbours.
void read_directly(std::vector<DirectRead>& reads);

}  // namespace shardfeed
