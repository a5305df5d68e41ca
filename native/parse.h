// Parsing batches of Examples into columns. Shapes, defaults and dtypes are Python's business.
#pragma once

#include "column.h"
#include "join.h"
#include "lookahead.h"

namespace shardfeed {

// Growing a buffer means copying it, so the first records' use is taken as a forecast for the rest.
// This is how many times larger the columns of all the frames may be than those of the first `done`.
double growth_after(const Frames& frames, size_t done);

// Parses the requested keys. It is immutable, so many threads can share one.
class Parser {
 public:
  // With `strict`, a key that no request names is a fault. The requests whose numbers are in `copied` each
  // get a further column after all the others. A member of one of the `joins` leaves its column empty.
  Parser(std::vector<Request> requests, bool strict, std::vector<size_t> copied = {},
         std::vector<Join> joins = {});

  const std::vector<Join>& joins() const { return joins_; }
  bool is_joined(size_t column) const { return column < is_joined_.size() && is_joined_[column]; }

  const Request& request_of(size_t column) const {
    return requests_[column < requests_.size() ? column : copied_[column - requests_.size()]];
  }

  // Checks each record's CRC. Faults: "payload_crc", "malformed", "unknown_key" (name: the key),
  // "wrong_kind" (name: the key; number: the kind found) and "not_utf8" (name: the key).
  // Only with `count_alike` does a column have `alike_strings`.
  // A parser with joins needs `joined`, which gets one for each, and has the faults of `move_rows` too.
  std::vector<ParsedColumn> parse(const Frames& frames, bool count_alike = false,
                                  std::vector<Joined>* joined = nullptr) const;

 private:
  bool add_in_lockstep(Span<Bytes> payloads, std::vector<ParsedColumn>& columns, Workspace& workspace,
                       Lookahead ahead, size_t rows_before) const;
  void add_by_keys(Span<Bytes> payloads, std::vector<ParsedColumn>& columns, Workspace& workspace,
                   std::vector<Bytes>& found, size_t& row) const;
  void locate(Bytes payload, Bytes* found, size_t stride, Scraps& scraps) const;

  std::vector<Request> requests_;
  bool strict_;
  std::vector<size_t> copied_;
  std::vector<Join> joins_;
  std::vector<bool> is_joined_;  // For each request.
  KeyTable keys_[2];             // Of features, and of feature lists.
  // For each slot, the requests that read it. A slot is a key's number, with lists after features.
  std::vector<std::vector<size_t>> readers_;
};

}  // namespace shardfeed
