// The parser of any protobuf, and the varints under it. tests/schema/test_messages.py compares it with
// protobuf.
#include <cstdio>
#include <cstdlib>

#include "encode.h"
#include "message.h"

namespace shardfeed {
namespace {

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "broken: %s\n", what);
  std::abort();
}

Frames framed(const std::vector<std::string>& payloads) {
  FrameWriter writer(payloads.size(), 0);
  for (const std::string& payload : payloads) {
    writer.add(payload.size(), [&](uint8_t* to) { std::copy(payload.begin(), payload.end(), to); });
  }
  return writer.finish();
}

// Every kind of field, and the same again inside each kind of submessage.
void add_fields(std::vector<Field>& fields, size_t parent, int depth) {
  using Type = FieldType;
  auto add = [&](uint32_t number, Type type, bool repeated, uint32_t oneof = 0) {
    fields.push_back({parent, number, type, repeated, false, oneof, true});
    return fields.size() - 1;
  };
  fields[add(1, Type::kEnum, false, 1)].members = {{-3, -1}, {1, 2}};
  fields[add(2, Type::kDouble, false)].absent = "12345678";
  add(3, Type::kSint32, true);
  const size_t map = add(4, Type::kMessage, true);
  fields[map].is_map = true;
  fields.push_back({map, 1, depth ? Type::kString : Type::kSint64, false, false, 0, true});
  fields.push_back({map, 2, Type::kEnum, false, false, 0, true, false, "", {{0, 5}}});
  fields[add(6, Type::kString, false, 1)].utf8 = true;
  add(9, Type::kFloat, true), add(10, Type::kBool, false, 1), add(200, Type::kBytes, true);
  if (!depth) return;
  for (size_t inner :
       {add(5, Type::kMessage, false, 1), add(7, Type::kGroup, true), add(8, Type::kMessage, true)}) {
    add_fields(fields, inner, depth - 1);
  }
}

int64_t last_of(const Buffer& offsets) { return load<int64_t>(offsets.data() + offsets.size() - 8); }

}  // namespace

void fuzz_message(Bytes payload) {
  static const std::vector<Field> fields = [] {
    std::vector<Field> all(1);
    add_fields(all, 0, 1);
    return all;
  }();
  static const MessageParser parser(fields);
  const std::string once = string_of(payload);
  try {
    const auto columns = parser.parse(framed({"", once, once + once}));
    const Frames rewritten = parser.rewrite(framed({"", once, once + once}));
    require(string_of(parser.rewrite(rewritten).packed().first) == string_of(rewritten.packed().first),
            "rewriting");
    std::vector<size_t> counts = {3};
    for (size_t place = 1; place < fields.size(); ++place) {
      const FieldColumn& column = columns[place];
      const size_t owners = counts[fields[place].parent];
      const bool repeated = fields[place].repeated;
      require(repeated ? column.offsets.size() == 8 * (owners + 1) : column.is_set.size() == owners,
              "a row each");
      counts.push_back(repeated ? last_of(column.offsets) : owners);
      if (column.string_offsets.size()) {
        require(column.string_offsets.size() == 8 * (counts[place] + 1), "a string for each value");
        require(static_cast<size_t>(last_of(column.string_offsets)) == column.values.size(),
                "the strings' end");
      } else if (counts[place]) {
        const size_t width = column.values.size() / counts[place];
        require(width * counts[place] == column.values.size() && (width == 1 || width == 4 || width == 8),
                "width");
      }
    }
  } catch (const Fault& fault) {
    require(fault.row == 1, "what parses once parses twice, and an empty message always does");
  }
}

}  // namespace shardfeed
