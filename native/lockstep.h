// Walking the entries of several Examples side by side, as long as all have the same keys in the same order.
//
// One writer's records usually do. A key is then looked up once for all of them, and each value goes to its
// column while it is still in the nearest cache, which a wide record does not fit.
#pragma once

#include <algorithm>

#include "column.h"

namespace shardfeed {

// Every step returns whether it could be taken. It refuses whatever is unusual, and so judges nothing.
class Lockstep {
 public:
  bool begin(Span<Bytes> payloads) {
    count_ = payloads.size;
    for (size_t i = 0; i < count_; ++i) {
      const Bytes payload = payloads[i];
      if (payload.size < 2 || payload[0] != kFirstChunk) return false;
      WireReader in({payload.data + 1, payload.size - 1});
      const Bytes map = in.chunk();
      if (in.more()) return false;
      at_[i] = map.begin(), ends_[i] = map.end();
    }
    return true;
  }

  bool more() const { return at_[0] != ends_[0]; }

  bool all_ended() const { return std::equal(at_, at_ + count_, ends_); }

  // Takes an entry from each record, and gives their key and values.
  bool next(Bytes& key, Bytes* values) {
    // The head of an entry is all before its value's length: a tag, the key with its length, and a tag.
    const uint8_t* const head = at_[0] + (at_[0][1] < 0x80 ? 2 : 3);
    const size_t head_size = head[1] + 3;
    if (ends_[0] - head < static_cast<ptrdiff_t>(head_size) || head[0] != kFirstChunk || head[1] >= 0x80 ||
        head[head_size - 1] != kSecondChunk) {
      return false;
    }
    key = {head + 2, head[1]};
    if (head_size <= 14 && head == at_[0] + 2 && take_short(head_size, values)) return true;
    if (head_size > 8) {
      const uint64_t first = load<uint64_t>(head), last = load<uint64_t>(head + head_size - 8);
      return take_each(head_size, values, [=](const uint8_t* at) {
        return load<uint64_t>(at) == first && load<uint64_t>(at + head_size - 8) == last &&
               (head_size <= 16 || !std::memcmp(at + 8, head + 8, head_size - 16));
      });
    }
    const uint64_t mask = UINT64_MAX >> (64 - 8 * head_size), word = load<uint64_t>(head) & mask;
    return take_each(head_size, values,
                     [=](const uint8_t* at) { return (load<uint64_t>(at) & mask) == word; });
  }

 private:
  // Takes entries of under 128 bytes, of which the first 16 hold all before the value's length. Unless all
  // are such, it takes none.
  __attribute__((noinline)) bool take_short(size_t head_size, Bytes* values) {
    using Sixteen = uint64_t __attribute__((vector_size(16)));
    const Sixteen first = load<Sixteen>(at_[0]);
    const uint8_t **const from = at_, **const to = spare_;
    // Nothing is read past a record's slack, whatever its bytes, so all may be judged together at the end.
    Sixteen differences = {};
    size_t odd = at_[0][0] ^ kFirstChunk, lengths = 0;
    ptrdiff_t left = 0;
    for (size_t i = 0, count = count_; i < count; ++i) {
      const uint8_t *const at = from[i], *const value = at + 3 + head_size;
      const size_t size = value[-1], length = at[1];
      differences |= load<Sixteen>(at) ^ first;
      odd |= (length - size) ^ (head_size + 1), lengths |= length;
      left |= ends_[i] - (value + size);
      values[i] = {value, size};
      to[i] = value + size;
      __builtin_prefetch(value + size + 64);
    }
    const Wide differing = Wide{differences[1]} << 64 | differences[0];
    const Wide judged = ~Wide{0} >> (112 - 8 * head_size) & ~Wide{0xFF00};  // All but the entry's length.
    if (differing & judged || odd || lengths >= 0x80 || left < 0) return false;
    std::swap(at_, spare_);
    return true;
  }

  // Takes entries of under 16 KiB, whose lengths have one byte or two.
  template <class HasHead>
  bool take_each(size_t head_size, Bytes* values, HasHead has_head) {
    for (size_t i = 0, count = count_; i < count; ++i) {
      const uint8_t* entry = at_[i] + 2;
      size_t size = entry[-1];
      if (entry[-2] != kFirstChunk) return false;
      if (size >= 0x80) size += (*entry++ << 7) - 0x80;
      if (ends_[i] - entry < static_cast<ptrdiff_t>(size) || size <= head_size || !has_head(entry))
        return false;
      size_t value_size = size - head_size - 1;
      if (value_size < 0x80) {
        if (entry[head_size] != value_size) return false;
      } else {
        --value_size;
        const size_t in_two_bytes = value_size >> 7 << 8 | 0x80 | (value_size & 0x7F);
        if (size >= 1 << 14 || load<uint16_t>(entry + head_size) != in_two_bytes) return false;
      }
      at_[i] = entry + size;
      values[i] = {entry + size - value_size, value_size};
      __builtin_prefetch(entry + size + 64);
    }
    return true;
  }

  const uint8_t* places_[2][kTileRows];
  const uint8_t **at_ = places_[0], **spare_ = places_[1], *ends_[kTileRows];  // What is left of each record.
  size_t count_ = 0;
};

}  // namespace shardfeed
