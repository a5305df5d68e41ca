// Parsing batches of Examples into columns. Shapes, defaults and dtypes are Python's business.
#pragma once

#include "column.h"
#include "framing.h"

namespace shardfeed {

// Growing a buffer means copying it, so the first records' use is taken as a forecast for the rest.
// This is how many times larger the columns of all the frames may be than those of the first `done`.
double growth_after(const Frames& frames, size_t done);

// Immutable, so many threads can share one.
class Parser {
 public:
  // With `strict`, a key that no request names is a fault.
  Parser(std::vector<Request> requests, bool strict);

  const std::vector<Request>& requests() const { return requests_; }

  // Checks each record's CRC. Faults: "payload_crc", "malformed", "unknown_key" (name: the key),
  // "wrong_kind" (name: the key; number: the kind found) and "not_utf8" (name: the key).
  std::vector<ParsedColumn> parse(const Frames& frames) const;

 private:
  void locate(Bytes payload, Bytes next, Bytes* found, size_t stride, Scraps& scraps) const;

  std::vector<Request> requests_;
  bool strict_;
  KeyTable keys_[2];           // Of features, and of feature lists.
  std::vector<size_t> slots_;  // For each request: its key's number, with lists after features.
};

}  // namespace shardfeed
