// Filling one column from the Features that a tile of records has under one key.
//
// Lists are mostly short and of varying length, so a loop over each would end in a wrong guess by the
// processor. Instead a tile's lists are copied end to end, and decoded as one.
#pragma once

#include "example.h"
#include "varints.h"

namespace shardfeed {

constexpr size_t kTileRows = 64;

struct Request {
  std::string key;
  Kind kind;
  bool is_list = false;  // A feature list, whose every step becomes a row.
  bool utf8 = false;
  uint64_t buckets = 0;          // If not 0, strings or integers become int64 bucket ids.
  bool as_tensorflow = false;    // Which hash picks those.
  bool absent_is_empty = false;  // Saves listing the absent rows.
  bool only_strings = false;     // With `buckets`, integers are of the wrong kind all the same.
};

// Offsets are int64, and start with a 0.
struct ParsedColumn {
  Buffer values;
  Buffer string_offsets;  // Into `values`, for strings.
  Buffer row_offsets;     // Counted in values. Absent rows are empty.
  Buffer step_offsets;    // Counted in rows, one for each record, for a feature list.
  Buffer absent_rows;     // Where the key is missing or has no kind.
  // While all strings have one size, they may be counted here instead of in `string_offsets`.
  size_t alike_strings = 0, alike_size = 0;
  uint64_t ceiling = 0;  // Seen as unsigned, no value of an int64 list is above it.
};

// Memory that one parse uses again for each tile and column.
struct Workspace {
  Scraps scraps;
  Buffer joined;
  VarintDecoder varints;
  std::vector<Bytes> steps;
};

ParsedColumn empty_column(const Request& request, size_t records);

// Adds up to kTileRows records' Features or FeatureLists. `row` counts the first, and after a fault, the one
// at fault.
void add_records(const Request& request, Span<Bytes> found, ParsedColumn& column, Workspace& workspace,
                 size_t& row);

// Moves the `alike_strings` into `string_offsets`.
void list_string_offsets(ParsedColumn& column);

// Drops all but the first rows, and whatever a fault left behind. Not for a feature list.
void keep_rows(const Request& request, ParsedColumn& column, size_t rows);

// A column is copied a tile at a time, while its new values are still in the cache. `copy` starts without any
// offsets, and is whole only after `copy_the_rest`.
void copy_new_values(const ParsedColumn& column, ParsedColumn& copy);
void copy_the_rest(const ParsedColumn& column, ParsedColumn& copy);

// The one distance between all neighbouring offsets, or -1 if there is none.
int64_t step_of(const Buffer& offsets);

}  // namespace shardfeed
