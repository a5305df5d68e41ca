#include "permute.h"

#include <algorithm>
#include <array>
#include <vector>

#include "hash.h"

namespace shardfeed {
namespace {

constexpr uint64_t kMostRecords = uint64_t{1} << 60;

// A Feistel network on pairs (high, low) of digits in one radix. The radix squared is just above the size,
// whatever that is, so a result rarely falls outside and has to be sent through again.
class Feistel {
 public:
  // The network's steps are independent across positions, so it takes several at once to fill the pipeline.
  static constexpr size_t kLanes = 8;

  // For many `positions`, what each round adds for each digit is worked out once.
  Feistel(uint64_t size, uint64_t key, size_t positions) : radix_(radix_for(size)), divisor_(radix_) {
    for (uint64_t& round_key : keys_) round_key = key = mix(key);
    if (radix_ > kMostTabled || positions < 8 * radix_) return;
    table_.reserve(kRounds * radix_);
    for (size_t round = 0; round < kRounds; ++round) {
      for (uint64_t digit = 0; digit < radix_; ++digit) table_.push_back(addend(round, digit));
    }
  }

  template <size_t kCount>
  void apply(uint64_t* values) const {
    if (table_.empty())
      return run<kCount>(values, [&](size_t round, uint64_t digit) { return addend(round, digit); });
    run<kCount>(values,
                [&](size_t round, uint64_t digit) { return (table_.data() + round * radix_)[digit]; });
  }

 private:
  static constexpr size_t kRounds = 8;
  static constexpr uint64_t kMostTabled = 8192;  // A larger table would not stay in the processor's cache.

  uint64_t addend(size_t round, uint64_t digit) const {
    const Wide product = Wide{digit ^ keys_[round]} * 0x9FB21C651E98DF25;
    const uint64_t noise = (static_cast<uint64_t>(product) ^ product >> 64) * 0xD6E8FEB86659FD93;
    return (noise >> 32) * radix_ >> 32;
  }

  template <size_t kCount, class Addend>
  void run(uint64_t* values, Addend addend_for) const {
    uint64_t high[kCount], low[kCount];
    for (size_t i = 0; i < kCount; ++i)
      high[i] = divisor_.quotient(values[i]), low[i] = values[i] - high[i] * radix_;
#pragma GCC unroll 2
    for (size_t round = 0; round < kRounds; ++round) {
      for (size_t i = 0; i < kCount; ++i) {
        const uint64_t sum = high[i] + addend_for(round, low[i]);
        high[i] = low[i];
        low[i] = std::min(sum, sum - radix_);
      }
    }
    for (size_t i = 0; i < kCount; ++i) values[i] = high[i] * radix_ + low[i];
  }

  static uint64_t radix_for(uint64_t size) {
    uint64_t low = 8;  // Tiny radixes mix badly.
    for (uint64_t high = 1 << 30; low < high;) {
      const uint64_t middle = (low + high) / 2;
      middle* middle >= size ? high = middle : low = middle + 1;
    }
    return low;
  }

  uint64_t radix_;
  Divisor divisor_;
  std::array<uint64_t, kRounds> keys_;
  std::vector<uint16_t> table_;
};

}  // namespace

void permute(Ints positions, uint64_t size, uint64_t key, int64_t* out) {
  expect(size <= kMostRecords, "too many records");
  const Feistel network(size, key, positions.size);
  for (size_t first = 0; first < positions.size; first += Feistel::kLanes) {
    const size_t count = std::min(Feistel::kLanes, positions.size - first);
    uint64_t values[Feistel::kLanes] = {};
    for (size_t i = 0; i < count; ++i)
      expect((values[i] = positions[first + i]) < size, "position out of range");
    network.apply<Feistel::kLanes>(values);
    for (size_t i = 0; i < count; ++i) {
      while (values[i] >= size) network.apply<1>(values + i);
      out[first + i] = values[i];
    }
  }
}

// Each group of consecutive ids gets its fair share of the picks, drawn inside it. A pick can then be found
// without the others, and neighbouring picks stay neighbours on disk.
void subset(Ints positions, uint64_t size, uint64_t count, uint64_t key, bool others, int64_t* out) {
  constexpr uint64_t kGroup = 256;
  expect(count <= size && size <= kMostRecords, "bad subset");
  const uint64_t members = others ? size - count : count, phase = size ? mix(key) % size : 0;
  auto picks_before = [&](uint64_t id) { return static_cast<uint64_t>((Wide{id} * count + phase) / size); };

  std::array<int64_t, kGroup + 1> ids{};  // The members in the group last drawn.
  uint64_t first_position = 0, end_position = 0;
  for (size_t i = 0; i < positions.size; ++i) {
    const uint64_t position = positions[i];
    if (position < first_position || position >= end_position) {
      expect(position < members, "position out of range");
      const Wide near = others ? Wide{position} * size + phase : Wide{position + 1} * size - phase - 1;
      const uint64_t start = static_cast<uint64_t>(near / members) / kGroup * kGroup;
      const uint64_t stop = std::min(size, start + kGroup), before = picks_before(start);
      const uint64_t group_key = mix(key ^ mix(start));
      uint64_t picks_left = picks_before(stop) - before, found = 0;
      for (uint64_t id = start; id < stop; ++id) {
        const bool picked = ((mix(group_key + id) >> 32) * (stop - id) >> 32) < picks_left;
        picks_left -= picked;
        ids[found] = id;
        found += picked != others;
      }
      first_position = others ? start - before : before;
      end_position = first_position + found;
      expect(position >= first_position && position < end_position, "a subset lost its place");
    }
    out[i] = ids[position - first_position];
  }
}

void select_bits(Ints positions, Ints words, Ints before, int64_t* out) {
  expect(before.size > 0 && before[0] == 0, "counts start at 0");
  size_t word = 0;
  uint64_t bits = 0;
  int64_t next = INT64_MAX;  // The position of the lowest bit in `bits`, or of the first after them.
  for (size_t i = 0; i < positions.size; ++i) {
    const int64_t position = positions[i];
    expect(position >= 0, "position out of range");
    if (position < next || position - next > 64) {
      const size_t group = std::upper_bound(before.begin(), before.end(), position) - before.begin() - 1;
      word = 8 * group, bits = 0, next = before[group];
    }
    for (;; bits &= bits - 1, ++next) {
      while (!bits) {
        expect(word < words.size, "position out of range");
        bits = words[word++];
      }
      if (next >= position) break;
    }
    out[i] = 64 * (word - 1) + __builtin_ctzll(bits);
  }
}

void scale(Ints values, uint64_t numerator, uint64_t denominator, int64_t* out) {
  expect(denominator > 0, "division by zero");
  for (size_t i = 0; i < values.size; ++i) {
    out[i] = static_cast<int64_t>(Wide{static_cast<uint64_t>(values[i])} * numerator / denominator);
  }
}

}  // namespace shardfeed
