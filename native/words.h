// A set of strings, numbered in the order of their arrival, and how often each has arrived.
#pragma once

#include <vector>

#include "bytes.h"

namespace shardfeed {

// String `i` is the bytes from `offsets[i]` to `offsets[i + 1]`. Many threads may find, while none adds.
class WordTable {
 public:
  // `counts` says how often each string arrives. If it is empty, each does once.
  void add(Bytes data, Ints offsets, Ints counts);

  // Gives each string its number, or `unknown`. Returns the place of the first unknown one, or -1.
  int64_t find(Bytes data, Ints offsets, int64_t unknown, int64_t* numbers) const;

  size_t size() const { return counts_.size(); }
  size_t memory() const;
  const std::vector<uint8_t>& text() const { return text_; }
  const std::vector<int64_t>& offsets() const { return offsets_; }
  const std::vector<int64_t>& counts() const { return counts_; }

 private:
  // Where the word is, or else the free slot where it belongs.
  size_t slot_of(Bytes word, uint64_t hash) const;
  void grow();

  // A slot has the upper half of a word's hash above its number plus one. A free one is 0.
  std::vector<uint64_t> slots_ = std::vector<uint64_t>(16);
  std::vector<uint8_t> text_;
  std::vector<int64_t> offsets_ = {0}, counts_;
};

}  // namespace shardfeed
