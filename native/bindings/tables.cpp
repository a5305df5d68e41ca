// What the transforms of tables leave to the core: words, one-hot rows, and bags of ids.
#include <deque>

#include "convert.h"
#include "join.h"
#include "one_hot.h"
#include "words.h"

namespace shardfeed {
namespace {

template <class T>
nb::object copied(const std::vector<T>& values) {
  Buffer copy;
  copy.append({reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(T)});
  return to_numpy<T>(copy);
}

// Each feature is its ids, its offsets or the one length of its rows, and its size.
nb::tuple make_bags(nb::list given, size_t rows) {
  std::deque<In<int64_t>> held;
  std::deque<std::vector<int64_t>> even_offsets;
  std::vector<IdLists> features;
  for (nb::handle feature : given) {
    const Ints ids = view(held.emplace_back(nb::cast<In<int64_t>>(feature[0])));
    Ints offsets;
    if (nb::isinstance<nb::int_>(feature[1])) {
      const auto length = nb::cast<size_t>(feature[1]);
      expect(Wide{length} * rows == ids.size, "the ids do not fill the rows");
      std::vector<int64_t>& even = even_offsets.emplace_back(rows + 1);
      for (size_t row = 0; row <= rows; ++row) even[row] = row * length;
      offsets = {even.data(), even.size()};
    } else {
      offsets = view(held.emplace_back(nb::cast<In<int64_t>>(feature[1])));
    }
    const auto size = nb::cast<int64_t>(feature[2]);
    expect(offsets.size == rows + 1 && size > 0, "bad offsets or size");
    expect_offsets(offsets, ids.size);
    features.push_back({ids, offsets.data, size});
  }
  Joined bags;
  unlocked(rows * features.size() >= kManyValues,
           [&] { add_bags({features.data(), features.size()}, rows, bags); });
  return nb::make_tuple(to_numpy(bags.values), to_numpy(bags.offsets), to_numpy<uint8_t>(bags.lengths));
}

// Python's strings end to end, with text as UTF-8, and their offsets.
nb::tuple pack_strings(nb::list strings) {
  Buffer data, offsets;
  offsets.push<int64_t>(0);
  for (nb::handle string : strings) {
    // Asking text that is not ASCII for its UTF-8 would leave a copy of that inside it.
    const bool is_text = PyUnicode_Check(string.ptr());
    if (is_text && PyUnicode_IS_ASCII(string.ptr())) {
      data.append(
          {PyUnicode_1BYTE_DATA(string.ptr()), static_cast<size_t>(PyUnicode_GET_LENGTH(string.ptr()))});
    } else {
      const nb::object encoded =
          is_text ? nb::steal(PyUnicode_AsUTF8String(string.ptr())) : nb::borrow(string);
      if (!encoded) throw nb::python_error();
      const auto bytes = nb::cast<nb::bytes>(encoded);
      data.append({static_cast<const uint8_t*>(bytes.data()), bytes.size()});
    }
    offsets.push<int64_t>(data.size());
  }
  return nb::make_tuple(to_numpy<uint8_t>(data), to_numpy(offsets));
}

nb::object one_hot(In<int64_t> given, size_t size) {
  const Ints ids = view(given);
  expect(Wide{ids.size} * size < SIZE_MAX / 8, "too many values");
  Buffer rows;
  unlocked(4 * ids.size * size >= kManyBytes, [&] { add_one_hot(ids, size, rows); });
  return to_numpy<float>(rows);
}

}  // namespace

void bind_tables(nb::module_& module) {
  module.def("make_bags", make_bags);
  module.def("one_hot", one_hot);
  module.def("pack_strings", pack_strings);

  nb::class_<WordTable>(module, "WordTable")
      .def(nb::init<>())
      .def("__len__", &WordTable::size)
      .def_prop_ro("memory", &WordTable::memory)
      .def("add",
           [](WordTable& table, In<uint8_t> data, In<int64_t> offsets, In<int64_t> counts) {
             unlocked(offsets.size() >= kManyValues,
                      [&] { table.add(view(data), view(offsets), view(counts)); });
           })
      .def("find",
           [](const WordTable& table, In<uint8_t> data, In<int64_t> offsets, int64_t unknown) {
             expect(offsets.size() > 0, "no offsets");
             int64_t first_unknown = -1;
             const nb::object numbers = new_ints(offsets.size() - 1, [&](int64_t* out) {
               first_unknown = table.find(view(data), view(offsets), unknown, out);
             });
             return nb::make_tuple(numbers, first_unknown);
           })
      .def("contents", [](const WordTable& table) {
        return nb::make_tuple(copied(table.text()), copied(table.offsets()), copied(table.counts()));
      });
}

}  // namespace shardfeed
