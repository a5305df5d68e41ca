// Parsing, surveying and encoding Examples.
#include <algorithm>
#include <iterator>

#include "convert.h"
#include "encode.h"
#include "hash.h"
#include "parse.h"
#include "survey.h"
#include "tensor.h"

namespace shardfeed {

// Offsets that follow from one size cost more to make than the values do, so Python gets the size instead.
struct Answer {
  ParsedColumn column;
  int64_t row_step, string_step;

  explicit Answer(ParsedColumn parsed)
      : column(std::move(parsed)),
        row_step(step_of(column.row_offsets)),
        string_step(column.alike_strings ? column.alike_size : step_of(column.string_offsets)) {}

  nb::object to_python(const Request& request, PyTypeObject* type) {
    auto offsets = [](Buffer& buffer, int64_t step = -1) {
      return !buffer.size() || step >= 0 ? nb::none() : to_numpy(buffer);
    };
    nb::object values = column.string_offsets.size() ? to_numpy<uint8_t>(column.values)
                        : request.kind == kFloat     ? to_numpy<float>(column.values)
                                                     : to_numpy<int64_t>(column.values);
    const size_t rows = column.row_offsets.size() / 8 - 1;
    nb::object fields[] = {values,
                           nb::int_(rows),
                           offsets(column.row_offsets, row_step),
                           nb::int_(row_step),
                           offsets(column.string_offsets, string_step),
                           nb::int_(string_step),
                           offsets(column.absent_rows),
                           offsets(column.step_offsets),
                           request.kind == kInt64 ? nb::cast(column.ceiling) : nb::none()};
    nb::object answer = nb::steal(type->tp_alloc(type, std::size(fields)));
    if (!answer) throw nb::python_error();
    for (size_t i = 0; i < std::size(fields); ++i)
      PyTuple_SET_ITEM(answer.ptr(), i, fields[i].release().ptr());
    return answer;
  }
};

Buckets checked_buckets(uint64_t count, bool as_tensorflow) {
  expect(count > 0 && count <= INT64_MAX, "bad count of buckets");
  return {count, as_tensorflow};
}

template <class Hash>
nb::object hash_each(Bytes data, Ints offsets, Hash hash) {
  expect_offsets(offsets, data.size);
  return new_ints(offsets.size - 1, [&](int64_t* out) {
    for (size_t i = 0; i + 1 < offsets.size; ++i) {
      out[i] = hash(Bytes{data.data + offsets[i], static_cast<size_t>(offsets[i + 1] - offsets[i])});
    }
  });
}

std::vector<Join> joins_from(nb::list given) {
  std::vector<Join> joins;
  for (nb::handle join : given) {
    joins.push_back({nb::cast<bool>(join[0]), {}});
    for (nb::handle member : join[1]) {
      const auto [request, length, least, most] =
          nb::cast<std::tuple<size_t, int64_t, int64_t, int64_t>>(member);
      joins.back().members.push_back({request, length, least, most});
    }
  }
  return joins;
}

void bind_parsing(nb::module_& module) {
  nb::class_<Parser>(module, "Parser")
      .def(
          "__init__",
          [](Parser* self, nb::list given, bool strict, std::vector<size_t> copied, nb::list given_joins) {
            std::vector<Request> requests;
            for (nb::handle request : given) {
              auto flag = [&](size_t place) {
                return place < nb::len(request) && nb::cast<bool>(request[place]);
              };
              requests.push_back({text(request[0]), static_cast<Kind>(nb::cast<uint8_t>(request[1])), flag(2),
                                  flag(3), nb::cast<uint64_t>(request[4]), flag(5), flag(6), flag(7)});
            }
            new (self) Parser(std::move(requests), strict, std::move(copied), joins_from(given_joins));
          },
          "requests"_a, "strict"_a, "copied"_a, "joins"_a = nb::list())
      .def("parse", [](const Parser& parser, const Frames& frames, nb::type_object tuple_type) {
        auto* const type = reinterpret_cast<PyTypeObject*>(tuple_type.ptr());
        expect(PyType_IsSubtype(type, &PyTuple_Type), "answers are tuples");
        std::vector<Joined> joined;
        std::vector<std::pair<size_t, Answer>> answers;
        unlocked(true, [&] {
          std::vector<ParsedColumn> columns = parser.parse(frames, true, &joined);
          answers.reserve(columns.size());
          for (size_t i = 0; i < columns.size(); ++i) {
            if (!parser.is_joined(i)) answers.emplace_back(i, std::move(columns[i]));
          }
        });
        nb::list results;
        for (auto& [column, answer] : answers)
          results.append(answer.to_python(parser.request_of(column), type));
        for (size_t i = 0; i < joined.size(); ++i) {
          auto& [values, offsets, lengths] = joined[i];
          if (parser.joins()[i].makes_bags) {
            results.append(nb::make_tuple(to_numpy(values), to_numpy(offsets), to_numpy<uint8_t>(lengths)));
          } else {
            results.append(to_numpy<float>(values));
          }
        }
        return results;
      });

  module.attr("MOST_FEATURES") = kMostFeatures;
  nb::class_<Survey>(module, "Survey")
      .def(nb::init<>())
      .def_ro("records", &Survey::records)
      .def_ro("strangers", &Survey::strangers)
      .def("add_frames",
           [](Survey& survey, In<uint8_t> data, In<int64_t> starts) {
             unlocked(data.size() >= kManyBytes, [&] { survey.add_frames(view(data), view(starts)); });
           })
      .def("facts", [](const Survey& survey) {
        nb::list keys;
        for (bool is_list : {false, true}) {
          for (size_t i = 0; i < survey.facts[is_list].size(); ++i) {
            const KeyFacts& facts = survey.facts[is_list][i];
            keys.append(nb::make_tuple(to_python(survey.keys[is_list].keys()[i]), is_list, facts.records,
                                       facts.kinds[0], facts.kinds[1], facts.kinds[2], facts.kinds[3],
                                       facts.row_lengths.least, facts.row_lengths.most,
                                       facts.string_sizes.least, facts.string_sizes.most));
          }
        }
        return keys;
      });

  module.def("parse_tensors", [](In<uint8_t> data, In<int64_t> offsets, uint64_t dtype, size_t item_bytes) {
    Tensors out = unlocked(
        true, [&] { return parse_tensors(view(data), view(offsets), dtype, item_bytes, kMostPayloadBytes); });
    return nb::make_tuple(to_numpy<uint8_t>(out.values), to_numpy(out.string_offsets), to_numpy(out.ranks),
                          to_numpy(out.dimensions));
  });

  module.def("hash_strings", [](In<uint8_t> data, In<int64_t> offsets) {
    return hash_each(view(data), view(offsets), [](Bytes text) { return xxh64(text); });
  });
  module.def("bucket_strings", [](In<uint8_t> data, In<int64_t> offsets, uint64_t count, bool as_tensorflow) {
    const Buckets buckets = checked_buckets(count, as_tensorflow);
    return hash_each(view(data), view(offsets), [&](Bytes text) { return buckets.of(text); });
  });
  module.def("bucket_integers", [](In<int64_t> given, bool is_unsigned, uint64_t count, bool as_tensorflow) {
    const Buckets buckets = checked_buckets(count, as_tensorflow);
    const Ints values = view(given);
    return new_ints(values.size, [&](int64_t* out) {
      for (int64_t value : values) {
        *out++ = is_unsigned ? buckets.of_integer<uint64_t>(value) : buckets.of_integer(value);
      }
    });
  });
}

void bind_encoding(nb::module_& module) {
  module.def("frame_payloads", [](In<uint8_t> data, In<int64_t> given) {
    const Ints offsets = view(given);
    expect_offsets(offsets, data.size());
    return unlocked(data.size() >= kManyBytes, [&] {
      FrameWriter writer(offsets.size, data.size() + kFramingBytes * offsets.size);
      for (size_t i = 0; i + 1 < offsets.size; ++i) {
        const size_t size = offsets[i + 1] - offsets[i];
        writer.add(size, [&](uint8_t* to) { std::copy_n(data.data() + offsets[i], size, to); });
      }
      return writer.finish();
    });
  });

  module.def("encode", [](nb::list given, size_t rows) {
    std::vector<In<uint8_t>> held_bytes;
    std::vector<In<int64_t>> held_offsets;
    auto bytes = [&](nb::handle array) {
      return array.is_none() ? Bytes{} : view(held_bytes.emplace_back(nb::cast<In<uint8_t>>(array)));
    };
    auto offsets = [&](nb::handle value) {
      if (nb::isinstance<nb::int_>(value)) return Offsets{{}, nb::cast<int64_t>(value)};
      return Offsets{view(held_offsets.emplace_back(nb::cast<In<int64_t>>(value)))};
    };
    std::vector<SourceColumn> columns;
    for (nb::handle column : given) {
      columns.push_back({text(column[0]), static_cast<Kind>(nb::cast<uint8_t>(column[1])), bytes(column[2]),
                         offsets(column[3]), offsets(column[4]), bytes(column[5])});
    }
    return unlocked(true, [&] { return encode(columns, rows); });
  });
}

}  // namespace shardfeed
