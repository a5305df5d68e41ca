// Reading a part of a record, and still checking every byte.
//
// A record has one CRC, which a partial read cannot check. So a scan that has checked it cuts each feature
// into pieces of whole steps, and notes where each lies and a CRC of its own. A piece is a range of the
// wire format: with a few bytes before it, it is an Example again, and the ordinary parser reads it.
#pragma once

#include "encode.h"
#include "gather.h"

namespace shardfeed {

enum Form : uint8_t {
  kWhole = 0,     // The key's whole map entry, as one piece.
  kValues = 1,    // A list with the same number of values for each step.
  kFeatures = 2,  // A feature list, with a Feature for each step.
  kRaw = 3,       // One string, with the same number of bytes for each step.
  kTensor = 4,    // The same, inside a TensorProto.
};

// How one key is cut.
struct Track {
  std::string key;
  bool is_list;
  Form form;
  Kind kind;          // Of the values, for kValues.
  size_t item_bytes;  // Of a value, for kTensor.
};

// Where a piece is. docs/format.md describes the file that holds these.
struct PieceEntry {
  uint64_t place;  // Twice its offset, plus 1 if that is in the index and not in the shard.
  uint32_t size;
  uint32_t crc;
};

// The CRC starts from the entry's own offset, so that an entry which is zeroed or misplaced fails too.
inline uint32_t piece_crc(int64_t entry_offset, Bytes piece) {
  return crc32c(static_cast<uint32_t>(entry_offset) | 1, piece.data, piece.size);
}

inline Bytes piece_at(Bytes data, Ints offsets, size_t i) {
  return {data.data + offsets[i], static_cast<size_t>(offsets[i + 1] - offsets[i])};
}

struct Cuts {
  Buffer blocks;        // For each record: its entries, track by track, and then the pieces kept beside them.
  Buffer block_starts;  // int64: each block's offset in the index.
  Buffer shifts;        // uint8, for each record and track: a piece holds 2^shift steps.
  Buffer track_bytes;   // int64: the bytes of each track's pieces, over all the records.
};

// Record i has `steps[i]` steps, and its frame starts at `frame_offsets[i]` in its shard. The blocks will
// start at `index_offset` in the index. Faults: "payload_crc", "malformed", and "uneven" (name: the key) if a
// track does not divide into the steps.
Cuts cut_records(const Frames& frames, const std::vector<Track>& tracks, Ints steps, Ints frame_offsets,
                 int64_t index_offset);

// Makes an Example of each piece. Piece i holds `steps[i]` steps. Raw bytes and tensors come as a list with a
// string for each step.
Frames frame_pieces(const Track& track, Bytes data, Ints offsets, Ints steps);

// Does the same for whole entries: an Example for each record, from a piece of each of the tracks in turn.
Frames frame_entries(const std::vector<Track>& tracks, Bytes data, Ints offsets);

// Returns the pieces at `rows`, end to end. Their offsets go to `new_offsets`.
Buffer take_pieces(Bytes data, Ints offsets, Ints rows, Buffer& new_offsets);

// Range i is `offsets[i + 1] - offsets[i]` bytes from `starts[i]` in `files[which[i]]`, and goes to
// `out + offsets[i]`. Those of files without a path are left to the caller. OpenFile's faults name a range.
void read_ranges(const std::vector<const ShardMap*>& files, Ints which, Ints starts, Ints offsets,
                 uint8_t* out, size_t out_size);

}  // namespace shardfeed
