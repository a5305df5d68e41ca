#include "join.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardfeed {
namespace {

// Most lists are no longer. Copying so many, whatever the length, spares the processor a wrong guess.
constexpr int64_t kIdsAtOnce = 4;

Ints ints_of(const Buffer& buffer) {
  return {reinterpret_cast<const int64_t*>(buffer.data()), buffer.size() / 8};
}

INLINE bool are_within(Ints values, int64_t least, int64_t most) {
  const uint64_t range = static_cast<uint64_t>(most) - least;
  uint64_t outside = 0;
  for (uint64_t value : values) outside |= value - least > range;
  return !outside;
}

INLINE void expect_joinable(bool condition) {
  if (!condition) throw Fault{"not_joinable"};
}

INLINE void expect_step(const Buffer& given, int64_t step) {
  const Ints offsets = ints_of(given);
  int64_t differences = 0;
  for (size_t i = 1; i < offsets.size; ++i) differences |= (offsets[i] - offsets[i - 1]) ^ step;
  expect_joinable(!differences);
}

// `to` is the first row's place for this column, in a matrix of so many columns.
template <class Number>
INLINE void write_column(const uint8_t* from, size_t rows, size_t length, float* to, size_t width) {
  if (length == 1) {
    for (size_t row = 0; row < rows; ++row) to[row * width] = load<Number>(from + row * sizeof(Number));
    return;
  }
  for (size_t row = 0; row < rows; ++row, to += width) {
    for (size_t i = 0; i < length; ++i, from += sizeof(Number)) to[i] = load<Number>(from);
  }
}

INLINE bool fit_float32(Bytes doubles) {
  bool overflows = false;
  for (size_t at = 0; at < doubles.size; at += 8) {
    const double magnitude = std::abs(load<double>(doubles.data + at));
    overflows |= (magnitude > std::numeric_limits<float>::max()) & (magnitude != HUGE_VAL);
  }
  return !overflows;
}

INLINE void add_matrix_rows(const Join& join, const std::vector<Request>& requests,
                            std::vector<ParsedColumn>& columns, size_t rows, Joined& joined) {
  // Checked before any room is taken, since a length that the records do not bear out may be of any size.
  size_t width = 0;
  for (const JoinMember& member : join.members) {
    ParsedColumn& column = columns[member.request];
    const Kind kind = requests[member.request].kind;
    expect_step(column.row_offsets, kind == kBytes ? 1 : member.length);
    if (kind == kInt64) expect_joinable(are_within(ints_of(column.values), member.least, member.most));
    if (kind == kBytes) {
      if (column.alike_strings) expect_joinable(column.alike_size == 8 * static_cast<size_t>(member.length));
      expect_step(column.string_offsets, 8 * member.length);
      expect_joinable(fit_float32(column.values.bytes()));
    }
    width += member.length;
  }
  auto* to = reinterpret_cast<float*>(joined.values.room(4 * rows * width));
  for (const JoinMember& member : join.members) {
    const uint8_t* const from = columns[member.request].values.data();
    const Kind kind = requests[member.request].kind;
    if (kind == kFloat) write_column<float>(from, rows, member.length, to, width);
    if (kind == kInt64) write_column<int64_t>(from, rows, member.length, to, width);
    if (kind == kBytes) write_column<double>(from, rows, member.length, to, width);
    to += member.length;
  }
  joined.values.advance(4 * rows * width);
}

INLINE void write_bags(Span<IdLists> features, size_t rows, Joined& bags) {
  size_t total = 0;
  for (size_t number = 0; number < features.size; ++number) {
    const IdLists& feature = features[number];
    const Ints used = {feature.ids.data + feature.offsets[0],
                       static_cast<size_t>(feature.offsets[rows] - feature.offsets[0])};
    if (!are_within(used, 0, feature.size - 1)) throw Fault{"id_outside", 0, static_cast<int64_t>(number)};
    total += used.size;
  }
  static_assert(8 * kIdsAtOnce <= Buffer::kSlack);
  auto* to = reinterpret_cast<uint64_t*>(bags.values.room(8 * total));
  const auto* const first = reinterpret_cast<uint64_t*>(bags.values.data());
  auto* lengths = reinterpret_cast<int32_t*>(bags.lengths.room(4 * rows * features.size));
  auto* const ends = reinterpret_cast<int64_t*>(bags.offsets.room(8 * rows));
  using SomeIds = uint64_t __attribute__((vector_size(8 * kIdsAtOnce)));
  for (size_t row = 0; row < rows; ++row) {
    uint64_t shift = 0;
    for (const IdLists& feature : features) {
      const int64_t start = feature.offsets[row], length = feature.offsets[row + 1] - start;
      const int64_t* const from = feature.ids.data + start;
      if (length <= kIdsAtOnce && start + kIdsAtOnce <= static_cast<int64_t>(feature.ids.size)) {
        SomeIds ids;
        std::memcpy(&ids, from, sizeof ids);
        ids += shift;
        std::memcpy(to, &ids, sizeof ids);
      } else {
        expect(length <= INT32_MAX, "a list is too long");
        for (int64_t i = 0; i < length; ++i) to[i] = from[i] + shift;
      }
      to += length, *lengths++ = length, shift += feature.size;
    }
    ends[row] = to - first;
  }
  bags.values.advance(8 * total);
  bags.lengths.advance(4 * rows * features.size);
  bags.offsets.advance(8 * rows);
}

}  // namespace

void add_bags(Span<IdLists> features, size_t rows, Joined& bags) {
  vectorised([&] { write_bags(features, rows, bags); });
}

void move_rows(const Join& join, const std::vector<Request>& requests, std::vector<ParsedColumn>& columns,
               size_t rows, Joined& joined) {
  if (join.makes_bags) {
    std::vector<IdLists> features;
    features.reserve(join.members.size());
    for (const JoinMember& member : join.members) {
      const ParsedColumn& column = columns[member.request];
      if (member.length >= 0) expect_step(column.row_offsets, member.length);
      // A buffer can be read past its end, so even the last rows are copied the quick way.
      const Ints ids = {ints_of(column.values).data, column.values.size() / 8 + kIdsAtOnce};
      features.push_back({ids, ints_of(column.row_offsets).data, member.most + 1});
    }
    add_bags({features.data(), features.size()}, rows, joined);
  } else {
    vectorised([&] { add_matrix_rows(join, requests, columns, rows, joined); });
  }
  for (const JoinMember& member : join.members)
    keep_rows(requests[member.request], columns[member.request], 0);
}

}  // namespace shardfeed
