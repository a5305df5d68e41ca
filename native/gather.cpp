#include "gather.h"

#include <algorithm>

#include "direct.h"

namespace shardfeed {

namespace {

double wanted_share(const Gather::Read& read) {
  return std::min(1.0,
                  static_cast<double>(read.end_row - read.first_row) / (read.end_record - read.first_record));
}

// Such a read is kept whole. From any other, the wanted frames are copied out, to save memory.
bool is_mostly_wanted(const Gather::Read& read) { return wanted_share(read) >= 0.85; }

}  // namespace

Rising::Rising(Ints values) {
  expect_offsets(values, INT64_MAX / 2);
  if (values[values.size - 1] <= UINT32_MAX) {
    narrow_.assign(values.begin(), values.end());
  } else {
    wide_.assign(values.begin(), values.end());
  }
}

size_t Rising::last_at_most(int64_t value, size_t guess) const {
  if (value >= (*this)[guess]) {
    if (value < (*this)[guess + 1]) return guess;
    if (value < (*this)[guess + 2]) return guess + 1;
  }
  auto find = [value](const auto& all) {
    return std::upper_bound(all.begin(), all.end(), value) - all.begin();
  };
  return (wide_.empty() ? find(narrow_) : find(wide_)) - 1;
}

Witnesses::Witnesses(Ints records, Span<uint32_t> crcs) : crcs_(crcs.begin(), crcs.end()) {
  expect(records.size == crcs.size, "each witness needs its CRC");
  if (!records.size) return;
  records_ = Rising(records);
  density_ = records.size / (records[records.size - 1] + 1.0);
}

size_t Witnesses::first_from(int64_t wanted) const {
  auto place = static_cast<size_t>(std::min<double>(wanted * density_, crcs_.size()));
  while (place > 0 && record(place - 1) >= wanted) --place;
  while (record(place) < wanted) ++place;
  return place;
}

ShardMap::ShardMap(Ints mark_records, Ints mark_offsets, int64_t frame_size, std::string file_path,
                   int64_t file_size, int64_t modified, int64_t mark_spacing, Witnesses shard_witnesses)
    : LocalFile{std::move(file_path), file_size, modified},
      records(mark_records),
      offsets(mark_offsets),
      frame_bytes(frame_size),
      spacing(mark_spacing),
      witnesses(std::move(shard_witnesses)) {
  expect(spacing > 0, "the spacing must be positive");
  expect(records.size() == offsets.size() && records[0] == 0, "marks must pair up and start at record 0");
  const int64_t end = offsets[offsets.size() - 1];
  expect(frame_bytes == 0 || (frame_bytes > 0 && count() <= end / frame_bytes), "frames overrun the shard");
  expect(path.empty() || end <= file_bytes, "marks overrun the file");
}

int64_t ShardMap::frame_size(size_t mark, bool last) const {
  if (frame_bytes) return frame_bytes;
  const int64_t frames = std::max<int64_t>(records[mark + 1] - records[mark], 1);
  const int64_t bytes = offsets[mark + 1] - offsets[mark];
  if (!ends_large(mark)) return (bytes + frames - 1) / frames;
  const int64_t small = std::max<int64_t>(spacing / frames, 1);
  return last ? std::max(bytes - small * (frames - 1), small) : small;
}

int64_t ShardMap::most_frame_size() const {
  int64_t most = 0;
  for (size_t mark = 0; mark + 1 < records.size(); ++mark) most = std::max(most, frame_size(mark, true));
  return most;
}

void frame_sizes(const std::vector<const ShardMap*>& shards, Ints first_ids, Ints ids, int64_t* sizes) {
  expect(first_ids.size == shards.size(), "each shard needs its first id");
  for (size_t i = 0; i < shards.size(); ++i)
    expect(shards[i] && first_ids[i] >= (i ? first_ids[i - 1] : 0), "bad shard");
  const ShardMap* shard = nullptr;
  size_t mark = 0;
  int64_t first_id = 0, from = 0, to = 0, small = 0, last = 0;  // Records from..to lie between two marks.
  for (size_t row = 0; row < ids.size; ++row) {
    if (!shard || ids[row] < first_id || ids[row] - first_id >= shard->count()) {
      const size_t after = std::upper_bound(first_ids.begin(), first_ids.end(), ids[row]) - first_ids.begin();
      expect(after > 0 && ids[row] - first_ids[after - 1] < shards[after - 1]->count(),
             "ids miss the shards");
      shard = shards[after - 1], first_id = first_ids[after - 1], from = to = 0, mark = 0;
    }
    const int64_t record = ids[row] - first_id;
    if (record < from || record >= to) {
      mark = shard->records.last_at_most(record, mark);
      from = shard->records[mark], to = shard->records[mark + 1];
      small = shard->frame_size(mark, false), last = shard->frame_size(mark, true);
    }
    sizes[row] = record + 1 == to ? last : small;
  }
}

Gather::Gather(std::vector<const ShardMap*> shards, Ints first_ids, Ints ids, int64_t gap_bytes,
               int64_t most_bytes)
    : shards_(std::move(shards)), first_ids_(first_ids), ids_(ids) {
  expect(first_ids.size == shards_.size(), "each shard needs its first id");
  size_t row = 0;
  for (size_t number = 0; number < shards_.size(); ++number) {
    expect(shards_[number] != nullptr && first_ids[number] >= 0, "bad shard");
    const ShardMap& shard = *shards_[number];
    const int64_t first_id = first_ids[number], count = shard.count();
    Read read = {number, 0, 0, row, row, 0, 0, 0};
    size_t mark = 0;
    for (; row < ids.size; ++row) {
      expect(ids[row] >= first_id && (row == 0 || ids[row] >= ids[row - 1]), "ids fall or miss the shards");
      const int64_t record = ids[row] - first_id;
      if (record < read.end_record) continue;
      if (record >= count) break;
      int64_t first_record = record, end_record = record + 1;
      int64_t offset = record * shard.frame_bytes, end = offset + shard.frame_bytes;
      if (!shard.frame_bytes) {
        mark = shard.records.last_at_most(record, mark);
        first_record = shard.records[mark], end_record = shard.records[mark + 1];
        offset = shard.offsets[mark], end = shard.offsets[mark + 1];
        if (record + 1 < end_record && shard.ends_large(mark)) --end_record, end = offset + shard.spacing;
      }
      if (!read.end_record || offset - (read.offset + read.length) > gap_bytes || read.length >= most_bytes) {
        read.end_row = row;
        if (read.end_record) reads_.push_back(read);
        read = {number, offset, 0, row, row, first_record, 0, mark};
      }
      read.length = end - read.offset;
      read.end_record = end_record;
    }
    read.end_row = row;
    if (read.end_record) reads_.push_back(read);
  }
  expect(row == ids.size, "ids pass the last shard");
}

// Calls `found` with the place in `bytes` of each wanted frame.
template <class Found>
void Gather::walk(const Read& read, Bytes bytes, Found found) {
  const ShardMap& shard = *shards_[read.shard];
  const int64_t first_id = first_ids_[read.shard], frame_bytes = shard.frame_bytes;
  int64_t record = read.first_record;
  size_t at = 0, mark = read.mark, row = read.first_row;
  // Headers repeat often, and comparing one costs less than its CRC.
  uint64_t known_length = 0;
  uint32_t known_crc = 0x07980329;

  auto fail = [&](const char* code) {
    damaged_record = record;
    throw Fault{code, static_cast<int64_t>(row), read.offset + static_cast<int64_t>(at)};
  };
  auto payload_size = [&] {
    if (at > bytes.size || bytes.size - at < kFramingBytes) fail("overrun");
    const auto length = load<uint64_t>(bytes.data + at);
    const auto crc = load<uint32_t>(bytes.data + at + 8);
    if ((length != known_length || crc != known_crc) && !header_is_intact(bytes.data + at))
      fail("header_crc");
    if (length > bytes.size - at - kFramingBytes) fail("overrun");
    known_length = length, known_crc = crc;
    return length;
  };

  // A record that is merely damaged is left to whoever reads its payload, as it is without a witness.
  const Witnesses& witnesses = shard.witnesses;
  size_t witness = witnesses.first_from(record);
  int64_t next_witnessed = witnesses.record(witness);
  auto compare_with_witness = [&](Bytes payload) {
    while (next_witnessed < record) next_witnessed = witnesses.record(++witness);
    const bool differs = next_witnessed == record && load<uint32_t>(payload.end()) != witnesses.crc(witness);
    if (differs && payload_is_intact(payload)) fail("other_record");
  };

  int64_t next_marked = frame_bytes ? 0 : shard.records[mark + 1];
  for (; row < read.end_row; ++row) {
    const int64_t wanted = ids_[row] - first_id;
    if (frame_bytes) {
      record = wanted;
      at = wanted * frame_bytes - read.offset;
    }
    while (!frame_bytes && wanted >= next_marked) {
      record = next_marked;
      at = shard.offsets[++mark] - read.offset;
      next_marked = shard.records[mark + 1];
    }
    for (; record < wanted; ++record) at += payload_size() + kFramingBytes;
    const size_t size = payload_size();
    if (frame_bytes && size + kFramingBytes != static_cast<size_t>(frame_bytes)) fail("overrun");
    if (__builtin_expect(record >= next_witnessed, 0))
      compare_with_witness({bytes.data + at + kHeaderBytes, size});
    // What a disk wrote is in no cache of the processor's. Frames of about one size make this a later header.
    if (read.kept_at >= 0)
      __builtin_prefetch(bytes.data + std::min(at + 24 * (size + kFramingBytes), bytes.size));
    found(Frames::Place{at, size});
    if (!frame_bytes && row + 1 < read.end_row && ids_[row + 1] != ids_[row]) {
      at += size + kFramingBytes;
      ++record;
    }
  }
  last_offset = read.offset + at;
}

// A disk serves many requests at once, and one blocking read at a time would leave it mostly idle.
void Gather::announce(size_t first_read) const {
  OpenFile file;
  for (size_t i = first_read; i < reads_.size(); ++i) {
    const ShardMap& shard = *shards_[reads_[i].shard];
    if (shard.path.empty() || reads_[i].kept_at >= 0) continue;
    file.switch_to(shard, reads_[i].first_row);
    file.will_need(reads_[i].offset, reads_[i].length);
  }
}

void Gather::read_local(OpenFile& file, size_t number, uint8_t* to) {
  const Read& read = reads_[number];
  file.switch_to(*shards_[read.shard], read.first_row);
  const int64_t cached = announced_ ? 0 : file.read_cached(to, read.offset, read.length);
  if (cached < read.length && !std::exchange(announced_, true)) announce(number);
  file.read(to + cached, read.offset + cached, read.length - cached);
}

void Gather::run_singly(const std::function<void(size_t, size_t, const ReadInto&)>& visit) {
  OpenFile file;
  for (size_t i = 0; i < reads_.size(); ++i) {
    const Read& read = reads_[i];
    if (shards_[read.shard]->path.empty() || read.end_record - read.first_record != 1) throw Fault{"unusual"};
    const ReadInto read_into = [&](uint8_t* to) {
      read_local(file, i, to);
      Bytes payload;
      walk(read, {to, static_cast<size_t>(read.length)},
           [&](Frames::Place place) { payload = {to + place.start + kHeaderBytes, place.payload_size}; });
      return payload;
    };
    for (size_t row = read.first_row; row < read.end_row; ++row) visit(row, read.length, read_into);
  }
}

// The disk writes straight into `kept`, which is empty and gets room for `estimate` bytes and the padding.
void Gather::read_past_cache(Buffer& kept, size_t estimate) {
  auto round_up = [](int64_t value) {
    return (value + kDirectAlignment - 1) / kDirectAlignment * kDirectAlignment;
  };
  std::vector<Read*> chosen;
  std::vector<DirectRead> direct;
  OpenFile file;
  for (Read& read : reads_) {
    const ShardMap& shard = *shards_[read.shard];
    if (shard.path.empty() || read.length < kSmallestDirectRead || !is_mostly_wanted(read)) continue;
    file.switch_to(shard, read.first_row);
    if (is_cached(file.handle(), read.offset, read.length)) continue;
    const int64_t start = read.offset - read.offset % kDirectAlignment;
    chosen.push_back(&read);
    direct.push_back({&shard, start, round_up(read.offset + read.length) - start, nullptr});
    estimate += direct.back().length - read.length;
  }
  if (direct.empty()) return;
  kept.reserve(estimate + kDirectAlignment);
  kept.advance(-reinterpret_cast<uintptr_t>(kept.data()) % kDirectAlignment);
  for (DirectRead& read : direct) read.to = kept.data() + kept.size(), kept.advance(read.length);
  read_directly(direct);
  bool any = false;
  for (size_t i = 0; i < direct.size(); ++i) {
    const int64_t skipped = chosen[i]->offset - direct[i].offset;
    if (direct[i].got >= skipped + chosen[i]->length)
      chosen[i]->kept_at = direct[i].to - kept.data() + skipped, any = true;
  }
  if (!any) kept.keep(0);
}

Frames Gather::run(const std::vector<Bytes>& supplied, bool direct) {
  Buffer kept, places, scratch;
  double estimate = 0;
  for (const Read& read : reads_)
    estimate += read.length * (is_mostly_wanted(read) ? 1 : 1.1 * wanted_share(read));
  for (Read& read : reads_) read.kept_at = -1;
  if (direct) read_past_cache(kept, static_cast<size_t>(estimate));
  kept.reserve(static_cast<size_t>(estimate));
  places.reserve(ids_.size * sizeof(Frames::Place));

  OpenFile file;
  auto next_supplied = supplied.begin();
  for (size_t i = 0; i < reads_.size(); ++i) {
    const Read& read = reads_[i];
    const ShardMap& shard = *shards_[read.shard];
    const bool whole = is_mostly_wanted(read);
    const size_t base = read.kept_at >= 0 ? read.kept_at : kept.size();
    Bytes bytes;
    if (read.kept_at >= 0) {
      bytes = {kept.data() + base, static_cast<size_t>(read.length)};
    } else if (shard.path.empty()) {
      expect(next_supplied != supplied.end(), "a read's bytes are missing");
      bytes = *next_supplied++;
      bytes.size = std::min<size_t>(bytes.size, read.length);
      if (whole) kept.append(bytes);
    } else {
      uint8_t* to = (whole ? kept : scratch).room(read.length);
      read_local(file, i, to);
      bytes = {to, static_cast<size_t>(read.length)};
      if (whole) kept.advance(read.length);
    }
    walk(read, bytes, [&](Frames::Place place) {
      places.push(Frames::Place{whole ? base + place.start : kept.size(), place.payload_size});
      if (!whole) kept.append({bytes.data + place.start, place.payload_size + kFramingBytes});
    });
  }
  return Frames(std::move(kept), std::move(places));
}

}  // namespace shardfeed
