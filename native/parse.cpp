#include "parse.h"

#include <algorithm>

#include "lockstep.h"

namespace shardfeed {
namespace {

// Records are parsed a tile at a time: first find their features, then fill one column after another.
// A column's buffers and branches then stay warm, and the tile is still in the cache.
constexpr size_t kTileBytes = 256 << 10;
// A record is asked for this long before its turn, which is about the time that memory takes to answer.
constexpr size_t kRecordsAhead = 8;
// From this size on, that is not soon enough, and a record is asked for during the tile before its own.
constexpr size_t kLargeRecordBytes = 1024;

void reserve_ahead(ParsedColumn& column, double growth) {
  const bool steady = step_of(column.row_offsets) >= 0 &&
                      (!column.string_offsets.size() || step_of(column.string_offsets) >= 0);
  auto reserve = [=](Buffer& buffer, size_t spare) {
    buffer.reserve(static_cast<size_t>(buffer.size() * growth * (steady ? 1 : 1.25)) + spare);
  };
  // A tile asks for the most room that it might need, which must not make the last one copy the column.
  if (column.values.size()) reserve(column.values, column.alike_strings ? 64 * kTileRows : 1024);
  if (column.string_offsets.size() > 8) reserve(column.string_offsets, 1024);
}

void reserve_ahead(Joined& joined, double growth) {
  for (Buffer* buffer : {&joined.values, &joined.offsets, &joined.lengths})
    buffer->reserve(static_cast<size_t>(buffer->size() * growth * 1.125));
}

// Whether the column that this request fills is one that the join can read.
bool can_join(const Join& join, const JoinMember& member, const Request& request) {
  if (request.is_list || member.least > member.most || member.length > INT32_MAX) return false;
  if (!join.makes_bags) return member.length > 0 && !request.buckets;
  const bool gives_integers = request.kind == kInt64 || (request.kind == kBytes && request.buckets);
  return gives_integers && member.least == 0 && member.most < INT64_MAX;
}

}  // namespace

double growth_after(const Frames& frames, size_t done) {
  size_t bytes = 0, total = 0;
  for (size_t i = 0; i < done; ++i) bytes += frames[i].size;
  for (size_t i = 0; i < frames.size(); ++i) total += frames[i].size;
  // Judged by bytes too, so that one huge first record does not forecast a terabyte.
  return std::min(static_cast<double>(frames.size()) / done, 2.0 * total / (bytes + 1));
}

Parser::Parser(std::vector<Request> requests, bool strict, std::vector<size_t> copied,
               std::vector<Join> joins)
    : requests_(std::move(requests)),
      strict_(strict),
      copied_(std::move(copied)),
      joins_(std::move(joins)),
      is_joined_(requests_.size()) {
  for (const Join& join : joins_) {
    for (const JoinMember& member : join.members) {
      expect(member.request < requests_.size() && !is_joined_[member.request], "no such request");
      expect(can_join(join, member, requests_[member.request]), "a request does not fit its join");
      is_joined_[member.request] = true;
    }
  }
  for (size_t number : copied_) expect(number < requests_.size() && !is_joined_[number], "no such request");
  for (const Request& request : requests_) {
    expect(request.kind >= kBytes && request.kind <= kInt64, "unknown kind");
    keys_[request.is_list].add(request.key);
  }
  readers_.resize(keys_[0].keys().size() + keys_[1].keys().size());
  for (size_t i = 0; i < requests_.size(); ++i) {
    const bool is_list = requests_[i].is_list;
    readers_[(is_list ? keys_[0].keys().size() : 0) + keys_[is_list].add(requests_[i].key)].push_back(i);
  }
}

// A key that occurs twice overwrites its slot, so the last one wins.
void Parser::locate(Bytes payload, Bytes* found, size_t stride, Scraps& scraps) const {
  for_each_map(payload, [&](bool is_list, Bytes map) INLINED {
    if (is_list && !strict_ && keys_[1].keys().empty()) return for_each_chunk(map, [](Bytes) {});
    const KeyTable::Finder keys = keys_[is_list].finder();
    Bytes* const slots = found + (is_list ? keys_[0].keys().size() * stride : 0);
    for_each_pair(map, scraps, [&](Entry entry) INLINED {
      if (const int number = keys.find(entry.key); number != KeyTable::kMissing) {
        slots[number * stride] = entry.value;
      } else if (strict_) {
        throw Fault{"unknown_key", 0, 0, string_of(entry.key)};
      }
    });
  });
}

// Returns false, with the columns as they were, unless all goes well. The other way then finds any fault.
bool Parser::add_in_lockstep(Span<Bytes> payloads, std::vector<ParsedColumn>& columns, Workspace& workspace,
                             Lookahead ahead, size_t rows_before) const {
  std::vector<bool> seen(readers_.size());
  Bytes key, values[kTileRows];
  auto add = [&](size_t slot) {
    for (size_t row = 0, i = 0; i < readers_[slot].size(); ++i) {
      const size_t reader = readers_[slot][i];
      add_records(requests_[reader], {values, payloads.size}, columns[reader], workspace, row);
    }
    seen[slot] = true;
  };
  auto add_all = [&] {
    Lockstep records;
    if (!records.begin(payloads)) return false;
    while (records.more()) {
      if (!records.next(key, values)) return false;
      ahead.advance(payloads.size * (values[0].end() - key.data + 4));
      const int slot = keys_[0].find(key);
      if (slot == KeyTable::kMissing ? strict_ : seen[slot]) return false;
      if (slot != KeyTable::kMissing) add(slot);
    }
    if (!records.all_ended()) return false;
    std::fill_n(values, payloads.size, Bytes{});
    for (size_t slot = 0; slot < seen.size(); ++slot) {
      if (!seen[slot]) add(slot);
    }
    return true;
  };
  try {
    if (add_all()) return true;
  } catch (const Fault&) {
  }
  for (size_t i = 0; i < columns.size(); ++i)
    keep_rows(requests_[i], columns[i], is_joined_[i] ? 0 : rows_before);
  return false;
}

// `found` is empty before and after, and `row` is as for `add_records`.
void Parser::add_by_keys(Span<Bytes> payloads, std::vector<ParsedColumn>& columns, Workspace& workspace,
                         std::vector<Bytes>& found, size_t& row) const {
  // An odd stride keeps one record's slots out of each other's cache sets.
  const size_t stride = payloads.size | 1, first = row;
  found.resize(std::max(found.size(), (readers_.size() + 1) * stride));
  for (size_t i = 0; i < payloads.size; ++i, ++row) locate(payloads[i], &found[i], stride, workspace.scraps);
  for (size_t slot = 0; slot < readers_.size(); ++slot) {
    Bytes* const values = &found[slot * stride];
    for (size_t reader : readers_[slot]) {
      add_records(requests_[reader], {values, payloads.size}, columns[reader], workspace, row = first);
    }
    std::fill_n(values, payloads.size, Bytes{});
  }
}

std::vector<ParsedColumn> Parser::parse(const Frames& frames, bool count_alike,
                                        std::vector<Joined>* joined) const {
  expect(joined || joins_.empty(), "the joins need a place");
  if (joined) *joined = std::vector<Joined>(joins_.size());
  const size_t records = frames.size();
  std::vector<ParsedColumn> columns;
  columns.reserve(requests_.size() + copied_.size());
  for (size_t i = 0; i < requests_.size(); ++i)
    columns.push_back(empty_column(requests_[i], is_joined_[i] ? kTileRows : records));
  std::vector<ParsedColumn> copies(copied_.size());
  const size_t most_rows = std::clamp<size_t>(kTileBytes / (readers_.size() + 1), 1, kTileRows);
  bool alike = !columns.empty() && keys_[1].keys().empty(), large = false;
  Bytes payloads[kTileRows];
  std::vector<Bytes> found;
  Workspace workspace;
  size_t row = 0;
  try {
    for (size_t first = 0, count = 0; first < records; first += count) {
      if (!large) frames.prefetch_ends(first + kRecordsAhead, count);
      size_t bytes = 0;
      for (count = 0; first + count < records && count < most_rows && bytes < kTileBytes; ++count) {
        if (!alike || !large) frames.prefetch(first + count + kRecordsAhead);
        payloads[count] = frames.checked(row = first + count);
        bytes += payloads[count].size;
      }
      workspace.scraps.clear();
      large = bytes >= kLargeRecordBytes * count && count > kRecordsAhead;
      const Lookahead ahead(frames, first + count, large ? count : 0);
      // Records that were not alike once are likely to cost both ways again.
      alike = alike && add_in_lockstep({payloads, count}, columns, workspace, ahead, first);
      if (!alike) add_by_keys({payloads, count}, columns, workspace, found, row = first);
      // Those columns never hold more than a tile, so they stay in the cache.
      for (size_t i = 0; i < joins_.size(); ++i)
        move_rows(joins_[i], requests_, columns, count, (*joined)[i]);
      if (first == 0 && count < records) {
        const double growth = growth_after(frames, count);
        for (ParsedColumn& column : columns) reserve_ahead(column, growth);
        for (size_t i = 0; i < joins_.size(); ++i) reserve_ahead((*joined)[i], growth);
      }
      for (size_t i = 0; i < copies.size(); ++i) copy_new_values(columns[copied_[i]], copies[i]);
    }
  } catch (Fault& fault) {
    fault.row = row;
    throw;
  }
  for (size_t i = 0; i < copies.size(); ++i) {
    copy_the_rest(columns[copied_[i]], copies[i]);
    columns.push_back(std::move(copies[i]));
  }
  if (!count_alike) std::for_each(columns.begin(), columns.end(), list_string_offsets);
  return columns;
}

}  // namespace shardfeed
