#include "pack.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "hash.h"

namespace shardfeed {
namespace {

constexpr int64_t kMostInt32 = std::numeric_limits<int32_t>::max();
// Pairs are tried from equal halves outwards, and one that fits exactly is nearly always among the first.
constexpr int kMostPairsTried = 256;

// The items that are left, by rising length: each is its length above its number.
class Items {
 public:
  explicit Items(Ints lengths) : items_(lengths.size) {
    for (size_t i = 0; i < lengths.size; ++i) items_[i] = static_cast<uint64_t>(lengths[i]) << 32 | i;
    std::sort(items_.begin(), items_.end());
  }

  size_t size() const { return items_.size(); }
  int64_t length(size_t place) const { return items_[place] >> 32; }
  // How many are no longer than this.
  size_t within(int64_t most) const {
    const uint64_t bound = static_cast<uint64_t>(most + 1) << 32;
    return std::lower_bound(items_.begin(), items_.end(), bound) - items_.begin();
  }
  // Moves one to `out`, and returns its length.
  int64_t take(size_t place, Buffer& out) {
    const int64_t taken = length(place);
    out.push<int64_t>(items_[place] & 0xFFFFFFFF);
    items_.erase(items_.begin() + place);
    return taken;
  }

 private:
  std::vector<uint64_t> items_;
};

struct Pair {
  size_t low = 0, high = 0;
  int64_t sum = 0;
};

Pair best_pair(const Items& items, int64_t room, size_t fitting) {
  Pair best;
  if (fitting < 2) return best;
  size_t high = std::clamp<size_t>(items.within(room / 2), 2, fitting) - 1, low = high - 1;
  for (int tries = 0; tries < kMostPairsTried && best.sum < room; ++tries) {
    const int64_t sum = items.length(low) + items.length(high);
    if (sum <= room && sum > best.sum) best = {low, high, sum};
    if (sum <= room ? ++high == fitting : low-- == 0) break;
  }
  return best;
}

}  // namespace

Filled fill_rows(Ints lengths, int64_t row_length, uint64_t key) {
  expect(row_length > 0 && row_length <= kMostInt32 && lengths.size <= kMostInt32,
         "rows and items that fit int32");
  for (int64_t length : lengths) expect(length > 0 && length <= row_length, "lengths that fit a row");
  Items items(lengths);
  Filled out;
  while (items.size()) {
    out.starts.push<int64_t>(out.items.size() / 8);
    int64_t room = row_length - items.take(items.size() - 1, out.items);
    while (const size_t fitting = items.within(room)) {
      const int64_t single = items.length(fitting - 1);
      const Pair pair = single == room ? Pair{} : best_pair(items, room, fitting);
      if (room - std::max(single, pair.sum) >= items.length(0)) {
        key = mix(key + 0x9E3779B97F4A7C15);
        room -= items.take(key % fitting, out.items);
      } else if (pair.sum > single) {
        room -= items.take(pair.high, out.items);
        room -= items.take(pair.low, out.items);
      } else {
        room -= items.take(fitting - 1, out.items);
      }
    }
  }
  return out;
}

void number_pieces(Ints lengths, Ints offsets, int64_t row_length, Buffer& segments, Buffer& positions) {
  expect_offsets(offsets, lengths.size);
  expect(offsets.size > 0 && offsets.size <= kMostInt32 / 2 && row_length > 0 && row_length <= kMostInt32,
         "rows that fit int32");
  const size_t rows = offsets.size - 1, bytes = 4 * rows * row_length;
  auto* segment = reinterpret_cast<int32_t*>(segments.room(bytes));
  auto* position = reinterpret_cast<int32_t*>(positions.room(bytes));
  for (size_t row = 0; row < rows; ++row, segment += row_length, position += row_length) {
    int64_t at = 0;
    for (int64_t piece = offsets[row]; piece < offsets[row + 1]; ++piece) {
      const int64_t length = lengths[piece];
      expect(length > 0 && length <= row_length - at, "pieces that fit their row");
      std::fill_n(segment + at, length, static_cast<int32_t>(piece - offsets[row] + 1));
      std::iota(position + at, position + at + length, 0);
      at += length;
    }
    std::fill(segment + at, segment + row_length, 0);
    std::fill(position + at, position + row_length, 0);
  }
  segments.advance(bytes);
  positions.advance(bytes);
}

void copy_runs(Bytes source, Ints starts, Ints sizes, uint8_t* target, size_t target_size, Ints places) {
  expect(starts.size == sizes.size && starts.size == places.size, "a start, a size and a place for each run");
  for (size_t i = 0; i < sizes.size; ++i) {
    const uint64_t start = starts[i], size = sizes[i], place = places[i];
    expect(size <= source.size && start <= source.size - size && size <= target_size &&
               place <= target_size - size,
           "runs within their arrays");
    if (size) std::memcpy(target + place, source.data + start, size);
  }
}

}  // namespace shardfeed
