// Walking an Example or SequenceExample by protobuf's rules.
//
//   Example / SequenceExample { 1: Features, 2: FeatureLists }
//   Features / FeatureLists   { 1: repeated entry { 1: key, 2: Feature / FeatureList } }
//   FeatureList               { 1: repeated Feature }
//   Feature                   { one of 1: BytesList, 2: FloatList, 3: Int64List, each { 1: repeated value } }
//
// Every view given to these functions must be followed by Buffer::kSlack readable bytes.
#pragma once

#include <string>
#include <vector>

#include "buffer.h"
#include "wire.h"

namespace shardfeed {

enum Kind : uint8_t { kNoKind = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

constexpr uint32_t kFirstChunk = tag_of(1, kChunk);
constexpr uint32_t kSecondChunk = tag_of(2, kChunk);

// Gives each key a number, counting from 0.
class KeyTable {
  struct Place;

 public:
  static constexpr int kMissing = -1;

  // Holds what a search needs, as a value that a loop can keep in registers. Adding a key invalidates it.
  struct Finder {
    const Place* places;
    const std::string* keys;
    int shift;

    INLINE int find(Bytes key) const {
      const uint64_t print = fingerprint(key);
      for (size_t place = print * kGolden >> shift;; place = (place + 1) & (UINT64_MAX >> shift)) {
        const Place& held = places[place];
        const bool alike = held.print == print && held.size == key.size;
        if (__builtin_expect(alike && key.size <= 8, 1) || held.number == kMissing) return held.number;
        if (alike && !std::memcmp(keys[held.number].data(), key.data, key.size)) return held.number;
      }
    }
  };

  Finder finder() const { return {places_.data(), keys_.data(), shift_}; }
  int find(Bytes key) const { return finder().find(key); }

  // Returns the key's number, which is new if the key is. The key needs no slack after it.
  int add(const std::string& key);
  const std::vector<std::string>& keys() const { return keys_; }

 private:
  struct Place {
    uint64_t print = 0;
    uint32_t size = 0;
    int number = kMissing;
  };

  static constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;

  // A key of up to eight bytes is its own fingerprint.
  INLINE static uint64_t fingerprint(Bytes key) {
    static constexpr uint64_t kMasks[] = {0,          0xFF,         0xFFFF,         0xFFFFFF,
                                          0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, 0xFFFFFFFFFFFFFF};
    if (key.size < 8) return load<uint64_t>(key.data) & kMasks[key.size];
    uint64_t print = load<uint64_t>(key.end() - 8);
    for (size_t at = 0; at + 8 < key.size; at += 8) {
      print = (print << 29 | print >> 35) * kGolden + load<uint64_t>(key.data + at);
    }
    return print;
  }
  size_t home(uint64_t print) const { return print * kGolden >> shift_; }
  void place(Place entry);

  std::vector<std::string> keys_;
  std::vector<Place> places_ = std::vector<Place>(16);
  int shift_ = 60;
};

struct Entry {
  Bytes key, value;
};

// Holds the rare values that had to be pieced together.
using Scraps = std::vector<Buffer>;

Entry read_unusual_entry(Bytes entry, Scraps& scraps);

INLINE Entry read_entry(Bytes entry, Scraps& scraps) {
  const uint8_t* at = entry.data;
  if (entry.size >= 4 && at[0] == kFirstChunk && at[1] < 0x80 && at[1] + size_t{4} <= entry.size &&
      at[2 + at[1]] == kSecondChunk) {
    const Bytes key = {at + 2, at[1]};
    WireReader rest({key.end() + 1, entry.size - key.size - 3});
    const Bytes value = rest.chunk();
    if (!rest.more()) return {key, value};
  }
  return read_unusual_entry(entry, scraps);
}

// Calls `found(is_list, map bytes)` for each Features or FeatureLists. Returns whether it skipped unknown
// fields.
template <class Found>
INLINE bool for_each_map(Bytes payload, Found found) {
  bool skipped = false;
  for (WireReader top(payload); top.more();) {
    if (const uint64_t tag = top.varint(); tag == kFirstChunk || tag == kSecondChunk) {
      found(tag == kSecondChunk, top.chunk());
    } else {
      top.skip(tag);
      skipped = true;
    }
  }
  return skipped;
}

// Calls `found(is_list, entry bytes)` for each entry in order. Returns whether it skipped unknown fields.
template <class Found>
bool for_each_entry(Bytes payload, Found found) {
  bool skipped_inside = false;
  const bool skipped = for_each_map(payload, [&](bool is_list, Bytes bytes) {
    for (WireReader map(bytes); map.more();) {
      if (const uint64_t tag = map.varint(); tag == kFirstChunk) {
        found(is_list, map.chunk());
      } else {
        map.skip(tag);
        skipped_inside = true;
      }
    }
  });
  return skipped || skipped_inside;
}

// Calls `found` with each Entry of one map.
template <class Found>
INLINE void for_each_pair(Bytes map, Scraps& scraps, Found found) {
  for (const uint8_t *at = map.begin(), *const end = map.end(); at != end;) {
    // Most entries are a key and then a value, in under 128 bytes. Two comparisons tell.
    const size_t size = at[1], key_size = at[3], value_size = size - key_size - 4;
    Entry entry;
    if (__builtin_expect((load<uint32_t>(at) & 0xFF80FF) == (kFirstChunk << 16 | kFirstChunk) &&
                             size + 2 <= static_cast<size_t>(end - at) && value_size < 0x80 &&
                             load<uint16_t>(at + 4 + key_size) == (value_size << 8 | kSecondChunk),
                         1)) {
      entry = {{at + 4, key_size}, {at + 6 + key_size, value_size}};
      at += 2 + size;
    } else {
      WireReader in({at, static_cast<size_t>(end - at)});
      const uint64_t tag = in.varint();
      if (tag != kFirstChunk) {
        in.skip(tag);
        at = in.position();
        continue;
      }
      entry = read_entry(in.chunk(), scraps);
      at = in.position();
    }
    found(entry);
  }
}

// Calls `found` with each length-delimited field 1: the steps of a FeatureList, or a BytesList's strings.
template <class Found>
INLINE void for_each_chunk(Bytes message, Found found) {
  for (WireReader in(message); in.more();) {
    if (const uint64_t tag = in.varint(); tag == kFirstChunk) {
      found(in.chunk());
    } else {
      in.skip(tag);
    }
  }
}

// Calls `found` with runs of a numeric list's values, in the packed form, however they were written.
template <class Found>
INLINE void for_each_run(Bytes list, Kind kind, Found found) {
  for (WireReader in(list); in.more();) {
    const uint64_t tag = in.varint();
    Bytes run;
    if (tag == kFirstChunk) {
      run = in.chunk();
      if (kind == kFloat ? run.size % 4 != 0 : run.size && run[run.size - 1] >= 0x80) throw_malformed();
    } else {
      const uint8_t* start = in.position();
      in.skip(tag);
      if (tag != tag_of(1, kind == kFloat ? kFixed32 : kVarint)) continue;
      run = {start, static_cast<size_t>(in.position() - start)};
    }
    found(run);
  }
}

struct Feature {
  Kind kind = kNoKind;
  Bytes list;
};

Feature read_unusual_feature(Bytes feature, Scraps& scraps);

INLINE Feature read_feature(Bytes feature, Scraps& scraps) {
  if (!feature.size) return {};
  if (const uint8_t tag = feature[0]; tag == kFirstChunk || tag == kSecondChunk || tag == tag_of(3, kChunk)) {
    WireReader in({feature.data + 1, feature.size - 1});
    const Bytes list = in.chunk();
    if (!in.more()) return {static_cast<Kind>(tag >> 3), list};
  }
  return read_unusual_feature(feature, scraps);
}

}  // namespace shardfeed
