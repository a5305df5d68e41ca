// Parsing any protobuf into columns, given the tree of its wanted fields.
//
// It works a level at a time: one loop walks all the messages of one type and notes where their submessages
// lie, and those are walked next. A message that occurs twice is two pieces with one owner, which merges it.
#pragma once

#include <unordered_map>
#include <vector>

#include "framing.h"
#include "wire.h"

namespace shardfeed {

constexpr size_t kDeepestField = 32;

// Numbered as in descriptor.proto.
enum class FieldType : uint8_t {
  kDouble = 1,
  kFloat,
  kInt64,
  kUint64,
  kInt32,
  kFixed64,
  kFixed32,
  kBool,
  kString,
  kGroup,
  kMessage,
  kBytes,
  kUint32,
  kEnum,
  kSfixed32,
  kSfixed64,
  kSint32,
  kSint64,
};

struct FieldFormat {
  WireType wire;
  size_t width;  // In a column. 0 for strings and messages.
};

inline FieldFormat format_of(FieldType type) {
  constexpr FieldFormat kFormats[] = {{kFixed64, 8}, {kFixed32, 4}, {kVarint, 8}, {kVarint, 8}, {kVarint, 4},
                                      {kFixed64, 8}, {kFixed32, 4}, {kVarint, 1}, {kChunk, 0},  {kGroup, 0},
                                      {kChunk, 0},   {kChunk, 0},   {kVarint, 4}, {kVarint, 4}, {kFixed32, 4},
                                      {kFixed64, 8}, {kVarint, 4},  {kVarint, 8}};
  return kFormats[static_cast<size_t>(type) - 1];
}

struct Field {
  size_t parent = 0;  // An earlier field. The first is the record itself, a message, and has none.
  uint32_t number = 0;
  FieldType type = FieldType::kMessage;
  bool repeated = false;
  bool is_map = false;  // Its first two children are the key and the value.
  uint32_t oneof = 0;   // If not 0, it clears those of its parent's fields that have the same.
  bool wanted = false;  // Strings and messages are copied only if so; a message, as its bytes.
  bool utf8 = false;
  std::string absent = {};  // The value where it is not set, as it is in a column. If short, zeros follow.
  std::vector<std::pair<int32_t, int32_t>> members = {};  // Of a closed enum: rising ranges, with both ends.
  bool on_route = true;  // False if it is known only for its effect on its oneof or its map.
};

// One value for each of the parent's, or any number if the field is repeated. Offsets are int64, from 0.
struct FieldColumn {
  Buffer values;          // Numbers in their own width, or strings end to end.
  Buffer string_offsets;  // For wanted strings and messages.
  Buffer offsets;         // If repeated: which values belong to each of the parent's.
  Buffer is_set;          // If not: a byte for each value.
};

// Parses or rewrites messages by one tree of fields. It is immutable, so many threads can share one.
class MessageParser {
 public:
  explicit MessageParser(std::vector<Field> fields);

  // Returns a column for each field. Checks each record's CRC.
  // Faults: "payload_crc", "malformed" and "not_utf8" (number: the field's place).
  std::vector<FieldColumn> parse(const Frames& frames) const;

  // Returns the records with only the fields that are on a route. One that is not wanted is left empty or 0.
  // Faults: those of `parse`, and "too_large".
  Frames rewrite(const Frames& frames) const;

 private:
  class Pass;
  class Rewriter;

  // What a tag means in one type of message.
  enum class Action : uint8_t { kSkip, kSet8, kSet4, kAddChunk, kOther };
  struct Meaning {
    Action action = Action::kSkip;
    uint32_t field = 0;
  };
  struct Node {
    std::vector<uint32_t> children;
    std::vector<Meaning> low_tags;
    std::unordered_map<uint64_t, Meaning> high_tags;
  };

  std::vector<Field> fields_;
  std::vector<Node> nodes_;
};

}  // namespace shardfeed
