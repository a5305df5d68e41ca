// Writing parsed columns back as protobufs. Nothing but those columns is read, so nothing else can leak: no
// unknown field, and no value that a later one had replaced.
#include <algorithm>

#include "encode.h"
#include "message.h"
#include "wire.h"

namespace shardfeed {

class MessageParser::Rewriter {
 public:
  Rewriter(const MessageParser& parser, const std::vector<FieldColumn>& columns)
      : fields_(parser.fields_), nodes_(parser.nodes_), columns_(columns) {}

  // It is valid until the next call.
  Bytes record(size_t row) {
    out_.keep(0);
    add_content(0, row);
    return out_.bytes();
  }

 private:
  static constexpr size_t kLongestVarint = 10;

  // From which to which item belong to the `owner`th value.
  static std::pair<size_t, size_t> span_of(const Buffer& offsets, size_t owner) {
    expect(8 * (owner + 2) <= offsets.size(), "a column is too short");
    return {load<int64_t>(offsets.data() + 8 * owner), load<int64_t>(offsets.data() + 8 * owner + 8)};
  }

  static Bytes part_of(const Buffer& buffer, size_t start, size_t end) {
    expect(start <= end && end <= buffer.size(), "a column is too short");
    return {buffer.data() + start, end - start};
  }

  // The inside of a string or message: the `item`th of its column.
  void add_content(size_t place, size_t item) {
    if (fields_[place].wanted) {
      const auto [start, end] = span_of(columns_[place].string_offsets, item);
      return out_.append(part_of(columns_[place].values, start, end));
    }
    for (size_t child : nodes_[place].children) {
      if (fields_[child].on_route) add_field(child, item);
    }
  }

  void add_field(size_t place, size_t owner) {
    const Field& field = fields_[place];
    if (!field.repeated) {
      if (part_of(columns_[place].is_set, owner, owner + 1)[0]) add_value(place, owner);
      return;
    }
    const auto [first, end] = span_of(columns_[place].offsets, owner);
    if (!format_of(field.type).width) {
      for (size_t item = first; item < end; ++item) add_value(place, item);
    } else if (first < end) {
      const size_t start = open_chunk(field.number);
      for (size_t item = first; item < end; ++item) add_number(place, item);
      close_chunk(start);
    }
  }

  void add_value(size_t place, size_t item) {
    const Field& field = fields_[place];
    const WireType wire = format_of(field.type).wire;
    if (wire == kChunk) {
      const size_t start = open_chunk(field.number);
      add_content(place, item);
      return close_chunk(start);
    }
    add_varint(tag_of(field.number, wire));
    if (wire != kGroup) return add_number(place, item);
    add_content(place, item);
    add_varint(tag_of(field.number, kGroupEnd));
  }

  void add_number(size_t place, size_t item) {
    const Field& field = fields_[place];
    const auto [wire, width] = format_of(field.type);
    // Where the one question is whether it is set, any value that the field accepts will do.
    int64_t number = field.members.empty() ? 0 : field.members[0].first;
    if (field.wanted) {
      const uint8_t* const at = part_of(columns_[place].values, width * item, width * (item + 1)).data;
      number = width == 8 ? load<int64_t>(at) : width == 4 ? load<int32_t>(at) : *at;
    }
    const auto bits = static_cast<uint64_t>(number);
    if (wire == kFixed64) return out_.push(bits);
    if (wire == kFixed32) return out_.push(static_cast<uint32_t>(bits));
    if (field.type == FieldType::kUint32) return add_varint(static_cast<uint32_t>(bits));
    const bool zigzag = field.type == FieldType::kSint32 || field.type == FieldType::kSint64;
    add_varint(zigzag ? bits << 1 ^ (0 - (bits >> 63)) : bits);
  }

  void add_varint(uint64_t value) {
    uint8_t* const start = out_.room(kLongestVarint);
    out_.advance(put_varint(start, value) - start);
  }

  // A chunk's size comes before its content, but is known only afterwards. The content then moves up.
  size_t open_chunk(uint32_t number) {
    add_varint(tag_of(number, kChunk));
    return out_.size();
  }

  void close_chunk(size_t start) {
    const size_t size = out_.size() - start, head = varint_size(size);
    uint8_t* const content = out_.room(head) - size;
    std::memmove(content + head, content, size);
    put_varint(content, size);
    out_.advance(head);
  }

  const std::vector<Field>& fields_;
  const std::vector<Node>& nodes_;
  const std::vector<FieldColumn>& columns_;
  Buffer out_;
};

Frames MessageParser::rewrite(const Frames& frames) const {
  const std::vector<FieldColumn> columns = parse(frames);
  Rewriter rewriter(*this, columns);
  FrameWriter writer(frames.size(), 0);
  for (size_t row = 0; row < frames.size(); ++row) {
    const Bytes record = rewriter.record(row);
    writer.add(record.size, [&](uint8_t* to) { std::copy(record.begin(), record.end(), to); });
  }
  return writer.finish();
}

}  // namespace shardfeed
