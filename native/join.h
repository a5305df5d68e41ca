// Making one array out of many features: a matrix of their numbers, or a bag of their ids for each row.
#pragma once

#include <vector>

#include "column.h"

namespace shardfeed {

struct Joined {
  Buffer values;   // A matrix's float32 rows, or the bags' int64 ids.
  Buffer offsets;  // For bags: int64, where each row starts among the ids, and where the last ends.
  Buffer lengths;  // For bags: int32, how many ids each row has of each feature.

  Joined() { offsets.push<int64_t>(0); }
};

// One feature's part in the bags. Its offsets must never fall, and must lie within its ids.
struct IdLists {
  Ints ids;
  const int64_t* offsets;  // One more than there are rows.
  int64_t size;            // Its ids are from 0 to below this, and the next feature's are shifted by it.
};

// Fault: "id_outside" (number: the feature).
void add_bags(Span<IdLists> features, size_t rows, Joined& bags);

// A parsed column that goes into a join, and what its rows must be like.
struct JoinMember {
  size_t request;
  int64_t length;       // The values in every row. Bags also take -1, for any number.
  int64_t least, most;  // Of integers. In bags, `least` is 0.
};

// A matrix takes lists of floats, lists of integers, and strings of raw float64. Bags take integers.
struct Join {
  bool makes_bags;
  std::vector<JoinMember> members;
};

// Moves all that the members' columns hold, which is so many rows, to the end of `joined`.
// Faults: "id_outside", and "not_joinable" for any other row that is not as its member says.
void move_rows(const Join& join, const std::vector<Request>& requests, std::vector<ParsedColumn>& columns,
               size_t rows, Joined& joined);

}  // namespace shardfeed
