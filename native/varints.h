// Decoding many varints at once.
//
// Read one by one, each has to wait for the length of the last. Here a first pass notes where every one
// starts, as a bit for each byte. The values can then be taken independently, and in vector registers.
#pragma once

#include <vector>

#include "buffer.h"

namespace shardfeed {

class VarintDecoder {
 public:
  // Appends each varint of `run` to `values`, in 64 bits. `run` must end with a varint's last byte, and be
  // followed by Buffer::kSlack readable bytes. Throws "malformed" (number: where) for one of over 10 bytes.
  // Each of `ends` is a place in `run` between two varints, and becomes the count of all values before it.
  // Returns a number that no new value exceeds, which is often the largest.
  uint64_t decode(Bytes run, Buffer& values, int64_t* ends, size_t end_count);

  // For 64 bytes: a bit where each varint starts, and how many started before.
  struct Block {
    uint64_t starts;
    size_t before;
  };

 private:
  std::vector<Block> blocks_;
};

}  // namespace shardfeed
