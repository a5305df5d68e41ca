// Hashes whose values are promised never to change: buckets, orders and splits depend on them.
#pragma once

#include <charconv>

#include "bytes.h"

namespace shardfeed {

// Returns SplitMix64's output for the state `value`.
inline uint64_t mix(uint64_t value) {
  value += 0x9E3779B97F4A7C15;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

// XXH64 with seed 0, which most languages have a library for.
inline uint64_t xxh64(Bytes bytes) {
  constexpr uint64_t k1 = 0x9E3779B185EBCA87, k2 = 0xC2B2AE3D27D4EB4F, k3 = 0x165667B19E3779F9,
                     k4 = 0x85EBCA77C2B2AE63, k5 = 0x27D4EB2F165667C5;
  auto rotate = [](uint64_t value, int bits) { return value << bits | value >> (64 - bits); };
  auto absorb = [&](uint64_t lane, uint64_t word) { return rotate(lane + word * k2, 31) * k1; };

  const uint8_t* at = bytes.data;
  size_t left = bytes.size;
  uint64_t hash = k5;
  if (left >= 32) {
    uint64_t lanes[] = {k1 + k2, k2, 0, 0 - k1};
    for (; left >= 32; at += 32, left -= 32) {
      for (size_t i = 0; i < 4; ++i) lanes[i] = absorb(lanes[i], load<uint64_t>(at + 8 * i));
    }
    hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (uint64_t lane : lanes) hash = (hash ^ absorb(0, lane)) * k1 + k4;
  }
  hash += bytes.size;
  for (; left >= 8; at += 8, left -= 8) hash = rotate(hash ^ absorb(0, load<uint64_t>(at)), 27) * k1 + k4;
  if (left >= 4) {
    hash = rotate(hash ^ load<uint32_t>(at) * k1, 23) * k2 + k3;
    at += 4, left -= 4;
  }
  for (; left; ++at, --left) hash = rotate(hash ^ *at * k5, 11) * k1;
  hash = (hash ^ hash >> 33) * k2;
  hash = (hash ^ hash >> 29) * k3;
  return hash ^ hash >> 32;
}

// FarmHash's Fingerprint64, by which TensorFlow picks buckets.
uint64_t fingerprint64(Bytes bytes);

// Division by one number, many times. A multiplication does it in a tenth of the time on some processors.
class Divisor {
 public:
  // `value` is from 1 to 2^63.
  explicit Divisor(uint64_t value) : value_(value), inverse_(UINT64_MAX / value) {}

  uint64_t quotient(uint64_t number) const {
    const auto low = static_cast<uint64_t>(Wide{number} * inverse_ >> 64);  // Right, or one short.
    return low + (number - low * value_ >= value_);
  }
  uint64_t remainder(uint64_t number) const { return number - quotient(number) * value_; }

 private:
  uint64_t value_, inverse_;
};

// Picks one of `count` buckets for a string. An integer counts as its decimal digits, as in TensorFlow.
class Buckets {
 public:
  Buckets(uint64_t count, bool as_tensorflow) : count_(count), as_tensorflow_(as_tensorflow) {}

  int64_t of(Bytes text) const {
    return count_.remainder(as_tensorflow_ ? fingerprint64(text) : xxh64(text));
  }

  template <class Integer>
  int64_t of_integer(Integer value) const {
    char digits[20];
    const size_t size = std::to_chars(digits, digits + sizeof digits, value).ptr - digits;
    return of({reinterpret_cast<const uint8_t*>(digits), size});
  }

 private:
  Divisor count_;
  bool as_tensorflow_;
};

}  // namespace shardfeed
