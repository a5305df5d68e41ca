// Rows of one size that lie end to end, in files or in memory.
#pragma once

#include <vector>

#include "bytes.h"
#include "local_file.h"

namespace shardfeed {

// An array whose rows `starts[i]` to `starts[i + 1]` lie in `files[i]`, from the byte `offsets[i]` on.
// Immutable. Ids may come in any order and with repeats, and rising ones take the fewest reads.
class ArrayFiles {
 public:
  // One read holds the rows of the ids from `first` to `end`, and whatever lies between them.
  struct Read {
    size_t file;
    int64_t offset, length;
    size_t first, end;
    bool is_exact;  // Its rows are those ids', each once and with no other among them.
  };

  ArrayFiles(std::vector<LocalFile> files, Ints offsets, Ints starts, int64_t row_bytes);

  size_t row_bytes() const { return row_bytes_; }

  // A read goes through gaps of up to `gap_bytes`, and takes no further row once it has `most_bytes`.
  std::vector<Read> plan(Ints ids, int64_t gap_bytes, int64_t most_bytes) const;

  // These two write a row for each id to `out`. The first may bypass the page cache, if told to be `direct`.
  // It throws the faults of open_file.h, also if a file changes while it is read.
  void read(Ints ids, const std::vector<Read>& reads, bool direct, uint8_t* out) const;
  void copy(Ints ids, const Read& read, Bytes supplied, uint8_t* out) const;

 private:
  std::vector<bool> read_past_cache(Ints ids, const std::vector<Read>& reads, uint8_t* out) const;
  void announce(const std::vector<Read>& reads, const std::vector<bool>& done, size_t first) const;

  std::vector<LocalFile> files_;
  std::vector<int64_t> offsets_, starts_;
  int64_t row_bytes_;
};

// Writes the rows with the numbers `picks` to `out`. They count through the blocks, one after another.
void take_rows(const std::vector<Bytes>& blocks, size_t row_bytes, Ints picks, uint8_t* out);

}  // namespace shardfeed
