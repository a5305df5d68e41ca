// Bringing chosen records from shards into memory, with as few reads as their indexes allow.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "framing.h"
#include "local_file.h"

namespace shardfeed {

// A rising list of numbers, in half the memory when they are small enough.
class Rising {
 public:
  Rising() = default;
  explicit Rising(Ints values);
  size_t size() const { return narrow_.size() + wide_.size(); }
  int64_t operator[](size_t i) const { return wide_.empty() ? narrow_[i] : wide_[i]; }
  // Returns the place of the last number that is at most `value`. The very last number must be above `value`.
  // It is quick if the answer is `guess`, which must not be the last place, or the place after `guess`.
  size_t last_at_most(int64_t value, size_t guess) const;
  size_t memory() const { return 4 * narrow_.size() + 8 * wide_.size(); }

 private:
  std::vector<uint32_t> narrow_;
  std::vector<int64_t> wide_;
};

// Some records of a shard, each with the CRC that its frame must end in. A frame's own CRCs prove that it is
// intact; a witness proves that it is the record that belongs there.
class Witnesses {
 public:
  Witnesses() = default;
  // `records` rise, and are below 2^62.
  Witnesses(Ints records, Span<uint32_t> crcs);

  // Returns the place of the first witness from `record` on. It is quick if they are evenly spread.
  size_t first_from(int64_t record) const;
  // Returns a witness's record. For a place after the last witness, that is past every record.
  int64_t record(size_t place) const { return place < crcs_.size() ? records_[place] : INT64_MAX; }
  uint32_t crc(size_t place) const { return crcs_[place]; }
  size_t memory() const { return records_.memory() + 4 * crcs_.size(); }

 private:
  Rising records_;
  std::vector<uint32_t> crcs_;
  double density_ = 0;  // Witnesses for each record.
};

// Where a shard's records are. Immutable. Its path is empty if the caller supplies the bytes.
struct ShardMap : LocalFile {
  // Marks give the offsets of some records. The first is record 0, and the last is the count and the end.
  // Frames lie end to end from each mark, but there may be a gap before the next.
  // If `frame_bytes` is not 0, every frame has that size, and marks between those two are not needed.
  ShardMap(Ints mark_records, Ints mark_offsets, int64_t frame_bytes, std::string path, int64_t file_bytes,
           int64_t modified_ns, int64_t spacing = INT64_MAX / 2, Witnesses witnesses = {});

  int64_t count() const { return records[records.size() - 1]; }

  // Whether the last frame before mark + 1 is most of what lies between the two. The others are then
  // `spacing` bytes at most, and can be read without it.
  bool ends_large(size_t mark) const { return (offsets[mark + 1] - offsets[mark]) / 2 > spacing; }

  // The first estimates the bytes of a frame between that mark and the next. The second bounds all those.
  int64_t frame_size(size_t mark, bool last) const;
  int64_t most_frame_size() const;

  Rising records, offsets;
  int64_t frame_bytes;
  int64_t spacing;  // Every frame starts within so many bytes of a mark.
  Witnesses witnesses;
};

// Writes each id's `frame_size`. Record 0 of shard i has the id `first_ids[i]`. Rising ids are the quickest.
void frame_sizes(const std::vector<const ShardMap*>& shards, Ints first_ids, Ints ids, int64_t* sizes);

class OpenFile;

// The reads that fetch some records, and then the records.
//
// Faults name a row of `ids`: "changed", "io" (number: errno), and "header_crc", "overrun" or "other_record"
// (number: the frame's offset; `damaged_record` has its place in its shard, since it may be a neighbour).
// An "other_record" is intact, but its witness has another CRC.
class Gather {
 public:
  struct Read {
    size_t shard;
    int64_t offset, length;
    size_t first_row, end_row;         // Of `ids`.
    int64_t first_record, end_record;  // Of the shard, wanted or not.
    size_t mark;
    int64_t kept_at = -1;  // Where its bytes are, once they have been read directly.
  };

  // `ids` never fall, and record 0 of shard i has the id `first_ids[i]`. All must outlive this object.
  // Reads less than `gap_bytes` apart are joined, up to about `most_bytes`.
  Gather(std::vector<const ShardMap*> shards, Ints first_ids, Ints ids, int64_t gap_bytes,
         int64_t most_bytes);

  const std::vector<Read>& reads() const { return reads_; }

  // `supplied` has the bytes of each read from a shard without a path, in order.
  // With `direct`, large reads of what the page cache does not hold go past it.
  Frames run(const std::vector<Bytes>& supplied, bool direct = false);

  // Instead of `run`, for local shards whose wanted records each have a read of their own, or else it throws
  // "unusual". `visit` gets each row of `ids`, the bytes that its read needs, and a function that reads them
  // to a place with Buffer::kSlack after it and returns the payload.
  using ReadInto = std::function<Bytes(uint8_t*)>;
  void run_singly(const std::function<void(size_t, size_t, const ReadInto&)>& visit);

  size_t size() const { return ids_.size; }

  int64_t last_offset = 0;  // Of the last record that `run` found.
  int64_t damaged_record = 0;

 private:
  template <class Found>
  void walk(const Read& read, Bytes bytes, Found found);
  void read_past_cache(Buffer& kept, size_t estimate);
  void announce(size_t first_read) const;
  void read_local(OpenFile& file, size_t number, uint8_t* to);

  std::vector<const ShardMap*> shards_;
  Ints first_ids_, ids_;
  std::vector<Read> reads_;
  bool announced_ = false;
};

}  // namespace shardfeed
