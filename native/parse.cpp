#include "parse.h"

#include <algorithm>

namespace shardfeed {
namespace {

// Records are parsed a tile at a time: first find their features, then fill one column after another.
// A column's buffers and branches then stay warm, and the tile is still in the cache.
constexpr size_t kTileBytes = 256 << 10;
// A record is asked for this long before its turn, which is about the time that memory takes to answer.
constexpr size_t kRecordsAhead = 8;

void reserve_ahead(ParsedColumn& column, double growth) {
  const bool steady = step_of(column.row_offsets) >= 0 &&
                      (!column.string_offsets.size() || step_of(column.string_offsets) >= 0);
  for (Buffer* buffer : {&column.values, &column.string_offsets}) {
    const double forecast = buffer->size() * growth * (steady ? 1 : 1.25);
    if (buffer->size()) buffer->reserve(static_cast<size_t>(forecast) + 1024);
  }
}

}  // namespace

double growth_after(const Frames& frames, size_t done) {
  size_t bytes = 0, total = 0;
  for (size_t i = 0; i < done; ++i) bytes += frames[i].size;
  for (size_t i = 0; i < frames.size(); ++i) total += frames[i].size;
  // Judged by bytes too, so that one huge first record does not forecast a terabyte.
  return std::min(static_cast<double>(frames.size()) / done, 2.0 * total / (bytes + 1));
}

Parser::Parser(std::vector<Request> requests, bool strict) : requests_(std::move(requests)), strict_(strict) {
  for (const Request& request : requests_) {
    expect(request.kind >= kBytes && request.kind <= kInt64, "unknown kind");
    slots_.push_back(keys_[request.is_list].add(request.key));
  }
  for (size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i].is_list) slots_[i] += keys_[0].keys().size();
  }
}

// A key that occurs twice overwrites its slot, so the last one wins.
void Parser::locate(Bytes payload, Bytes next, Bytes* found, size_t stride, Scraps& scraps) const {
  const uintptr_t to_next =
      reinterpret_cast<uintptr_t>(next.data) - reinterpret_cast<uintptr_t>(payload.data);
  for_each_map(payload, [&](bool is_list, Bytes map) INLINED {
    if (is_list && !strict_ && keys_[1].keys().empty()) return for_each_chunk(map, [](Bytes) {});
    const KeyTable::Finder keys = keys_[is_list].finder();
    Bytes* const slots = found + (is_list ? keys_[0].keys().size() * stride : 0);
    for_each_pair(map, scraps, [&](Entry entry) INLINED {
      // The same part of the next record, so that a wide one arrives while this one is walked.
      __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(entry.key.data) + to_next), 0,
                         2);
      if (const int number = keys.find(entry.key); number != KeyTable::kMissing) {
        slots[number * stride] = entry.value;
      } else if (strict_) {
        throw Fault{"unknown_key", 0, 0, string_of(entry.key)};
      }
    });
  });
}

std::vector<ParsedColumn> Parser::parse(const Frames& frames) const {
  const size_t slots = keys_[0].keys().size() + keys_[1].keys().size(), records = frames.size();
  std::vector<ParsedColumn> columns;
  columns.reserve(requests_.size());
  for (const Request& request : requests_) columns.push_back(empty_column(request, records));
  // An odd stride keeps one record's slots out of each other's cache sets.
  const size_t tile = std::clamp<size_t>(kTileBytes / (slots + 1), 1, kTileRows), stride = tile | 1;
  std::vector<Bytes> found(slots * stride + tile);
  Workspace workspace;
  size_t row = 0;
  try {
    for (size_t first = 0, end = 0; first < records; first = end) {
      size_t bytes = 0;
      workspace.scraps.clear();
      for (; end < records && end - first < tile && bytes < kTileBytes; ++end) {
        frames.prefetch(end + kRecordsAhead);
        const Bytes payload = frames.checked(row = end);
        locate(payload, frames[std::min(end + 1, records - 1)], &found[end - first], stride,
               workspace.scraps);
        bytes += payload.size;
      }
      for (size_t i = 0; i < columns.size(); ++i) {
        add_records(requests_[i], {&found[slots_[i] * stride], end - first}, columns[i], workspace,
                    row = first);
      }
      for (size_t slot = 0; slot < slots; ++slot) std::fill_n(&found[slot * stride], end - first, Bytes{});
      if (first == 0 && end < records) {
        const double growth = growth_after(frames, end);
        for (ParsedColumn& column : columns) reserve_ahead(column, growth);
      }
    }
  } catch (Fault& fault) {
    fault.row = row;
    throw;
  }
  return columns;
}

}  // namespace shardfeed
