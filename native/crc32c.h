// CRC-32C (Castagnoli), on the processor's own instructions where it has them.
#pragma once

#include <vector>

#include "bytes.h"

namespace shardfeed {

// Continues `crc`, which is 0 for a fresh start.
using CrcFunction = uint32_t (*)(uint32_t crc, const uint8_t* data, size_t size);

struct CrcMethod {
  const char* name;
  CrcFunction run;
};

// Returns the methods that this processor can run, the fastest last.
std::vector<CrcMethod> crc_methods();

extern const CrcFunction crc32c;

// TFRecord stores CRCs masked, because a CRC of bytes that hold their own CRC is a constant.
inline uint32_t masked_crc(const uint8_t* data, size_t size) {
  const uint32_t crc = crc32c(0, data, size);
  return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

}  // namespace shardfeed
