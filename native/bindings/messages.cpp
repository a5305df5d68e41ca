// Parsing records that are not Examples.
#include <nanobind/stl/pair.h>

#include "convert.h"
#include "message.h"

namespace shardfeed {

void bind_messages(nb::module_& module) {
  module.attr("DEEPEST_FIELD") = kDeepestField;
  nb::class_<MessageParser>(module, "MessageParser")
      .def("__init__",
           [](MessageParser* self, nb::list given) {
             std::vector<Field> fields;
             for (nb::handle one : given) {
               auto flag = [&](const char* name) { return nb::cast<bool>(one.attr(name)); };
               auto count = [&](const char* name) { return nb::cast<uint32_t>(one.attr(name)); };
               fields.push_back({count("parent"), count("number"), static_cast<FieldType>(count("type")),
                                 flag("repeated"), flag("is_map"), count("oneof"), flag("wanted"),
                                 flag("utf8"), text(one.attr("absent")),
                                 nb::cast<decltype(Field::members)>(one.attr("members")), flag("on_route")});
             }
             new (self) MessageParser(std::move(fields));
           })
      .def("rewrite",
           [](const MessageParser& parser, const Frames& frames) {
             return unlocked(true, [&] { return parser.rewrite(frames); });
           })
      .def("parse", [](const MessageParser& parser, const Frames& frames) {
        auto columns = unlocked(true, [&] { return parser.parse(frames); });
        auto offsets = [](Buffer& buffer) { return buffer.size() ? to_numpy(buffer) : nb::none(); };
        nb::list results;
        for (FieldColumn& column : columns) {
          results.append(nb::make_tuple(to_numpy<uint8_t>(column.values), offsets(column.string_offsets),
                                        offsets(column.offsets), to_numpy<uint8_t>(column.is_set)));
        }
        return results;
      });
}

}  // namespace shardfeed
