#include "array_files.h"

#include <algorithm>

#include "buffer.h"
#include "direct.h"

namespace shardfeed {
namespace {

constexpr int64_t kMostDirectBytes = 8 << 20;  // In flight at once, beside the result.
constexpr size_t kCacheLine = 64, kMostRowsAhead = 32;

int64_t aligned_down(int64_t value) { return value - value % kDirectAlignment; }
int64_t aligned_up(int64_t value) { return aligned_down(value + kDirectAlignment - 1); }

// Rows are scattered over far more memory than the processor's caches hold. So each is asked for some rows
// before its turn, and `rows` goes on for that many beyond `count`. If `kBytes` is not 0, it is the size of a
// row: a copy of a size that the compiler knows is a few instructions, where `memcpy` is a call and a choice.
template <size_t kBytes>
void copy_rows(const uint8_t* const* rows, size_t count, size_t row_bytes, uint8_t* out) {
  const size_t size = kBytes ? kBytes : row_bytes, prefetched = std::min(size, 8 * kCacheLine);
  const size_t ahead = std::clamp<size_t>(64 * kCacheLine / prefetched, 4, kMostRowsAhead);
  for (size_t i = 0; i < count; ++i) {
    for (size_t at = 0; at < prefetched; at += kCacheLine) __builtin_prefetch(rows[i + ahead] + at);
    if (!kBytes) __builtin_prefetch(rows[i + ahead] + prefetched - 1);
    std::memcpy(out + i * size, rows[i], size);
  }
}

template <size_t kBytes = 256>
auto copier_for(size_t row_bytes) {
  if constexpr (kBytes > 0) {
    if (row_bytes != kBytes) return copier_for<kBytes / 2>(row_bytes);
  }
  return &copy_rows<kBytes>;
}

}  // namespace

ArrayFiles::ArrayFiles(std::vector<LocalFile> files, Ints offsets, Ints starts, int64_t row_bytes)
    : files_(std::move(files)),
      offsets_(offsets.begin(), offsets.end()),
      starts_(starts.begin(), starts.end()),
      row_bytes_(row_bytes) {
  expect(row_bytes > 0 && offsets.size == files_.size() && starts.size == files_.size() + 1,
         "each file needs an offset and a first row");
  expect_offsets(starts, INT64_MAX / 2);
  for (size_t i = 0; i < files_.size(); ++i) {
    const int64_t size = files_[i].file_bytes;
    expect(
        offsets[i] >= 0 && offsets[i] <= size && starts[i + 1] - starts[i] <= (size - offsets[i]) / row_bytes,
        "rows overrun their file");
  }
}

std::vector<ArrayFiles::Read> ArrayFiles::plan(Ints ids, int64_t gap_bytes, int64_t most_bytes) const {
  const int64_t longest_step = gap_bytes / row_bytes_ + 1, most_rows = most_bytes / row_bytes_;
  std::vector<Read> reads;
  for (size_t first = 0, end; first < ids.size; first = end) {
    const int64_t first_id = ids[first];
    expect(first_id >= starts_.front() && first_id < starts_.back(), "an id misses the files");
    const size_t file = std::upper_bound(starts_.begin(), starts_.end(), first_id) - starts_.begin() - 1;
    const int64_t limit = first_id + std::min(starts_[file + 1] - first_id, most_rows);
    bool is_exact = true;
    for (end = first + 1; end < ids.size && ids[end] < limit && ids[end] >= ids[end - 1]; ++end) {
      if (ids[end] - ids[end - 1] > longest_step) break;
      is_exact &= ids[end] - ids[end - 1] == 1;
    }
    const int64_t offset = offsets_[file] + (first_id - starts_[file]) * row_bytes_;
    reads.push_back({file, offset, (ids[end - 1] - first_id + 1) * row_bytes_, first, end, is_exact});
  }
  return reads;
}

void ArrayFiles::copy(Ints ids, const Read& read, Bytes supplied, uint8_t* out) const {
  if (supplied.size < static_cast<size_t>(read.length))
    throw Fault{"changed", static_cast<int64_t>(read.first)};
  // Neighbours are copied together.
  for (size_t first = read.first, end; first < read.end; first = end) {
    for (end = first + 1; end < read.end && ids[end] == ids[end - 1] + 1;) ++end;
    const uint8_t* from = supplied.data + (ids[first] - ids[read.first]) * row_bytes_;
    std::memcpy(out + first * row_bytes_, from, (end - first) * row_bytes_);
  }
}

// Gives which of the reads it has done. Rows do not start where a disk can write, so they are copied once.
std::vector<bool> ArrayFiles::read_past_cache(Ints ids, const std::vector<Read>& reads, uint8_t* out) const {
  std::vector<bool> done(reads.size());
  OpenFile file;
  for (size_t next = 0; next < reads.size();) {
    std::vector<size_t> chosen;
    std::vector<DirectRead> direct;
    int64_t total = 0;
    for (; next < reads.size() && total < kMostDirectBytes; ++next) {
      const Read& read = reads[next];
      if (read.length < kSmallestDirectRead) continue;
      file.switch_to(files_[read.file], read.first);
      if (is_cached(file.handle(), read.offset, read.length)) continue;
      const int64_t start = aligned_down(read.offset), length = aligned_up(read.offset + read.length) - start;
      chosen.push_back(next);
      direct.push_back({&files_[read.file], start, length, nullptr});
      total += length;
    }
    Buffer scratch;
    uint8_t* to = scratch.room(total + kDirectAlignment);
    to += -reinterpret_cast<uintptr_t>(to) % kDirectAlignment;
    for (DirectRead& read : direct) read.to = std::exchange(to, to + read.length);
    if (!direct.empty()) read_directly(direct);
    for (size_t i = 0; i < direct.size(); ++i) {
      const Read& read = reads[chosen[i]];
      const int64_t skipped = read.offset - direct[i].offset;
      if (direct[i].got < skipped + read.length) continue;
      copy(ids, read, {direct[i].to + skipped, static_cast<size_t>(read.length)}, out);
      done[chosen[i]] = true;
    }
  }
  return done;
}

// A disk serves many requests at once, and one blocking read at a time would leave it mostly idle.
void ArrayFiles::announce(const std::vector<Read>& reads, const std::vector<bool>& done, size_t first) const {
  OpenFile file;
  for (size_t i = first; i < reads.size(); ++i) {
    if (done[i]) continue;
    file.switch_to(files_[reads[i].file], reads[i].first);
    file.will_need(reads[i].offset, reads[i].length);
  }
}

void ArrayFiles::read(Ints ids, const std::vector<Read>& reads, bool direct, uint8_t* out) const {
  const std::vector<bool> done = direct ? read_past_cache(ids, reads, out) : std::vector<bool>(reads.size());
  OpenFile file;
  Buffer scratch;
  bool announced = false;
  for (size_t i = 0; i < reads.size(); ++i) {
    const Read& read = reads[i];
    file.switch_to(files_[read.file], read.first);
    if (!done[i]) {
      uint8_t* to = read.is_exact ? out + read.first * row_bytes_ : scratch.room(read.length);
      const int64_t cached = announced ? 0 : file.read_cached(to, read.offset, read.length);
      if (cached < read.length && !std::exchange(announced, true)) announce(reads, done, i);
      file.read(to + cached, read.offset + cached, read.length - cached);
      if (!read.is_exact) copy(ids, read, {to, static_cast<size_t>(read.length)}, out);
    }
    // No checksum would show bytes that were written after the file was opened.
    if (i + 1 == reads.size() || reads[i + 1].file != read.file) file.expect_unchanged();
  }
}

void take_rows(const std::vector<Bytes>& blocks, size_t row_bytes, Ints picks, uint8_t* out) {
  expect(row_bytes > 0, "rows need a size");
  std::vector<int64_t> starts = {0};
  for (Bytes block : blocks) starts.push_back(starts.back() + block.size / row_bytes);
  const int64_t total = starts.back();
  // Blocks are mostly of one size, so proportion finds a row's block, or its neighbour.
  const double blocks_a_row = total ? static_cast<double>(blocks.size()) / total : 0;

  constexpr size_t kTileRows = 1024;
  const uint8_t* rows[kTileRows + kMostRowsAhead];
  const auto copy = copier_for(row_bytes);
  for (size_t first = 0; first < picks.size; first += kTileRows) {
    const size_t count = std::min(kTileRows, picks.size - first);
    for (size_t i = 0; i < count + kMostRowsAhead; ++i) {
      const int64_t pick = picks[std::min(first + i, picks.size - 1)];
      expect(pick >= 0 && pick < total, "a pick misses the blocks");
      size_t block = std::min(static_cast<size_t>(pick * blocks_a_row), blocks.size() - 1);
      if (pick < starts[block] || pick >= starts[block + 1])
        block = std::upper_bound(starts.begin(), starts.end(), pick) - starts.begin() - 1;
      rows[i] = blocks[block].data + (pick - starts[block]) * row_bytes;
    }
    copy(rows, count, row_bytes, out + first * row_bytes);
  }
}

}  // namespace shardfeed
