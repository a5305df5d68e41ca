#include "pieces.h"

#include <algorithm>
#include <numeric>

#include "open_file.h"
#include "tensor.h"

namespace shardfeed {
namespace {

// A smaller piece would cost more in entries than it saves in reading.
constexpr size_t kLeastPieceBytes = 256, kLeastBesideBytes = 64;
// Small tracks are copied beside their entries, which saves a request for each, up to this share of a record.
constexpr size_t kBesideShare = 32;
constexpr size_t kLargestBesideWhole = 4096;
constexpr uint8_t kLargestShift = 8;

// A track's bytes in one record. Its steps are of equal size, unless `ends` lists where each stops.
struct Strand {
  Bytes bytes;
  std::vector<size_t> ends;
  size_t steps = 0;
  bool beside = false;
  uint8_t shift = 0;

  size_t start_of(size_t step) const {
    return step == 0 ? 0 : ends.empty() ? step * (bytes.size / steps) : ends[step - 1];
  }
  size_t pieces() const { return (steps + (size_t{1} << shift) - 1) >> shift; }
};

[[noreturn]] void throw_uneven(const Track& track) { throw Fault{"uneven", 0, 0, track.key}; }

Bytes keep(Buffer bytes, Scraps& scraps) {
  bytes.reserve(0);
  return scraps.emplace_back(std::move(bytes)).bytes();
}

// Packed values end to end, which is how they lie unless the writer was an odd one.
Bytes packed_values(Bytes list, Kind kind, Scraps& scraps) {
  std::vector<Bytes> runs;
  for_each_run(list, kind, [&](Bytes run) { runs.push_back(run); });
  if (runs.size() == 1) return runs[0];
  Buffer whole;
  for (Bytes run : runs) whole.append(run);
  return keep(std::move(whole), scraps);
}

Bytes tensor_content(Bytes tensor, size_t item_bytes, Scraps& scraps) {
  uint64_t dtype = 0;
  Bytes content;
  for (WireReader in(tensor); in.more();) {
    if (const uint64_t tag = in.varint(); tag == tag_of(1, kVarint)) {
      dtype = in.varint();
    } else if (tag == tag_of(4, kChunk)) {
      content = in.chunk();
    } else {
      in.skip(tag);
    }
  }
  if (content.size) return content;
  const int64_t offsets[] = {0, static_cast<int64_t>(tensor.size)};
  return keep(parse_tensors(tensor, {offsets, 2}, dtype, item_bytes, kMostPayloadBytes).values, scraps);
}

// `for_each_end` calls its argument with where each value stops. It runs twice, so nothing is kept for a
// value.
template <class ForEachEnd>
void find_ends(const Track& track, Strand& strand, ForEachEnd for_each_end) {
  size_t values = 0, seen = 0;
  for_each_end([&](size_t) { ++values; });
  if (values < strand.steps || values % strand.steps) throw_uneven(track);
  const size_t width = values / strand.steps;
  for_each_end([&](size_t end) {
    if (++seen == width) strand.ends.push_back(end), seen = 0;
  });
}

Strand strand_of(const Track& track, Bytes entry, size_t steps, Scraps& scraps) {
  Strand strand;
  strand.steps = track.form == kWhole ? 1 : steps;
  if (track.form == kWhole) strand.bytes = entry;
  if (track.form == kWhole || !steps) return strand;
  Bytes& bytes = strand.bytes;
  bytes = read_entry(entry, scraps).value;
  if (track.form != kFeatures) {
    const Feature feature = read_feature(bytes, scraps);
    if (feature.kind != track.kind) throw_uneven(track);
    bytes = feature.list;
  }
  if (track.form == kRaw || track.form == kTensor) {
    for_each_chunk(Bytes(bytes), [&](Bytes string) { bytes = string; });
    if (track.form == kTensor) bytes = tensor_content(bytes, track.item_bytes, scraps);
    if (bytes.size % steps) throw_uneven(track);
  } else if (track.form == kFeatures || track.kind == kBytes) {
    find_ends(track, strand, [&](auto found) {
      for_each_chunk(bytes, [&](Bytes chunk) { found(chunk.end() - bytes.data); });
    });
  } else if (bytes = packed_values(bytes, track.kind, scraps); track.kind == kInt64) {
    find_ends(track, strand, [&](auto found) {
      for (size_t at = 0; at < bytes.size; ++at) {
        if (bytes[at] < 0x80) found(at + 1);
      }
    });
  } else if (bytes.size / 4 < steps || bytes.size / 4 % steps) {
    throw_uneven(track);
  }
  return strand;
}

bool lies_in(Bytes part, Bytes whole) {
  const auto address = [](const uint8_t* at) { return reinterpret_cast<uintptr_t>(at); };
  return address(part.data) >= address(whole.data) && address(part.end()) <= address(whole.end());
}

void choose_homes(const std::vector<Track>& tracks, std::vector<Strand>& strands, Bytes payload) {
  std::vector<size_t> rising(strands.size());
  std::iota(rising.begin(), rising.end(), 0);
  std::stable_sort(rising.begin(), rising.end(),
                   [&](size_t a, size_t b) { return strands[a].bytes.size < strands[b].bytes.size; });
  size_t room = payload.size / kBesideShare;
  for (size_t number : rising) {
    Strand& strand = strands[number];
    const size_t size = strand.bytes.size;
    const size_t small =
        tracks[number].form == kWhole ? kLargestBesideWhole : kLeastPieceBytes * strand.steps;
    strand.beside = (size < small && size <= room) || !size || !lies_in(strand.bytes, payload);
    if (strand.beside) room -= std::min(room, size);
    const size_t least = strand.beside ? kLeastBesideBytes : kLeastPieceBytes;
    while (strand.shift < kLargestShift && size << strand.shift < least * strand.steps) ++strand.shift;
  }
}

void add_block(const std::vector<Strand>& strands, Bytes payload, int64_t payload_offset,
               int64_t index_offset, Buffer& blocks) {
  size_t entries = 0;
  for (const Strand& strand : strands) entries += strand.pieces();
  int64_t beside_offset = index_offset + blocks.size() + entries * sizeof(PieceEntry);
  for (const Strand& strand : strands) {
    const int64_t base = strand.beside ? beside_offset : payload_offset + (strand.bytes.data - payload.data);
    for (size_t piece = 0; piece < strand.pieces(); ++piece) {
      const size_t start = strand.start_of(piece << strand.shift);
      const size_t size = strand.start_of(std::min((piece + 1) << strand.shift, strand.steps)) - start;
      blocks.push(PieceEntry{2 * (base + start) + strand.beside, static_cast<uint32_t>(size),
                             piece_crc(index_offset + blocks.size(), {strand.bytes.data + start, size})});
    }
    if (strand.beside) beside_offset += strand.bytes.size;
  }
  for (const Strand& strand : strands) {
    if (strand.beside) blocks.append(strand.bytes);
  }
}

}  // namespace

Cuts cut_records(const Frames& frames, const std::vector<Track>& tracks, Ints steps, Ints frame_offsets,
                 int64_t index_offset) {
  expect(steps.size == frames.size() && frame_offsets.size == frames.size(), "one count and offset a record");
  KeyTable keys[2];
  std::vector<int> slots;
  for (const Track& track : tracks) {
    expect(track.form <= kTensor, "unknown form");
    slots.push_back(2 * keys[track.is_list].add(track.key) + track.is_list);
  }
  Cuts cuts;
  std::vector<int64_t> track_bytes(tracks.size());
  for (size_t row = 0; row < frames.size(); ++row) {
    expect(steps[row] >= 0 && static_cast<size_t>(steps[row]) <= kMostPayloadBytes, "bad count of steps");
    const Bytes payload = frames.checked(row);
    Scraps scraps;
    std::vector<Strand> strands;
    try {
      std::vector<Bytes> entries(2 * tracks.size());
      for_each_entry(payload, [&](bool is_list, Bytes entry) {
        const int number = keys[is_list].find(read_entry(entry, scraps).key);
        if (number != KeyTable::kMissing) entries[2 * number + is_list] = entry;
      });
      for (size_t i = 0; i < tracks.size(); ++i) {
        strands.push_back(strand_of(tracks[i], entries[slots[i]], steps[row], scraps));
      }
    } catch (Fault& fault) {
      fault.row = row;
      throw;
    }
    choose_homes(tracks, strands, payload);
    cuts.block_starts.push<int64_t>(index_offset + cuts.blocks.size());
    add_block(strands, payload, frame_offsets[row] + kHeaderBytes, index_offset, cuts.blocks);
    for (size_t i = 0; i < tracks.size(); ++i) {
      cuts.shifts.push(strands[i].shift);
      track_bytes[i] += strands[i].bytes.size;
    }
  }
  for (int64_t size : track_bytes) cuts.track_bytes.push(size);
  return cuts;
}

Frames frame_pieces(const Track& track, Bytes data, Ints offsets, Ints steps) {
  expect_offsets(offsets, data.size);
  expect(offsets.size == steps.size + 1, "one count of steps for each piece");
  const Bytes key = bytes_of(track.key);
  const bool as_strings = track.form == kRaw || track.form == kTensor;
  const bool packed = track.form == kValues && track.kind != kBytes;
  FrameWriter writer(steps.size, offsets[steps.size] - offsets[0] + steps.size * (key.size + 64));
  for (size_t i = 0; i < steps.size; ++i) {
    const Bytes piece = piece_at(data, offsets, i);
    expect(!as_strings || (steps[i] > 0 && steps[i] <= 1 << kLargestShift && piece.size % steps[i] == 0),
           "a piece must hold whole steps");
    const size_t step_bytes = as_strings ? piece.size / steps[i] : 0;
    // The sizes of the messages around the piece, from the inside out.
    const size_t list = as_strings ? steps[i] * chunk_size(step_bytes)
                        : packed   ? chunk_size(piece.size)
                                   : piece.size;
    const size_t value = track.form == kFeatures ? list : chunk_size(list);
    const size_t entry = chunk_size(key.size) + chunk_size(value);
    writer.add(chunk_size(chunk_size(entry)), [&](uint8_t* to) {
      to = put_chunk_head(put_chunk_head(to, 1 + track.is_list, chunk_size(entry)), 1, entry);
      to = put_chunk_head(put_chunk(to, 1, key), 2, value);
      if (track.form != kFeatures) to = put_chunk_head(to, track.kind, list);
      if (packed) to = put_chunk_head(to, 1, piece.size);
      for (int64_t step = 0; as_strings && step < steps[i]; ++step) {
        to = put_chunk(to, 1, {piece.data + step * step_bytes, step_bytes});
      }
      if (!as_strings && piece.size) std::memcpy(to, piece.data, piece.size);
    });
  }
  return writer.finish();
}

Frames frame_entries(const std::vector<Track>& tracks, Bytes data, Ints offsets) {
  expect_offsets(offsets, data.size);
  const size_t pieces = offsets.size - 1;
  expect(!tracks.empty() && pieces % tracks.size() == 0, "a piece of each track for each record");
  FrameWriter writer(pieces / tracks.size(), offsets[pieces] - offsets[0] + 32 * pieces);
  Entries entries;
  for (size_t i = 0; i < pieces; entries.clear()) {
    for (const Track& track : tracks) {
      if (const Bytes entry = piece_at(data, offsets, i++); entry.size) entries.add(track.is_list, entry);
    }
    writer.add(entries);
  }
  return writer.finish();
}

Buffer take_pieces(Bytes data, Ints offsets, Ints rows, Buffer& new_offsets) {
  int64_t total = 0;
  new_offsets.reserve(8 * (rows.size + 1));
  new_offsets.push(total);
  for (int64_t row : rows) {
    expect(row >= 0 && static_cast<size_t>(row) + 1 < offsets.size, "a row is out of range");
    expect_offsets({offsets.data + row, 2}, data.size);
    new_offsets.push(total += offsets[row + 1] - offsets[row]);
  }
  Buffer taken;
  taken.reserve(total);
  for (int64_t row : rows) taken.append(piece_at(data, offsets, row));
  return taken;
}

void read_ranges(const std::vector<const ShardMap*>& files, Ints which, Ints starts, Ints offsets,
                 uint8_t* out, size_t out_size) {
  expect_offsets(offsets, out_size);
  expect(which.size == starts.size && offsets.size == starts.size + 1, "ranges must pair up");
  std::vector<size_t> local;
  for (size_t i = 0; i < which.size; ++i) {
    expect(which[i] >= 0 && static_cast<size_t>(which[i]) < files.size() && files[which[i]], "bad file");
    expect(starts[i] >= 0 && starts[i] <= INT64_MAX / 2, "bad offset");
    if (!files[which[i]]->path.empty()) local.push_back(i);
  }
  std::sort(local.begin(), local.end(), [&](size_t a, size_t b) {
    return std::pair(which[a], starts[a]) < std::pair(which[b], starts[b]);
  });
  // What the page cache lacks is announced together, and only then waited for.
  OpenFile file;
  std::vector<std::pair<size_t, int64_t>> unfinished;
  for (size_t i : local) {
    const int64_t size = offsets[i + 1] - offsets[i];
    file.switch_to(*files[which[i]], i);
    if (const int64_t cached = file.read_cached(out + offsets[i], starts[i], size); cached < size) {
      file.will_need(starts[i] + cached, size - cached);
      unfinished.emplace_back(i, cached);
    }
  }
  for (auto [i, cached] : unfinished) {
    file.switch_to(*files[which[i]], i);
    file.read(out + offsets[i] + cached, starts[i] + cached, offsets[i + 1] - offsets[i] - cached);
  }
}

}  // namespace shardfeed
