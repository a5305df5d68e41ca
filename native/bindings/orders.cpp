// Permutations and selections.
#include "convert.h"
#include "hash.h"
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
}

}  // namespace shardfeed
