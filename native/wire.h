// Protobuf's wire format.
#pragma once

#include "bytes.h"

namespace shardfeed {

enum WireType : uint32_t { kVarint = 0, kFixed64 = 1, kChunk = 2, kGroup = 3, kGroupEnd = 4, kFixed32 = 5 };

constexpr uint32_t tag_of(uint32_t field, WireType type) { return field << 3 | type; }

// The caller, who knows which record it was, catches this and fills in the row.
[[noreturn]] __attribute__((noinline, cold)) inline void throw_malformed() { throw Fault{"malformed"}; }

// Reads the fields of one message, and never past its end.
class WireReader {
 public:
  explicit WireReader(Bytes message) : at_(message.begin()), end_(message.end()) {}

  bool more() const { return at_ != end_; }
  const uint8_t* position() const { return at_; }

  __attribute__((always_inline)) uint64_t varint() {
    if (__builtin_expect(at_ != end_ && *at_ < 0x80, 1)) return *at_++;
    if (end_ - at_ >= 2 && at_[1] < 0x80) {
      at_ += 2;
      return at_[-2] - 0x80 + (at_[-1] << 7);
    }
    uint64_t value = 0;
    for (int shift = 0; shift < 70 && at_ != end_; shift += 7) {
      const uint8_t byte = *at_++;
      value |= uint64_t{byte & 0x7Fu} << shift;
      if (byte < 0x80) return value;
    }
    throw_malformed();
  }

  __attribute__((always_inline)) Bytes take(uint64_t size) {
    if (size > static_cast<size_t>(end_ - at_)) throw_malformed();
    at_ += size;
    return {at_ - size, size};
  }

  __attribute__((always_inline)) Bytes chunk() { return take(varint()); }

  // Passes over the value of a field whose tag was just read.
  __attribute__((always_inline)) void skip(uint64_t tag) { at_ = past_value(*this, tag, 0); }

 private:
  // The reader is passed by value, so that the caller's can stay in registers.
  __attribute__((noinline)) static const uint8_t* past_value(WireReader in, uint64_t tag, int depth) {
    constexpr int kDeepestGroup = 100;
    if (tag < 8 || tag > UINT32_MAX || depth > kDeepestGroup) throw_malformed();
    switch (tag & 7) {
      case kVarint:
        in.varint();
        return in.at_;
      case kFixed64:
        return in.take(8).end();
      case kChunk:
        return in.chunk().end();
      case kFixed32:
        return in.take(4).end();
      case kGroup:
        for (uint64_t inner; (inner = in.varint()) != tag + 1;) in.at_ = past_value(in, inner, depth + 1);
        return in.at_;
      default:
        throw_malformed();
    }
  }

  const uint8_t* at_;
  const uint8_t* end_;
};

inline size_t varint_size(uint64_t value) { return ((63 - __builtin_clzll(value | 1)) * 9 + 73) / 64; }

// The size of a length-delimited field with a one-byte tag.
inline size_t chunk_size(size_t content) { return 1 + varint_size(content) + content; }

// The writers return where they stopped. The caller has made room.
inline uint8_t* put_varint(uint8_t* to, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *to++ = static_cast<uint8_t>(value | 0x80);
  *to++ = static_cast<uint8_t>(value);
  return to;
}

inline uint8_t* put_chunk_head(uint8_t* to, uint32_t field, size_t content) {
  *to++ = static_cast<uint8_t>(tag_of(field, kChunk));
  return put_varint(to, content);
}

inline uint8_t* put_chunk(uint8_t* to, uint32_t field, Bytes content) {
  to = put_chunk_head(to, field, content.size);
  if (content.size) std::memcpy(to, content.data, content.size);
  return to + content.size;
}

}  // namespace shardfeed
