// The TFRecord frame: a u64 length, its masked CRC, the payload, and the payload's masked CRC.
#pragma once

#include <memory>
#include <vector>

#include "buffer.h"
#include "crc32c.h"

namespace shardfeed {

constexpr size_t kHeaderBytes = 12;
constexpr size_t kFramingBytes = 16;
constexpr size_t kMostPayloadBytes = INT32_MAX;  // Protobuf's own limit.

inline bool header_is_intact(const uint8_t* header) {
  return masked_crc(header, 8) == load<uint32_t>(header + 8);
}

inline bool payload_is_intact(Bytes payload) {
  return masked_crc(payload.data, payload.size) == load<uint32_t>(payload.end());
}

inline Bytes frame_of(Bytes payload) { return {payload.data - kHeaderBytes, payload.size + kFramingBytes}; }

// Fills in the framing around a payload that is already in place at `frame + kHeaderBytes`.
void seal_frame(uint8_t* frame, size_t payload_size);

// Records in memory. Each payload lies inside its whole frame, in a Buffer that `owners` keeps alive.
// Headers have been checked; payloads are checked by whatever reads them. Immutable once built.
class Frames {
 public:
  struct Place {
    size_t start;
    size_t payload_size;
  };

  Frames() = default;
  // `places` holds a Place for each frame in `bytes`.
  Frames(Buffer bytes, Buffer places);

  size_t size() const { return payloads_.size() / sizeof(Bytes); }
  Bytes operator[](size_t row) const { return load<Bytes>(payloads_.data() + row * sizeof(Bytes)); }

  static Frames join(const std::vector<const Frames*>& parts);
  Frames take(Ints rows) const;
  Frames slice(size_t start, size_t stop) const;

  // Throws "payload_crc" unless the record is intact.
  Bytes checked(size_t row) const {
    const Bytes payload = (*this)[row];
    if (!payload_is_intact(payload)) throw Fault{"payload_crc", static_cast<int64_t>(row)};
    return payload;
  }

  // Starts bringing a record into the cache. The processor finds the rest of a long one itself.
  void prefetch(size_t row) const {
    if (row >= size()) return;
    const Bytes payload = (*this)[row];
    const size_t span = payload.size < 1024 ? payload.size + 4 : 1024;
    for (size_t at = 0; at < span; at += 64) __builtin_prefetch(payload.data + at);
    __builtin_prefetch(payload.data + span - 1);
    asm volatile("");  // GCC drops a function that does nothing but prefetch.
  }

  // Finding a page can take as long as fetching from it. Asked for together, many are found at once.
  void prefetch_ends(size_t first_row, size_t count) const {
    for (size_t row = first_row; row < first_row + count && row < size(); ++row) {
      __builtin_prefetch((*this)[row].begin());
      __builtin_prefetch((*this)[row].end());
    }
    asm volatile("");
  }

  // Returns the frames end to end, as a file holds them, and what keeps those bytes alive.
  std::pair<Bytes, std::shared_ptr<const Buffer>> packed() const;

 private:
  Buffer payloads_;  // Of Bytes.
  std::vector<std::shared_ptr<const Buffer>> owners_;
};

struct Scan {
  Buffer starts;            // The int64 offset of each intact frame.
  size_t end = 0;           // Where those end.
  const char* fault = "";   // What is wrong with the frame at `end`, if it is not merely incomplete.
  uint64_t next_bytes = 0;  // The payload size that its header claims, if that header is intact.
};

// Walks intact frames from the start of `bytes`, as far as it can.
Scan scan_frames(Bytes bytes);

// Returns the first offset at which `bytes` holds an intact header, or -1.
int64_t find_header(Bytes bytes);

}  // namespace shardfeed
