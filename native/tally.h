// A file's CRC-32C, gathered from reads that are made anyway, in any order and on any thread.
//
// A CRC is linear: a file's is the XOR of its parts', each multiplied by x for every bit that follows it.
#pragma once

#include <map>
#include <mutex>

#include "bytes.h"

namespace shardfeed {

class Tally {
 public:
  Tally(int64_t file_bytes, uint32_t expected_crc)
      : file_bytes_(file_bytes), unseen_(file_bytes), difference_(expected_crc) {}
  ~Tally();

  // Bytes that were seen before cost nothing. So that memory is bounded, a read that touches no earlier one
  // is passed over while the process's tallies hold 2^20 separate spans.
  void add(int64_t offset, Bytes bytes);

  // Whether every byte has been seen, and their CRC is not the expected one.
  bool differs() const;

 private:
  mutable std::mutex lock_;
  std::map<int64_t, int64_t> seen_;  // From each span's start to its end. No two touch.
  int64_t file_bytes_, unseen_;
  uint32_t difference_;
};

}  // namespace shardfeed
