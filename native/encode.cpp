#include "encode.h"

namespace shardfeed {
namespace {

// Returns the last offset.
size_t expect_within(const Offsets& offsets, size_t count, size_t limit) {
  if (offsets.listed.size) {
    expect(offsets.listed.size > count, "too few offsets");
    expect_offsets(offsets.listed, limit);
  } else {
    expect(offsets.step >= 0 && Wide{count} * offsets.step <= limit, "rows overrun their values");
  }
  return offsets[count];
}

// Returns about how many bytes the column will take.
size_t check(const SourceColumn& column, size_t rows) {
  expect(column.kind >= kBytes && column.kind <= kInt64, "unknown kind");
  expect(!column.present.size || column.present.size == rows, "one presence flag for each row");
  const size_t overhead = rows * (column.key.size() + 16);
  if (column.kind == kBytes) {
    const size_t strings = expect_within(column.rows, rows, INT64_MAX);
    return overhead + 3 * strings + expect_within(column.strings, strings, column.values.size);
  }
  const size_t values =
      expect_within(column.rows, rows, column.values.size / (column.kind == kFloat ? 4 : 8));
  return overhead + 4 * values;
}

// One row of a column, with the size of each message around its values.
struct Cell {
  size_t first, end;  // Values.
  size_t packed, list, entry;
};

bool has_one_size(const SourceColumn& column) {
  return !column.rows.listed.size && column.kind != kInt64 && !column.strings.listed.size;
}

Cell measure(const SourceColumn& column, size_t row) {
  Cell cell = {static_cast<size_t>(column.rows[row]), static_cast<size_t>(column.rows[row + 1]), 0, 0, 0};
  if (column.kind == kBytes) {
    for (size_t i = cell.first; i < cell.end; ++i)
      cell.list += chunk_size(column.strings[i + 1] - column.strings[i]);
  } else if (cell.first < cell.end) {
    cell.packed = (cell.end - cell.first) * (column.kind == kFloat ? 4 : 1);
    if (column.kind == kInt64) {
      auto value = [&](size_t i) { return load<uint64_t>(column.values.data + 8 * i); };
      uint64_t all_bits = 0;
      for (size_t i = cell.first; i < cell.end; ++i) all_bits |= value(i);
      for (size_t i = cell.first; all_bits >= 0x80 && i < cell.end; ++i)
        cell.packed += varint_size(value(i)) - 1;
    }
    cell.list = chunk_size(cell.packed);
  }
  cell.entry = chunk_size(column.key.size()) + chunk_size(chunk_size(cell.list));
  return cell;
}

// What comes before a cell's values: its key, and the tags and sizes of the messages around them. That is
// most of a small cell, and is usually the same as in the row before.
class Head {
 public:
  explicit Head(const SourceColumn& column) : column_(&column), bytes_(column.key.size() + 2 * kShort) {}

  // Relies on the slack behind the buffer that `to` points into.
  uint8_t* put(uint8_t* to, const Cell& cell) {
    if (cell.list != list_) make(cell);
    std::memcpy(to, bytes_.data(), kShort);
    if (size_ > kShort) std::memcpy(to, bytes_.data(), size_);
    return to + size_;
  }

 private:
  static constexpr size_t kShort = 32;
  static_assert(kShort <= Buffer::kSlack);

  void make(const Cell& cell) {
    uint8_t* to = put_chunk_head(bytes_.data(), 1, cell.entry);
    to = put_chunk(to, 1, bytes_of(column_->key));
    to = put_chunk_head(to, 2, chunk_size(cell.list));
    to = put_chunk_head(to, column_->kind, cell.list);
    if (cell.packed) to = put_chunk_head(to, 1, cell.packed);
    size_ = to - bytes_.data();
    list_ = cell.list;
  }

  const SourceColumn* column_;
  std::vector<uint8_t> bytes_;  // The key, and five tags with their sizes.
  size_t size_ = 0;
  size_t list_ = SIZE_MAX;  // All other sizes follow from this one.
};

// The source may be a user's array that another thread is changing, so nothing read from it a second time
// is trusted to fit the size that `measure` found.
uint8_t* put_values(uint8_t* to, const SourceColumn& column, const Cell& cell) {
  const uint8_t* values = column.values.data;
  if (column.kind == kBytes) {
    for (size_t i = cell.first; i < cell.end; ++i) {
      const size_t start = column.strings[i];
      to = put_chunk(to, 1, {values + start, column.strings[i + 1] - start});
    }
  } else if (column.kind == kFloat) {
    if (cell.packed == 4) {
      std::memcpy(to, values + 4 * cell.first, 4);  // This one needs no call.
    } else if (cell.packed) {
      std::memcpy(to, values + 4 * cell.first, cell.packed);
    }
    to += cell.packed;
  } else {
    const uint8_t* end = to + cell.packed;
    const size_t last = cell.end;
    size_t i = cell.first;
    for (; i < last && to < end; ++i) to = put_varint(to, load<uint64_t>(values + 8 * i));
    expect(to == end && i == last, "an array changed while it was being written");
  }
  return to;
}

// The entry of a feature list, from that of a feature with strings. `scraps` holds its bytes.
Bytes as_feature_list(Entry entry, Scraps& scraps) {
  std::vector<Bytes> strings;
  size_t steps = 0;
  for_each_chunk(read_feature(entry.value, scraps).list, [&](Bytes string) {
    strings.push_back(string);
    steps += chunk_size(chunk_size(chunk_size(string.size)));
  });
  const size_t size = chunk_size(entry.key.size) + chunk_size(steps);
  Buffer list;
  uint8_t* to = put_chunk_head(put_chunk(list.room(size), 1, entry.key), 2, steps);
  for (Bytes string : strings) {
    to = put_chunk_head(to, 1, chunk_size(chunk_size(string.size)));
    to = put_chunk_head(to, kBytes, chunk_size(string.size));
    to = put_chunk(to, 1, string);
  }
  list.advance(size);
  return scraps.emplace_back(std::move(list)).bytes();
}

}  // namespace

void FrameWriter::add(const Entries& entries) {
  const size_t* sizes = entries.sizes;
  add(chunk_size(sizes[0]) + (sizes[1] ? chunk_size(sizes[1]) : 0), [&](uint8_t* to) {
    for (uint32_t map = 0; map < (sizes[1] ? 2 : 1); ++map) {
      to = put_chunk_head(to, map + 1, sizes[map]);
      for (Bytes entry : entries.bytes[map]) to = put_chunk(to, 1, entry);
    }
  });
}

Frames encode(const std::vector<SourceColumn>& columns, size_t rows) {
  size_t estimate = rows * (kFramingBytes + 4);
  for (const SourceColumn& column : columns) estimate += check(column, rows);
  FrameWriter writer(rows, estimate);
  std::vector<Cell> cells(columns.size());
  std::vector<Head> heads(columns.begin(), columns.end());
  for (size_t row = 0; row < rows; ++row) {
    size_t features = 0;
    for (size_t i = 0; i < columns.size(); ++i) {
      const SourceColumn& column = columns[i];
      Cell& cell = cells[i];
      if (column.present.size && !column.present[row]) {
        cell = {};
        continue;
      }
      if (cell.entry && has_one_size(column)) {
        cell.first = cell.end;
        cell.end += column.rows.step;
      } else {
        cell = measure(column, row);
      }
      features += chunk_size(cell.entry);
    }
    writer.add(chunk_size(features), [&](uint8_t* to) {
      to = put_chunk_head(to, 1, features);
      for (size_t i = 0; i < columns.size(); ++i) {
        if (cells[i].entry) to = put_values(heads[i].put(to, cells[i]), columns[i], cells[i]);
      }
    });
  }
  return writer.finish();
}

Frames keep_keys(const Frames& frames, const std::vector<std::string>& keys) {
  KeyTable wanted;
  for (const std::string& key : keys) wanted.add(key);
  FrameWriter writer(frames.size(), 0);
  Entries kept;
  for (size_t row = 0; row < frames.size(); ++row) {
    Scraps scraps;
    kept.clear();
    try {
      for_each_entry(frames.checked(row), [&](bool is_list, Bytes entry) {
        if (wanted.find(read_entry(entry, scraps).key) != KeyTable::kMissing) kept.add(is_list, entry);
      });
    } catch (Fault& fault) {
      fault.row = row;
      throw;
    }
    writer.add(kept);
  }
  return writer.finish();
}

Frames with_features(const Frames& frames, const Frames& changes, const std::vector<std::string>& list_keys) {
  expect(frames.size() == changes.size(), "a row of changes for each record");
  KeyTable lists;
  for (const std::string& key : list_keys) lists.add(key);
  FrameWriter writer(frames.size(), 0);
  Entries entries;
  for (size_t row = 0; row < frames.size(); ++row) {
    Scraps scraps;
    KeyTable changed[2];  // Of the features, and of the feature lists.
    entries.clear();
    try {
      for_each_entry(changes.checked(row), [&](bool, Bytes bytes) {
        const Entry entry = read_entry(bytes, scraps);
        const bool is_list = lists.find(entry.key) != KeyTable::kMissing;
        changed[is_list].add({entry.key.begin(), entry.key.end()});
        entries.add(is_list, is_list ? as_feature_list(entry, scraps) : bytes);
      });
      for_each_entry(frames.checked(row), [&](bool is_list, Bytes bytes) {
        if (changed[is_list].find(read_entry(bytes, scraps).key) == KeyTable::kMissing)
          entries.add(is_list, bytes);
      });
    } catch (Fault& fault) {
      fault.row = row;
      throw;
    }
    writer.add(entries);
  }
  return writer.finish();
}

}  // namespace shardfeed
