#include "tally.h"

#include <algorithm>
#include <atomic>

#include "crc32c.h"

namespace shardfeed {
namespace {

constexpr size_t kMostSpans = 1 << 20;
std::atomic<size_t> all_spans{0};

}  // namespace

Tally::~Tally() { all_spans -= seen_.size(); }

void Tally::add(int64_t offset, Bytes bytes) {
  const int64_t end = offset + static_cast<int64_t>(bytes.size);
  expect(offset >= 0 && end <= file_bytes_, "a read overruns the tallied file");
  const std::lock_guard held(lock_);
  auto span = seen_.upper_bound(offset);
  if (span != seen_.begin() && std::prev(span)->second >= offset) --span;
  const bool touches = span != seen_.end() && span->first <= end;
  if (touches ? span->first <= offset && span->second >= end : all_spans >= kMostSpans) return;

  int64_t start = offset, reached = offset;
  auto take_up_to = [&](int64_t stop) {
    if (stop <= reached) return;
    difference_ ^=
        crc32c_before(crc32c(0, bytes.data + (reached - offset), stop - reached), file_bytes_ - stop);
    unseen_ -= stop - reached;
  };
  for (; span != seen_.end() && span->first <= end; span = seen_.erase(span), --all_spans) {
    take_up_to(span->first);
    start = std::min(start, span->first), reached = span->second;
  }
  take_up_to(end);
  seen_.emplace_hint(span, start, std::max(reached, end));
  ++all_spans;
}

bool Tally::differs() const {
  const std::lock_guard held(lock_);
  return unseen_ == 0 && difference_ != 0;
}

}  // namespace shardfeed
