#include "hash.h"

#include <utility>

namespace shardfeed {
namespace {

// FarmHash has one recipe for each range of lengths. Its constants and rotations have no meaning of their
// own.
constexpr uint64_t k0 = 0xC3A5C85C97CB3127, k1 = 0xB492B66FBE98F273, k2 = 0x9AE16A3B2F90404F;

uint64_t word(const uint8_t* at) { return load<uint64_t>(at); }
uint64_t turn(uint64_t value, int bits) { return value >> bits | value << (64 - bits); }
uint64_t fold(uint64_t value) { return value ^ value >> 47; }

uint64_t blend(uint64_t one, uint64_t other, uint64_t factor) {
  return fold((other ^ fold((one ^ other) * factor)) * factor) * factor;
}

uint64_t up_to_16(Bytes bytes) {
  const uint64_t size = bytes.size, factor = k2 + 2 * size;
  if (size >= 8) {
    const uint64_t head = word(bytes.data) + k2, tail = word(bytes.end() - 8);
    return blend(turn(tail, 37) * factor + head, (turn(head, 25) + tail) * factor, factor);
  }
  if (size >= 4) {
    return blend(size + (uint64_t{load<uint32_t>(bytes.data)} << 3), load<uint32_t>(bytes.end() - 4), factor);
  }
  if (size == 0) return k2;
  const uint64_t front = bytes[0] + (bytes[size / 2] << 8), back = size + (bytes[size - 1] << 2);
  return fold(front * k2 ^ back * k0) * k2;
}

uint64_t up_to_64(Bytes bytes) {
  const bool twice = bytes.size > 32;
  const uint8_t *const start = bytes.data, *const end = bytes.end();
  const uint64_t factor = k2 + 2 * bytes.size;
  const uint64_t head = word(start) * (twice ? k2 : k1), second = word(start + 8),
                 tail = word(end - 8) * factor;
  const uint64_t outer = turn(head + second, 43) + turn(tail, 30) + word(end - 16) * k2;
  const uint64_t hash = blend(outer, head + turn(second + k2, 18) + tail, factor);
  if (!twice) return hash;
  const uint64_t third = word(start + 16) * factor, fourth = word(start + 24);
  const uint64_t late = (outer + word(end - 32)) * factor, later = (hash + word(end - 24)) * factor;
  return blend(turn(third + fourth, 43) + turn(late, 30) + later, third + turn(fourth + head, 18) + late,
               factor);
}

struct Pair {
  uint64_t low = 0, high = 0;
};

Pair stir_32(const uint8_t* at, uint64_t low, uint64_t high) {
  const uint64_t first = low + word(at), three = first + word(at + 8) + word(at + 16), last = word(at + 24);
  return {three + last, turn(high + first + last, 21) + turn(three, 44) + first};
}

// Whole blocks of 64 bytes, and then the last 64 bytes, which may overlap them.
__attribute__((noinline)) uint64_t over_64(Bytes bytes) {
  constexpr uint64_t kSeed = 81;
  uint64_t x = kSeed * k2 + word(bytes.data), y = kSeed * k1 + 113, z = fold(y * k2 + 113) * k2;
  Pair front, back;
  auto absorb = [&](const uint8_t* block, uint64_t factor, uint64_t weight) {
    x = turn(x + y + front.low + word(block + 8), 37) * factor ^ back.high * weight;
    y = turn(y + front.high + word(block + 48), 42) * factor + front.low * weight + word(block + 40);
    z = turn(z + back.low, 33) * factor;
    front = stir_32(block, front.high * factor, x + back.low);
    back = stir_32(block + 32, z + back.high, y + word(block + 16));
    std::swap(x, z);
  };
  for (size_t at = 0; at + 64 < bytes.size; at += 64) absorb(bytes.data + at, k1, 1);
  const uint64_t factor = k1 + 2 * (z & 0xFF);
  back.low += (bytes.size - 1) % 64;
  front.low += back.low;
  back.low += front.low;
  absorb(bytes.end() - 64, factor, 9);
  return blend(blend(front.low, back.low, factor) + fold(y) * k0 + z,
               blend(front.high, back.high, factor) + x, factor);
}

}  // namespace

uint64_t fingerprint64(Bytes bytes) {
  return bytes.size <= 16 ? up_to_16(bytes) : bytes.size <= 64 ? up_to_64(bytes) : over_64(bytes);
}

}  // namespace shardfeed
