// Finding out which features some records hold.
#pragma once

#include <array>

#include "parse.h"

namespace shardfeed {

constexpr size_t kMostFeatures = 100000;

// The smallest and largest of some sizes; `least > most` if there were none.
struct Extent {
  int64_t least = INT64_MAX, most = -1;

  void add(int64_t size) {
    least = size < least ? size : least;
    most = size > most ? size : most;
  }
};

struct KeyFacts {
  int64_t records = 0;             // That have the key.
  std::array<int64_t, 4> kinds{};  // How many rows had each kind. A feature list has a row for each step.
  Extent row_lengths;              // Of the rows that had a kind.
  Extent string_sizes;
};

class Survey {
 public:
  // Takes in the intact frames at `starts`. Throws "too_many_features".
  void add_frames(Bytes bytes, Ints starts);
  // The payload must be followed by Buffer::kSlack readable bytes.
  void add(Bytes payload);

  int64_t records = 0;
  int64_t strangers = 0;  // Records that do not parse, or that hold unknown fields and no feature.
  KeyTable keys[2];       // Of features, and of feature lists.
  std::vector<KeyFacts> facts[2];

 private:
  struct Sighting {
    bool is_list;
    Bytes key;
    KeyFacts facts;
  };
  std::vector<Sighting> sightings_;
  std::vector<int64_t> last_record_[2];
};

}  // namespace shardfeed
