#include "words.h"

#include <algorithm>

#include "hash.h"

namespace shardfeed {
namespace {

constexpr uint64_t kNumberBits = UINT32_MAX;
// So many slots are asked for together, since those of a large table are in no cache.
constexpr size_t kWordsAtOnce = 32;

// Calls `use(place, word, hash)` for each string.
template <class Use>
void for_each_word(Bytes data, Ints offsets, const std::vector<uint64_t>& slots, Use use) {
  expect_offsets(offsets, data.size);
  auto word = [&](size_t i) {
    return Bytes{data.data + offsets[i], static_cast<size_t>(offsets[i + 1] - offsets[i])};
  };
  uint64_t hashes[kWordsAtOnce];
  for (size_t first = 0; first + 1 < offsets.size; first += kWordsAtOnce) {
    const size_t count = std::min(kWordsAtOnce, offsets.size - 1 - first);
    for (size_t i = 0; i < count; ++i) {
      hashes[i] = xxh64(word(first + i));
      __builtin_prefetch(&slots[hashes[i] >> 32 & (slots.size() - 1)]);
    }
    for (size_t i = 0; i < count; ++i) use(first + i, word(first + i), hashes[i]);
  }
}

}  // namespace

size_t WordTable::slot_of(Bytes word, uint64_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t at = hash >> 32 & mask;; at = (at + 1) & mask) {
    const uint64_t slot = slots_[at];
    if (!slot) return at;
    if ((slot ^ hash) > kNumberBits) continue;
    const int64_t* const bounds = &offsets_[(slot & kNumberBits) - 1];
    if (std::equal(word.begin(), word.end(), text_.data() + bounds[0], text_.data() + bounds[1])) return at;
  }
}

void WordTable::grow() {
  expect(slots_.size() <= kNumberBits, "too many words");
  std::vector<uint64_t> larger(2 * slots_.size());
  const size_t mask = larger.size() - 1;
  for (uint64_t slot : slots_) {
    if (!slot) continue;
    size_t at = slot >> 32 & mask;
    while (larger[at]) at = (at + 1) & mask;
    larger[at] = slot;
  }
  slots_.swap(larger);
}

void WordTable::add(Bytes data, Ints offsets, Ints counts) {
  expect(!counts.size || counts.size + 1 == offsets.size, "each string needs a count");
  for_each_word(data, offsets, slots_, [&](size_t place, Bytes word, uint64_t hash) {
    if (2 * size() >= slots_.size()) grow();
    uint64_t& slot = slots_[slot_of(word, hash)];
    if (!slot) {
      text_.insert(text_.end(), word.begin(), word.end());
      offsets_.push_back(text_.size());
      counts_.push_back(0);
      slot = (hash & ~kNumberBits) | size();
    }
    counts_[(slot & kNumberBits) - 1] += counts.size ? counts[place] : 1;
  });
}

int64_t WordTable::find(Bytes data, Ints offsets, int64_t unknown, int64_t* numbers) const {
  int64_t first_unknown = -1;
  for_each_word(data, offsets, slots_, [&](size_t place, Bytes word, uint64_t hash) {
    const uint64_t slot = slots_[slot_of(word, hash)];
    numbers[place] = slot ? static_cast<int64_t>(slot & kNumberBits) - 1 : unknown;
    if (!slot && first_unknown < 0) first_unknown = place;
  });
  return first_unknown;
}

size_t WordTable::memory() const {
  return text_.capacity() + 8 * (slots_.capacity() + offsets_.capacity() + counts_.capacity());
}

}  // namespace shardfeed
