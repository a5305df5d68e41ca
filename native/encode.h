// Writing columns as framed Examples: key before value, one packed chunk, and nothing else,
// which is the form that every parser accepts.
#pragma once

#include "example.h"
#include "framing.h"

namespace shardfeed {

// Offsets that are either listed, or a fixed step apart.
struct Offsets {
  Ints listed;
  int64_t step = 0;

  int64_t operator[](size_t i) const { return listed.size ? listed[i] : static_cast<int64_t>(i) * step; }
};

struct SourceColumn {
  std::string key;
  Kind kind;
  Bytes values;     // float32s, int64s, or the strings end to end.
  Offsets strings;  // In bytes.
  Offsets rows;     // In values.
  Bytes present;    // If not empty, a row with a 0 here leaves the key out.
};

// Map entries of an existing record: its features, and its feature lists.
struct Entries {
  std::vector<Bytes> bytes[2];
  size_t sizes[2] = {0, 0};

  void add(bool is_list, Bytes entry) {
    bytes[is_list].push_back(entry);
    sizes[is_list] += chunk_size(entry.size);
  }
  void clear() { bytes[0].clear(), bytes[1].clear(), sizes[0] = sizes[1] = 0; }
};

class FrameWriter {
 public:
  FrameWriter(size_t records, size_t bytes) {
    bytes_.reserve(bytes);
    places_.reserve(records * sizeof(Frames::Place));
  }

  // `fill` writes exactly `size` bytes.
  template <class Fill>
  void add(size_t size, Fill fill) {
    if (size > kMostPayloadBytes) {
      throw Fault{"too_large", static_cast<int64_t>(places_.size() / sizeof(Frames::Place)),
                  static_cast<int64_t>(size)};
    }
    uint8_t* frame = bytes_.room(size + kFramingBytes);
    fill(frame + kHeaderBytes);
    seal_frame(frame, size);
    places_.push(Frames::Place{bytes_.size(), size});
    bytes_.advance(size + kFramingBytes);
  }

  void add(const Entries& entries);

  Frames finish() { return Frames(std::move(bytes_), std::move(places_)); }

 private:
  Buffer bytes_, places_;
};

// Encodes an Example for each row. Throws "too_large" (number: the record's size).
Frames encode(const std::vector<SourceColumn>& columns, size_t rows);

// Returns the same records with only the entries of these keys, each byte for byte. Checks CRCs.
Frames keep_keys(const Frames& frames, const std::vector<std::string>& keys);

// Returns each record with the features of its row of `changes` in place of its own. All other entries stay
// byte for byte. A change to one of `list_keys` holds strings, and becomes a feature list with a step for
// each. Checks CRCs.
Frames with_features(const Frames& frames, const Frames& changes, const std::vector<std::string>& list_keys);

}  // namespace shardfeed
