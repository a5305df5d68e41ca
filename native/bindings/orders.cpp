// Permutations, selections and packing.
#include "convert.h"
#include "hash.h"
#include "pack.h"
#include "permute.h"

namespace shardfeed {

void bind_orders(nb::module_& module) {
  module.def("permute", [](In<int64_t> positions, uint64_t size, uint64_t key) {
    return new_ints(positions.size(), [&](int64_t* out) { permute(view(positions), size, key, out); });
  });
  module.def("subset", [](In<int64_t> positions, uint64_t size, uint64_t count, uint64_t key, bool others) {
    return new_ints(positions.size(),
                    [&](int64_t* out) { subset(view(positions), size, count, key, others, out); });
  });
  module.def("select_bits", [](In<int64_t> positions, In<int64_t> words, In<int64_t> before) {
    return new_ints(positions.size(),
                    [&](int64_t* out) { select_bits(view(positions), view(words), view(before), out); });
  });
  module.def("scale", [](In<int64_t> values, uint64_t numerator, uint64_t denominator) {
    return new_ints(values.size(), [&](int64_t* out) { scale(view(values), numerator, denominator, out); });
  });
  module.def("mix", mix);

  module.def("fill_rows", [](In<int64_t> lengths, int64_t row_length, uint64_t key) {
    Filled filled = unlocked(true, [&] { return fill_rows(view(lengths), row_length, key); });
    return nb::make_tuple(to_numpy(filled.items), to_numpy(filled.starts));
  });
  module.def("number_pieces", [](In<int64_t> lengths, In<int64_t> offsets, int64_t row_length) {
    Buffer segments, positions;
    unlocked(8 * offsets.size() * row_length >= kManyBytes,
             [&] { number_pieces(view(lengths), view(offsets), row_length, segments, positions); });
    return nb::make_tuple(to_numpy<uint8_t>(segments), to_numpy<uint8_t>(positions));
  });
  using Out = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  // A converted target would be a copy that nobody sees.
  module.def(
      "copy_runs",
      [](In<uint8_t> source, In<int64_t> starts, In<int64_t> sizes, Out target, In<int64_t> places) {
        unlocked(target.size() >= kManyBytes, [&] {
          copy_runs(view(source), view(starts), view(sizes), target.data(), target.size(), view(places));
        });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert(), nb::arg());
}

}  // namespace shardfeed
