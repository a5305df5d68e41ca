// Pixels.
#include "convert.h"
#include "resize.h"

namespace shardfeed {

template <class Byte>
using Picture = nb::ndarray<Byte, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

template <class Byte>
Pixels<Byte> pixels(const Picture<Byte>& array) {
  return {array.data(), array.shape(0), array.shape(1), array.shape(2)};
}

void bind_images(nb::module_& module) {
  using Job = std::tuple<Picture<const uint8_t>, double, double, Picture<uint8_t>>;
  // A converted output would be a copy that nobody sees.
  module.def(
      "resize",
      [](const std::vector<Job>& jobs) {
        size_t bytes = 0;
        for (const auto& [from, height, width, to] : jobs) bytes += from.size() + to.size();
        unlocked(bytes >= kManyBytes, [&] {
          for (const auto& [from, height, width, to] : jobs) resize(pixels(from), height, width, pixels(to));
        });
      },
      nb::arg().noconvert());
}

}  // namespace shardfeed
