#include "message.h"

#include <algorithm>
#include <string_view>
#include <tuple>

#include "parse.h"
#include "varints.h"
#include "wire.h"

namespace shardfeed {
namespace {

constexpr size_t kLowTags = 1024;
// Records are taken in groups of about this size, which stay in the cache from one level to the next.
constexpr size_t kGroupBytes = 64 << 10;

bool is_message(FieldType type) { return type == FieldType::kMessage || type == FieldType::kGroup; }

// The bits that a column holds for a number as it was stored.
uint64_t number_of(FieldType type, uint64_t stored) {
  if (type == FieldType::kBool) return stored != 0;
  if (format_of(type).width == 4) stored = static_cast<uint32_t>(stored);
  const bool zigzag = type == FieldType::kSint32 || type == FieldType::kSint64;
  return zigzag ? stored >> 1 ^ (0 - (stored & 1)) : stored;
}

uint64_t read_number(WireReader& in, FieldType type) {
  const WireType wire = format_of(type).wire;
  if (wire == kVarint) return number_of(type, in.varint());
  return wire == kFixed64 ? load<uint64_t>(in.take(8).data) : load<uint32_t>(in.take(4).data);
}

void store_number(uint8_t* to, size_t width, uint64_t number) {
  if (width == 8) return store(to, number);
  width == 4 ? store(to, static_cast<uint32_t>(number)) : store(to, static_cast<uint8_t>(number));
}

// A closed enum treats any other number as an unknown field.
bool accepts(const Field& field, uint64_t number) {
  if (field.members.empty()) return true;
  const auto value = static_cast<int32_t>(number);
  const auto range = std::partition_point(field.members.begin(), field.members.end(),
                                          [&](const auto& members) { return members.second < value; });
  return range != field.members.end() && range->first <= value;
}

Bytes read_group(WireReader& in, uint64_t tag) {
  for (const uint8_t* const start = in.position();;) {
    const uint8_t* const end = in.position();
    const uint64_t inner = in.varint();
    if (inner == tag + 1) return {start, static_cast<size_t>(end - start)};
    in.skip(inner);
  }
}

// Part of a string or message. `owner` counts the field's values in this group of records.
struct Piece {
  Bytes bytes;
  size_t owner;
};

}  // namespace

MessageParser::MessageParser(std::vector<Field> fields) : fields_(std::move(fields)), nodes_(fields_.size()) {
  expect(!fields_.empty() && fields_[0].type == FieldType::kMessage, "the first field is the record");
  std::vector<size_t> depths(fields_.size());
  for (uint32_t place = 1; place < fields_.size(); ++place) {
    Field& field = fields_[place];
    expect(field.parent < place && is_message(fields_[field.parent].type), "bad parent");
    expect((depths[place] = depths[field.parent] + 1) <= kDeepestField + 1, "fields nest too deeply");
    expect(field.type >= FieldType::kDouble && field.type <= FieldType::kSint64, "unknown type");
    expect(field.number > 0 && field.number < 1 << 29 && !(field.repeated && field.oneof), "bad field");
    const auto [wire, width] = format_of(field.type);
    if (width) field.absent.resize(8);
    Action action = Action::kOther;
    if (field.repeated && wire == kChunk) action = Action::kAddChunk;
    if (!field.repeated && !field.oneof && wire == kFixed64) action = Action::kSet8;
    if (!field.repeated && !field.oneof && wire == kFixed32) action = Action::kSet4;

    Node& parent = nodes_[field.parent];
    parent.children.push_back(place);
    auto define = [&](uint32_t tag) {
      if (tag < kLowTags && tag >= parent.low_tags.size()) parent.low_tags.resize(tag + 1);
      (tag < kLowTags ? parent.low_tags[tag] : parent.high_tags[tag]) = {action, place};
    };
    define(tag_of(field.number, wire));
    if (field.repeated && width)
      define(tag_of(field.number, kChunk));  // Packed or not, whatever is declared.
  }
  for (size_t place = 0; place < fields_.size(); ++place) {
    const bool may_be_map = place && fields_[place].repeated && nodes_[place].children.size() >= 2;
    expect(!fields_[place].is_map || may_be_map, "a map needs a key and a value");
  }
}

// One call of `parse`.
class MessageParser::Pass {
 public:
  explicit Pass(const MessageParser& parser)
      : fields_(parser.fields_), nodes_(parser.nodes_), columns_(fields_.size()), states_(fields_.size()) {
    for (size_t place = 0; place < fields_.size(); ++place) {
      const Field& field = fields_[place];
      if (field.repeated) columns_[place].offsets.push<int64_t>(0);
      if (field.wanted && !format_of(field.type).width) columns_[place].string_offsets.push<int64_t>(0);
    }
  }

  void add_records(const Frames& frames, size_t first, size_t end) {
    states_[0].pieces.clear();
    for (size_t row = first; row < end; ++row) states_[0].pieces.push_back({frames[row], row - first});
    finish(0, end - first);
  }

  std::vector<FieldColumn>& columns() { return columns_; }

 private:
  // Of one field, in this group of records. The pointers lead into its column, and count by the parent's
  // values.
  struct State {
    uint8_t *values, *is_set;
    int64_t* counts;
    std::vector<Piece> pieces;
  };

  // Makes room in a field's column for `count` of its parent's values.
  void begin(size_t place, size_t count) {
    const Field& field = fields_[place];
    FieldColumn& column = columns_[place];
    State& state = states_[place];
    state.pieces.clear();
    auto zeros = [](Buffer& buffer, size_t size) {
      auto* const start = static_cast<uint8_t*>(std::memset(buffer.room(size), 0, size));
      buffer.advance(size);
      return start;
    };
    if (field.repeated) {
      state.counts = reinterpret_cast<int64_t*>(zeros(column.offsets, 8 * count));
      return;
    }
    state.is_set = zeros(column.is_set, count);
    if (const size_t width = format_of(field.type).width) {
      state.values = zeros(column.values, width * count);
      const auto absent = load<uint64_t>(bytes_of(field.absent).data);
      for (size_t i = 0; absent && i < count; ++i) store_number(state.values + width * i, width, absent);
    }
  }

  // A field's pieces are all known, and make up `count` values.
  void finish(size_t place, size_t count) {
    if (columns_[place].string_offsets.size()) copy_strings(place, count);
    const Node& node = nodes_[place];
    if (node.children.empty()) return;
    for (size_t child : node.children) begin(child, count);
    for (const Piece& piece : states_[place].pieces) walk(node, piece);
    for (size_t child : node.children) {
      State& state = states_[child];
      if (fields_[child].is_map) keep_last_entries(child, count);
      if (fields_[child].repeated) {
        for (size_t i = 0; i < count; ++i) state.counts[i] += (state.counts + i)[-1];
      }
      finish(child, fields_[child].repeated ? state.pieces.size() : count);
    }
  }

  INLINE void walk(const Node& node, Piece piece) {
    const Span<Meaning> low = {node.low_tags.data(), node.low_tags.size()};
    State* const states = states_.data();
    for (WireReader in(piece.bytes); in.more();) {
      const uint64_t tag = in.varint();
      Meaning meaning;
      if (__builtin_expect(tag < low.size, 1)) {
        meaning = low[tag];
      } else if (const auto high = node.high_tags.find(tag); high != node.high_tags.end()) {
        meaning = high->second;
      }
      State& state = states[meaning.field];
      if (meaning.action == Action::kSet8) {
        std::memcpy(state.values + 8 * piece.owner, in.take(8).data, 8);
        state.is_set[piece.owner] = 1;
      } else if (meaning.action == Action::kSet4) {
        std::memcpy(state.values + 4 * piece.owner, in.take(4).data, 4);
        state.is_set[piece.owner] = 1;
      } else if (meaning.action == Action::kAddChunk) {
        state.pieces.push_back({in.chunk(), state.pieces.size()});
        ++state.counts[piece.owner];
      } else if (meaning.action == Action::kOther) {
        in = take_value(in, tag, meaning.field, piece.owner);
      } else {
        in.skip(tag);
      }
    }
  }

  // By value, so that the caller's reader can stay in registers.
  __attribute__((noinline)) WireReader take_value(WireReader in, uint64_t tag, size_t place, size_t owner) {
    const Field& field = fields_[place];
    State& state = states_[place];
    const auto [wire, width] = format_of(field.type);
    if (field.repeated && width) {
      const uint8_t* const start = in.position();
      Bytes run;
      if ((tag & 7) == kChunk) {
        run = in.chunk();
      } else {
        in.skip(tag);
        run = {start, static_cast<size_t>(in.position() - start)};
      }
      state.counts[owner] += add_numbers(field, run, columns_[place].values);
    } else if (field.repeated) {
      state.pieces.push_back({read_group(in, tag), state.pieces.size()});
      ++state.counts[owner];
    } else if (width) {
      const uint64_t number = read_number(in, field.type);
      if (!accepts(field, number)) return in;
      choose(place, owner);
      store_number(state.values + width * owner, width, number);
    } else {
      if (!is_message(field.type)) clear(place, owner);  // Strings replace each other, and messages merge.
      choose(place, owner);
      state.pieces.push_back({wire == kGroup ? read_group(in, tag) : in.chunk(), owner});
    }
    return in;
  }

  // Appends packed numbers, and returns how many it kept.
  size_t add_numbers(const Field& field, Bytes run, Buffer& values) {
    const auto [wire, width] = format_of(field.type);
    if (wire != kVarint) {
      if (run.size % width) throw_malformed();
      values.append(run);
      return run.size / width;
    }
    size_t kept = 0;
    auto add = [&, size = width](uint64_t stored) {
      const uint64_t number = number_of(field.type, stored);
      if (!accepts(field, number)) return;
      store_number(values.room(size), size, number);
      values.advance(size);
      ++kept;
    };
    if (run.size < 32) {
      for (WireReader in(run); in.more();) add(in.varint());
      return kept;
    }
    if (run[run.size - 1] >= 0x80) throw_malformed();
    decoded_.keep(0);
    varints_.decode(run, decoded_, nullptr, 0);
    for (size_t at = 0; at < decoded_.size(); at += 8) add(load<uint64_t>(decoded_.data() + at));
    return kept;
  }

  // Marks a field as set, and so clears the rest of its oneof.
  void choose(size_t place, size_t owner) {
    const Field& field = fields_[place];
    if (field.oneof && !states_[place].is_set[owner]) {
      for (size_t sibling : nodes_[field.parent].children) {
        if (fields_[sibling].oneof == field.oneof) clear(sibling, owner);
      }
    }
    states_[place].is_set[owner] = 1;
  }

  void clear(size_t place, size_t owner) {
    State& state = states_[place];
    if (!std::exchange(state.is_set[owner], 0)) return;
    const Field& field = fields_[place];
    if (const size_t width = format_of(field.type).width) {
      std::memcpy(state.values + width * owner, field.absent.data(), width);
    }
    while (!state.pieces.empty() && state.pieces.back().owner == owner) state.pieces.pop_back();
  }

  // Of a map's entries with one key only the last counts, and none whose value a closed enum refuses.
  void keep_last_entries(size_t place, size_t owners) {
    const Field &key = fields_[nodes_[place].children[0]], &value = fields_[nodes_[place].children[1]];
    const FieldFormat format = format_of(key.type);
    State& state = states_[place];
    std::vector<std::tuple<uint64_t, std::string_view, size_t>> keys;  // With each entry's place.
    std::vector<size_t> winners;
    size_t next = 0, kept = 0;
    for (size_t owner = 0; owner < owners; ++owner) {
      keys.clear(), winners.clear();
      for (const size_t end = next + state.counts[owner]; next < end; ++next) {
        uint64_t number = 0;
        Bytes text;
        bool accepted = true;
        for (WireReader in(state.pieces[next].bytes); in.more();) {
          const uint64_t tag = in.varint();
          if (tag == tag_of(1, format.wire) && format.width) {
            number = read_number(in, key.type);
          } else if (tag == tag_of(1, format.wire)) {
            text = in.chunk();
          } else if (tag == tag_of(2, kVarint)) {
            accepted &= accepts(value, in.varint());
          } else {
            in.skip(tag);
          }
        }
        const std::string_view name(reinterpret_cast<const char*>(text.data), text.size);
        if (accepted) keys.emplace_back(number, name, next);
      }
      std::sort(keys.begin(), keys.end());
      for (size_t i = 0; i < keys.size(); ++i) {
        const auto& [number, name, entry] = keys[i];
        const bool replaced =
            i + 1 < keys.size() && std::get<0>(keys[i + 1]) == number && std::get<1>(keys[i + 1]) == name;
        if (!replaced) winners.push_back(entry);
      }
      std::sort(winners.begin(), winners.end());
      for (size_t entry : winners) {
        state.pieces[kept] = {state.pieces[entry].bytes, kept};
        ++kept;
      }
      state.counts[owner] = winners.size();
    }
    state.pieces.resize(kept);
  }

  void copy_strings(size_t place, size_t count) {
    const Field& field = fields_[place];
    FieldColumn& column = columns_[place];
    const std::vector<Piece>& pieces = states_[place].pieces;
    auto piece = pieces.begin();
    for (size_t owner = 0; owner < count; ++owner) {
      const size_t start = column.values.size();
      if (piece == pieces.end() || piece->owner != owner) column.values.append(bytes_of(field.absent));
      for (; piece != pieces.end() && piece->owner == owner; ++piece) column.values.append(piece->bytes);
      if (field.utf8 && !is_utf8({column.values.data() + start, column.values.size() - start})) {
        throw Fault{"not_utf8", 0, static_cast<int64_t>(place)};
      }
      column.string_offsets.push<int64_t>(column.values.size());
    }
  }

  const std::vector<Field>& fields_;
  const std::vector<Node>& nodes_;
  std::vector<FieldColumn> columns_;
  std::vector<State> states_;
  VarintDecoder varints_;
  Buffer decoded_;
};

std::vector<FieldColumn> MessageParser::parse(const Frames& frames) const {
  Pass pass(*this);
  for (size_t first = 0, end = 0; first < frames.size(); first = end) {
    for (size_t bytes = 0; end < frames.size() && bytes < kGroupBytes; ++end) {
      frames.prefetch(end + 8);
      bytes += frames.checked(end).size + kFramingBytes;
    }
    try {
      pass.add_records(frames, first, end);
    } catch (const Fault&) {
      // Below the first level nothing knows its record, so each is tried alone.
      for (size_t row = first; row < end; ++row) {
        try {
          Pass(*this).add_records(frames, row, row + 1);
        } catch (Fault& fault) {
          fault.row = row;
          throw;
        }
      }
      throw;
    }
    if (first > 0 || end == frames.size()) continue;
    const double growth = 1.125 * growth_after(frames, end);
    for (FieldColumn& column : pass.columns()) {
      for (Buffer* buffer : {&column.values, &column.string_offsets, &column.offsets, &column.is_set}) {
        if (buffer->size()) buffer->reserve(static_cast<size_t>(buffer->size() * growth));
      }
    }
  }
  return std::move(pass.columns());
}

}  // namespace shardfeed
