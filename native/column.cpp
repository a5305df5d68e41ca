#include "column.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "even_strings.h"
#include "hash.h"

namespace shardfeed {
namespace {

// Up to kTileRows Features on their way into a column.
struct Tile {
  const Request& request;
  Span<Bytes> features;
  ParsedColumn& column;
  Workspace& workspace;
  int64_t* ends;  // Of each one's row, in the column's offsets.
  size_t at_fault = 0;

  // For a Feature that is not of the request's kind.
  void add_absent(size_t number, Kind found) {
    if (found != kNoKind) throw Fault{"wrong_kind", 0, found, request.key};
    if (!request.absent_is_empty)
      column.absent_rows.push<int64_t>(column.row_offsets.size() / 8 - 1 + number);
  }
};

// With hundreds of columns, the processor cannot follow them all. This asks for what the next tile will fill.
INLINE void prefetch_ahead(const void* place) {
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(place) + 448), 1, 2);
}

// Copies the packed values end to end, and leaves `ends` counted in the bytes of `into`.
template <Kind kKind>
void join_numbers(Tile& tile, Buffer& into) {
  Appender joined(into);
  const Span<Bytes> features = tile.features;
  int64_t* const ends = tile.ends;
  for (size_t i = 0; i < features.size; ++i) {
    const Bytes bytes = features[i];
    // The usual short Feature is two tags and two lengths, which follow from its size, and then the values.
    const size_t size = bytes.size - 4;
    if (size - 1 < 125 &&
        load<uint32_t>(bytes.data) ==
            (tag_of(kKind, kChunk) | 2 << 8 | kFirstChunk << 16) + size * 0x01000100 &&
        (kKind == kFloat ? size % 4 == 0 : bytes[size + 3] < 0x80)) {
      joined.append({bytes.data + 4, size});
    } else if (const Feature feature = read_feature(features[tile.at_fault = i], tile.workspace.scraps);
               feature.kind == kKind) {
      for_each_run(feature.list, kKind, [&](Bytes run) INLINED { joined.append(run); });
    } else {
      tile.add_absent(i, feature.kind);
    }
    ends[i] = joined.size();
  }
}

void add_floats(Tile& tile) {
  join_numbers<kFloat>(tile, tile.column.values);
  for (size_t i = 0; i < tile.features.size; ++i) tile.ends[i] >>= 2;
}

void add_integers(Tile& tile) {
  Buffer& joined = tile.workspace.joined;
  joined.keep(0);
  join_numbers<kInt64>(tile, joined);
  try {
    const uint64_t ceiling =
        tile.workspace.varints.decode(joined.bytes(), tile.column.values, tile.ends, tile.features.size);
    tile.column.ceiling = std::max(tile.column.ceiling, ceiling);
  } catch (const Fault& fault) {
    tile.at_fault = std::upper_bound(tile.ends, tile.ends + tile.features.size, fault.number) - tile.ends;
    throw;
  }
}

// Strings in any encoding and of any length, each copied straight to its place.
template <bool kHashed>
void add_any_strings(Tile& tile) {
  list_string_offsets(tile.column);
  const Request& request = tile.request;
  const Buckets buckets(kHashed ? request.buckets : 1, request.as_tensorflow);
  Appender values(tile.column.values), strings(kHashed ? tile.workspace.joined : tile.column.string_offsets);
  for (size_t i = 0; i < tile.features.size; ++i) {
    const Feature feature = read_feature(tile.features[tile.at_fault = i], tile.workspace.scraps);
    if (feature.kind == kBytes) {
      for_each_chunk(feature.list, [&](Bytes text) INLINED {
        if (request.utf8 && !is_utf8(text)) throw Fault{"not_utf8", 0, 0, request.key};
        if constexpr (kHashed) return values.push(buckets.of(text));
        values.append(text);
        strings.push(values.size());
      });
    } else if (kHashed && feature.kind == kInt64 && !request.only_strings) {
      for_each_run(feature.list, kInt64, [&](Bytes run) {
        for (WireReader in(run); in.more();) values.push(buckets.of_integer<int64_t>(in.varint()));
      });
    } else {
      tile.add_absent(i, feature.kind);
    }
    tile.ends[i] = kHashed ? values.size() / 8 : strings.size() / 8 - 1;
  }
}

// Ids and codes are often all of one size. Then nothing waits for a length, and no offsets need be stored.
INLINE bool add_strings_of_one_size(Bytes joined, Tile& tile) {
  ParsedColumn& column = tile.column;
  if (column.string_offsets.size() > 8 || joined.size < 2) return false;
  const uint32_t size = joined[1], step = size + 2;
  if (size > 32 || (column.alike_strings && size != column.alike_size)) return false;
  constexpr int kShift = 19;  // Enough to divide exactly, for as many bytes as a tile joins.
  const uint32_t inverse = (1 << kShift) / step + 1;
  auto strings_in = [=](uint32_t bytes) { return bytes * inverse >> kShift; };
  const size_t rows = tile.features.size, count = strings_in(joined.size), before = column.alike_strings;
  int64_t* const ends = tile.ends;
  uint32_t odd = 0;
  for (size_t i = 0; i < rows; ++i) odd |= strings_in(ends[i]) * step ^ static_cast<uint32_t>(ends[i]);
  uint8_t* const text = column.values.room(count * size);
  auto copy = [&](size_t width) INLINED {
    const uint8_t* from = joined.data;
    for (uint8_t* to = text; from != joined.data + count * step; from += step, to += size) {
      odd |= load<uint16_t>(from) ^ (size << 8 | kFirstChunk);
      std::memcpy(to, from + 2, width);
    }
  };
  size <= 8 ? copy(8) : copy(32);
  if (odd) return false;
  for (size_t i = 0; i < rows; ++i) ends[i] = before + strings_in(ends[i]);
  for (size_t at = 0; at < count * size; at += 64) prefetch_ahead(text + at);
  column.values.advance(count * size);
  column.alike_strings += count, column.alike_size = size;
  return true;
}

// For lists of under 128 bytes in the usual encoding, as wide tables have. Otherwise it adds nothing, and
// says so.
template <bool kHashed>
bool add_joined_strings(Tile& tile) {
  constexpr size_t kMostBytes = 128 * kTileRows + 256;
  uint8_t joined[kMostBytes];
  const Span<Bytes> features = tile.features;
  int64_t* const ends = tile.ends;
  size_t total = 0;
  for (size_t i = 0; i < features.size; ++i) {
    const uint8_t* const feature = features[i].data;
    const size_t size = features[i].size - 2;
    if (__builtin_expect(size < 0x80 && load<uint16_t>(feature) == (size << 8 | kFirstChunk), 1)) {
      std::memcpy(joined + total, feature + 2, 32);
      if (size > 32) std::memcpy(joined + total + 32, feature + 34, 32);
      if (size > 64) std::memcpy(joined + total + 64, feature + 66, 64);
      total += size;
    } else if (features[i].size || !tile.request.absent_is_empty) {
      return false;
    }
    ends[i] = total;
  }
  for (size_t i = 0; i < features.size; i += 8) prefetch_ahead(ends + i);
  // Tags and lengths are ASCII, so no character can span two strings.
  if (tile.request.utf8 && !is_utf8({joined, total})) return false;

  if (!kHashed && add_strings_of_one_size({joined, total}, tile)) return true;
  list_string_offsets(tile.column);

  ParsedColumn& column = tile.column;
  const Buckets buckets(kHashed ? tile.request.buckets : 1, tile.request.as_tensorflow);
  Buffer& items = kHashed ? column.values : column.string_offsets;  // Either has eight bytes for each string.
  uint8_t* const text = kHashed ? nullptr : column.values.room(total + 128) - column.values.size();
  auto* const added = reinterpret_cast<int64_t*>(items.room(4 * total + 8));
  // Where a string ends, how many have, plus one. A row that ends elsewhere was no whole list.
  uint16_t ended[kMostBytes];
  std::fill_n(ended, total + 1, 0);
  ended[0] = 1;
  size_t count = 0, text_size = column.values.size();
  for (size_t at = 0; at < total;) {
    const size_t size = joined[at + 1];
    if (joined[at] != kFirstChunk) return false;
    if (kHashed || __builtin_expect(size > 16, 0)) {
      if (size + 2 > total - at || size >= 0x80) return false;
    }
    if constexpr (kHashed) {
      added[count] = buckets.of({joined + at + 2, size});
    } else {
      std::memcpy(text + text_size, joined + at + 2, 16);
      for (size_t done = 16; done < size; done += 16)
        std::memcpy(text + text_size + done, joined + at + 2 + done, 16);
      prefetch_ahead(text + text_size);
      added[count] = text_size += size;
    }
    prefetch_ahead(added + count);
    at += 2 + size;
    ended[at] = ++count + 1;
  }
  const int64_t before = items.size() / 8 - (kHashed ? 0 : 1);
  for (size_t i = 0; i < features.size; ++i) {
    const int64_t strings = ended[ends[i]];
    if (!strings) return false;
    ends[i] = before - 1 + strings;
  }
  if (!kHashed) column.values.advance(text_size - column.values.size());
  items.advance(8 * count);
  return true;
}

// Goes on with a column that `add_strings_of_one_size` began, without joining the lists first.
bool add_even_strings([[maybe_unused]] Tile& tile) {
#if defined(__x86_64__)
  ParsedColumn& column = tile.column;
  const size_t rows = tile.features.size, before = column.alike_strings, size = column.alike_size;
  if (!before || !rows || !has_avx512()) return false;
  uint8_t* const text = column.values.room(64 * rows);
  if (!copy_even_strings(tile.features, size, tile.request.absent_is_empty, text, before, tile.ends))
    return false;
  const size_t after = tile.ends[rows - 1], bytes = (after - before) * size;
  // Without the lengths between them, two halves of a character would pass as UTF-8. So only ASCII does.
  if (tile.request.utf8 && std::accumulate(text, text + bytes, uint8_t{0}, std::bit_or<uint8_t>()) >= 0x80)
    return false;
  for (size_t i = 0; i < rows; i += 8) prefetch_ahead(tile.ends + i);
  column.values.advance(bytes);
  column.alike_strings = after;
  return true;
#else
  return false;
#endif
}

template <bool kHashed>
void add_strings(Tile& tile) {
  if (!kHashed && add_even_strings(tile)) return;
  if (!vectorised([&] { return add_joined_strings<kHashed>(tile); })) add_any_strings<kHashed>(tile);
}

// `row` is as for `add_records`.
void add_rows(const Request& request, Span<Bytes> features, ParsedColumn& column, Workspace& workspace,
              size_t& row) {
  auto* const ends = reinterpret_cast<int64_t*>(column.row_offsets.room(8 * features.size));
  Tile tile = {request, features, column, workspace, ends};
  try {
    if (request.absent_is_empty &&
        std::all_of(features.begin(), features.end(), [](Bytes one) { return !one.size; })) {
      std::fill_n(ends, features.size, int64_t{ends[-1]});
    } else if (request.kind == kBytes) {
      request.buckets ? add_strings<true>(tile) : add_strings<false>(tile);
    } else {
      request.kind == kFloat ? add_floats(tile) : add_integers(tile);
    }
  } catch (const Fault&) {
    row += tile.at_fault;
    throw;
  }
  column.row_offsets.advance(8 * features.size);
}

}  // namespace

ParsedColumn empty_column(const Request& request, size_t records) {
  ParsedColumn column;
  column.values.reserve(64 * std::min(records, kTileRows));  // Enough for most columns' first tile.
  column.row_offsets.reserve(8 * (records + 1));
  column.row_offsets.push<int64_t>(0);
  if (request.kind == kBytes && !request.buckets) column.string_offsets.push<int64_t>(0);
  if (request.is_list) column.step_offsets.push<int64_t>(0);
  return column;
}

void add_records(const Request& request, Span<Bytes> found, ParsedColumn& column, Workspace& workspace,
                 size_t& row) {
  if (!request.is_list) return add_rows(request, found, column, workspace, row);
  std::vector<Bytes>& steps = workspace.steps;
  for (Bytes list : found) {
    size_t step = 0;
    auto add_steps = [&] {
      add_rows(request, {steps.data(), steps.size()}, column, workspace, step);
      steps.clear();
    };
    for_each_chunk(list, [&](Bytes feature) {
      steps.push_back(feature);
      if (steps.size() == kTileRows) add_steps();
    });
    add_steps();
    column.step_offsets.push<int64_t>(column.row_offsets.size() / 8 - 1);
    ++row;
  }
}

void list_string_offsets(ParsedColumn& column) {
  const size_t count = std::exchange(column.alike_strings, 0);
  for (size_t i = 1; i <= count; ++i) column.string_offsets.push<int64_t>(i * column.alike_size);
}

void keep_rows(const Request& request, ParsedColumn& column, size_t rows) {
  auto last_of = [](const Buffer& numbers) { return load<size_t>(numbers.data() + numbers.size() - 8); };
  column.row_offsets.keep(8 * (rows + 1));
  const size_t values = last_of(column.row_offsets);
  if (column.alike_strings) {
    column.values.keep((column.alike_strings = values) * column.alike_size);
  } else if (column.string_offsets.size()) {
    column.string_offsets.keep(8 * (values + 1));
    column.values.keep(last_of(column.string_offsets));
  } else {
    column.values.keep(values * (request.kind == kFloat ? 4 : 8));
  }
  Buffer& absent = column.absent_rows;
  while (absent.size() && last_of(absent) >= rows) absent.keep(absent.size() - 8);
}

void copy_new_values(const ParsedColumn& column, ParsedColumn& copy) {
  copy.values.reserve(column.values.usable());
  const size_t size = column.values.size() / 64 * 64 - copy.values.size();
  const uint8_t* const from = column.values.data() + copy.values.size();
  uint8_t* const to = copy.values.room(size);
#if defined(__x86_64__)
  // Whole lines go past the cache, so that what they replace is not fetched first.
  for (size_t at = 0; at < size; at += 16)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), load<__m128i>(from + at));
#else
  std::memcpy(to, from, size);
#endif
  copy.values.advance(size);
}

void copy_the_rest(const ParsedColumn& column, ParsedColumn& copy) {
#if defined(__x86_64__)
  _mm_sfence();  // Other threads must see those lines.
#endif
  for (auto part : {&ParsedColumn::values, &ParsedColumn::string_offsets, &ParsedColumn::row_offsets,
                    &ParsedColumn::step_offsets, &ParsedColumn::absent_rows}) {
    const size_t done = (copy.*part).size(), size = (column.*part).size();
    if (size > done) (copy.*part).append({(column.*part).data() + done, size - done});
  }
  copy.alike_strings = column.alike_strings, copy.alike_size = column.alike_size,
  copy.ceiling = column.ceiling;
}

int64_t step_of(const Buffer& offsets) {
  const Ints all = {reinterpret_cast<const int64_t*>(offsets.data()), offsets.size() / 8};
  if (all.size < 2 || all[all.size - 1] != all[1] * static_cast<int64_t>(all.size - 1)) return -1;
  int64_t differences = 0;
  for (size_t i = 1; i < all.size; ++i) differences |= (all[i] - all[i - 1]) ^ all[1];
  return differences ? -1 : all[1];
}

}  // namespace shardfeed
