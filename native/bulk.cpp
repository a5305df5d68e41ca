#include "bulk.h"

#include <algorithm>

#include "encode.h"

namespace shardfeed {
namespace {

constexpr size_t kMargin = 4096;  // The most that a frame may overhang its array, and still be read in place.

// The array in a record, whose other entries go to `others`.
Bytes split_record(Bytes payload, Bytes key, Kind kind, Entries& others) {
  Scraps scraps;
  Bytes array;
  size_t found = 0;
  others.clear();
  for_each_entry(payload, [&](bool is_list, Bytes bytes) {
    const Entry entry = read_entry(bytes, scraps);
    if (is_list || !std::equal(key.begin(), key.end(), entry.key.begin(), entry.key.end())) {
      return others.add(is_list, bytes);
    }
    const Feature feature = read_feature(entry.value, scraps);
    WireReader list(feature.list);
    if (feature.kind != kind || list.varint() != kFirstChunk) throw Fault{"unusual"};
    array = list.chunk();
    found += list.more() ? 2 : 1;
  });
  if (found != 1 || !scraps.empty()) throw Fault{"unusual"};
  return array;
}

}  // namespace

BulkRows read_bulk(Gather& gather, Ints rows, const std::string& key, Kind kind, size_t array_bytes) {
  expect(array_bytes <= kMostPayloadBytes && rows.size == gather.size(), "bad rows");
  std::vector<int64_t> id_of_row(rows.size, -1);
  for (size_t id = 0; id < rows.size; ++id) {
    expect(static_cast<size_t>(rows[id]) < rows.size && id_of_row[rows[id]] < 0,
           "rows are not a permutation");
    id_of_row[rows[id]] = id;
  }
  BulkRows bulk;
  uint8_t* const arrays = bulk.buffer.room(rows.size * array_bytes + 2 * kMargin) + kMargin;
  bulk.arrays = {arrays, rows.size * array_bytes};
  FrameWriter rest(rows.size, 0);
  Entries others;
  Buffer scratch;
  uint8_t saved[kMargin];
  size_t head = 0;  // Where the last record's array started in its frame, as the guess for the next.

  gather.run_singly([&](size_t id, size_t frame_bytes, const Gather::ReadInto& read_into) {
    uint8_t* const place = arrays + rows[id] * array_bytes;
    const size_t overhang = frame_bytes - array_bytes;
    const bool in_place = frame_bytes >= array_bytes && overhang <= kMargin;
    const size_t before = in_place ? std::min(head, overhang) : 0, after = in_place ? overhang - before : 0;
    std::memcpy(saved, place - before, before);
    std::memcpy(saved + before, place + array_bytes, after);

    uint8_t* const frame = in_place ? place - before : scratch.room(frame_bytes);
    const Bytes payload = read_into(frame);
    if (!payload_is_intact(payload)) throw Fault{"payload_crc"};
    const Bytes array = split_record(payload, bytes_of(key), kind, others);
    if (array.size != array_bytes) throw Fault{"unusual"};
    rest.add(others);
    head = array.data - frame;
    if (array.data != place) std::memmove(place, array.data, array_bytes);

    std::memcpy(place - before, saved, before);
    std::memcpy(place + array_bytes, saved + before, after);
  });
  bulk.rest = rest.finish().take({id_of_row.data(), id_of_row.size()});
  return bulk;
}

}  // namespace shardfeed
