// Feeds arbitrary bytes to everything in the core that reads bytes from files. `make fuzz` drives it with
// libFuzzer; core_test.cpp drives it with seeded mutations, so that CI needs no fuzzer.
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "encode.h"
#include "gather.h"
#include "survey.h"
#include "tensor.h"

namespace shardfeed {

void fuzz_message(Bytes payload);
void fuzz_pieces(const Frames& frames);

namespace {

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "broken: %s\n", what);
  std::abort();
}

Ints ints_of(const Buffer& buffer) {
  return {reinterpret_cast<const int64_t*>(buffer.data()), buffer.size() / 8};
}
Ints ints_of(const std::vector<int64_t>& values) { return {values.data(), values.size()}; }

// A fuzzer cannot guess CRCs, so its bytes are framed for it, three times over to fill more than one row.
Frames framed(Bytes payload) {
  Buffer bytes, places;
  bytes.reserve(3 * (payload.size + kFramingBytes));
  for (int copy = 0; copy < 3; ++copy) {
    uint8_t* frame = bytes.room(payload.size + kFramingBytes);
    if (payload.size) std::memcpy(frame + kHeaderBytes, payload.data, payload.size);
    seal_frame(frame, payload.size);
    places.push(Frames::Place{bytes.size(), payload.size});
    bytes.advance(payload.size + kFramingBytes);
  }
  return Frames(std::move(bytes), std::move(places));
}

bool same(const Buffer& one, const Buffer& other) {
  return one.size() == other.size() && (!one.size() || !std::memcmp(one.data(), other.data(), one.size()));
}

// What parses must encode, and parse again to the same values.
void check_round_trip(const Request& request, const ParsedColumn& column) {
  const Ints rows = ints_of(column.row_offsets);
  const SourceColumn source = {
      request.key, request.kind, column.values.bytes(), {ints_of(column.string_offsets)}, {rows}, {}};
  const auto again = Parser({{request.key, request.kind}}, true).parse(encode({source}, rows.size - 1));
  require(same(again[0].values, column.values) && same(again[0].row_offsets, column.row_offsets) &&
              same(again[0].string_offsets, column.string_offsets),
          "round trip");
}

// Strings that are put into emptied records read the same. As a feature list, they make valid records.
template <class Column>
void check_with_features(Request request, const Frames& frames, const Column& expected) {
  const Frames emptied = keep_keys(frames, {}), changes = keep_keys(frames, {request.key});
  const auto plain = Parser({request}, false).parse(with_features(emptied, changes, {}));
  require(same(plain[0].values, expected.values), "with_features");
  Survey survey;
  survey.add(with_features(emptied, changes, {request.key})[0]);
  require(!survey.strangers, "a feature list");
}

// A join of one feature holds what its column does, or is refused.
void check_joins(const Request& request, const Frames& frames, const ParsedColumn& column) {
  const bool gives_ids = request.kind == kInt64 || request.buckets;
  const int64_t length =
      request.kind == kBytes ? column.values.size() / 8 / frames.size() : ints_of(column.row_offsets)[1];
  if (request.is_list || (!gives_ids && !length)) return;
  const Join join = gives_ids ? Join{true, {{0, -1, 0, INT64_MAX - 1}}} : Join{false, {{0, length, 0, 0}}};
  std::vector<Joined> joined;
  Parser({request}, false, {}, {join}).parse(frames, true, &joined);
  if (gives_ids) require(same(joined[0].offsets, column.row_offsets), "the offsets of bags");
  if (gives_ids || request.kind == kFloat) require(same(joined[0].values, column.values), "a join's values");
}

void fuzz_example(Bytes payload) {
  const Frames frames = framed(payload);
  Survey survey;
  survey.add(frames[2]);
  std::vector<Request> requests = {{"a", kInt64}, {"absent", kFloat, true}};
  for (bool is_list : {false, true}) {
    for (size_t i = 0; i < survey.facts[is_list].size() && i < 8; ++i) {
      const auto& kinds = survey.facts[is_list][i].kinds;
      const Kind kind = kinds[kInt64] ? kInt64 : kinds[kFloat] ? kFloat : kBytes;
      requests.push_back({survey.keys[is_list].keys()[i], kind, is_list});
      if (kind == kBytes) requests.push_back({requests.back().key, kind, is_list, i % 2 == 0, i % 2 * 1000});
    }
  }
  for (const Request& request : requests) {
    try {
      const auto columns = Parser({request}, payload.size % 7 == 0).parse(frames);
      if (!request.buckets) check_round_trip(request, columns[0]);
      const auto kept = Parser({request}, false).parse(keep_keys(frames, {request.key}));
      require(same(kept[0].values, columns[0].values), "keep_keys");
      if (request.kind == kBytes && !request.is_list) check_with_features(request, frames, columns[0]);
      check_joins(request, frames, columns[0]);
    } catch (const Fault& fault) {
      require(fault.row >= 0 && fault.row < 3, "a fault's row");
    }
  }
}

// A later tile goes on from what the first one found. It must give what it gives alone, and so must a copy.
void check_later_tile(const Request& request, const Frames& first, const Frames& second) {
  auto values = [&](const Frames& frames) {
    try {
      const auto columns = Parser({request}, false, {0}).parse(frames);
      require(same(columns[0].values, columns[1].values) &&
                  same(columns[0].row_offsets, columns[1].row_offsets) &&
                  same(columns[0].string_offsets, columns[1].string_offsets),
              "a copied column");
      return std::optional(string_of(columns[0].values.bytes()));
    } catch (const Fault&) {
      return std::optional<std::string>();
    }
  };
  if (values(first).value_or("").empty()) return;
  const std::vector<int64_t> rows(kTileRows, 0);
  const Frames tile = first.take(ints_of(rows)), both = Frames::join({&tile, &second});
  const auto head = values(tile), tail = values(second);
  require(values(both) == (tail ? std::optional(*head + *tail) : std::nullopt), "a later tile");
}

// Beside a neighbour with one bit changed, a record must give what it gives when no other is like it.
void fuzz_neighbours(Bytes payload) {
  if (!payload.size) return;
  std::string changed = string_of(payload);
  changed[crc32c(0, payload.data, payload.size) % payload.size] ^= 1 << payload.size % 8;
  const Frames first = framed(payload), second = framed(bytes_of(changed));
  const Frames both = Frames::join({&first, &second});
  for (const Request& request : {Request{"a", kInt64}, {"s", kBytes}, {"a longer name", kFloat}}) {
    auto outcome = [&](std::vector<Request> requests) {
      try {
        const auto columns = Parser(std::move(requests), false).parse(both);
        const ParsedColumn& one = columns[0];
        return string_of(one.values.bytes()) + string_of(one.string_offsets.bytes()) +
               string_of(one.row_offsets.bytes()) + string_of(one.absent_rows.bytes());
      } catch (const Fault&) {
        return std::string("fault");
      }
    };
    // Asking for a feature list rules out the lockstep, though it makes the lists' entries matter.
    const std::string by_keys = outcome({request, {"no such list", kFloat, true}});
    require(by_keys == "fault" || outcome({request}) == by_keys, "lockstep");
  }
  check_later_tile({"s", kBytes, false, payload.size % 2 == 0}, first, second);
}

void fuzz_tensor(Bytes bytes) {
  constexpr std::pair<uint64_t, size_t> kTypes[] = {{1, 4}, {2, 8},  {4, 1},   {7, 1}, {8, 8},
                                                    {9, 8}, {10, 1}, {18, 16}, {19, 2}};
  const std::vector<int64_t> offsets = {0, static_cast<int64_t>(bytes.size)};
  for (auto [dtype, item_bytes] : kTypes) {
    try {
      parse_tensors(bytes, ints_of(offsets), dtype, item_bytes, 1 << 16);
    } catch (const Fault&) {
    }
  }
}

// The bytes as a file, and the last of them as an index that may not fit it.
void fuzz_file(Bytes bytes) {
  const Scan scan = scan_frames(bytes);
  require(scan.end <= bytes.size, "a scan's end");
  require(!scan.starts.size() || find_header(bytes) == 0, "find_header");
  Survey().add_frames(bytes, ints_of(scan.starts));
  if (bytes.size < 4) return;
  const uint8_t* last = bytes.end() - 4;
  const auto size = static_cast<int64_t>(bytes.size);
  const int64_t count = 2 + last[0] % 6, frame_bytes = last[1] % 2 ? size / count : 0;
  const std::vector<int64_t> records = {0, 1 + last[1] % (count - 1), count},
                             offsets = {0, last[2] % size, size};
  const std::vector<int64_t> witnessed = {last[2] % count, count - 1 + last[3] % 2};
  const uint32_t crcs[] = {load<uint32_t>(bytes.data), load<uint32_t>(last)};
  const ShardMap shard(ints_of(records), ints_of(offsets), frame_bytes, "", 0, -1, 1 + last[2],
                       Witnesses(ints_of(witnessed), {crcs, 2}));
  std::vector<int64_t> first_ids = {0}, ids;
  for (int64_t id = 0; id < count; ++id) ids.insert(ids.end(), (last[3] >> id & 1) * (1 + id % 2), id);
  std::vector<int64_t> sizes(ids.size());
  frame_sizes({&shard}, ints_of(first_ids), ints_of(ids), sizes.data());
  for (int64_t one : sizes) require(one >= 0 && one <= shard.most_frame_size(), "a frame's size");
  Gather gather({&shard}, ints_of(first_ids), ints_of(ids), last[0] / 8, 64);
  std::vector<Bytes> supplied;
  for (const auto& read : gather.reads()) {
    require(read.offset >= 0 && read.offset + read.length <= size, "a read's range");
    supplied.push_back({bytes.data + read.offset, static_cast<size_t>(read.length)});
  }
  try {
    const Frames frames = gather.run(supplied);
    require(frames.size() == ids.size(), "a frame for each id");
    frames.packed();
    Parser({{"a", kInt64}}, false).parse(frames);
  } catch (const Fault&) {
  }
}

}  // namespace
}  // namespace shardfeed

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace shardfeed;
  fuzz_example({data, size});
  fuzz_neighbours({data, size});
  fuzz_message({data, size});
  fuzz_tensor({data, size});
  fuzz_file({data, size});
  const Frames frames = framed({data, size});
  fuzz_file(frames.packed().first);
  fuzz_pieces(frames.slice(0, 1));
  return 0;
}
