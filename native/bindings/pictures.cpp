// Pixels.
#include <cmath>

#include "convert.h"
#include "jitter.h"
#include "paint.h"

namespace shardfeed {

template <class Byte>
using Picture = nb::ndarray<Byte, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

template <class Byte>
Pixels<Byte> pixels(const Picture<Byte>& array) {
  return {array.data(), array.shape(0), array.shape(1), array.shape(2)};
}

template <class T, ssize_t... Inner>
using Table = nb::ndarray<const T, nb::shape<-1, Inner...>, nb::c_contig, nb::device::cpu>;

template <class T>
using Out = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

namespace {

constexpr int64_t kLongestSide = int64_t{1} << 30;

size_t side(double value) {
  expect(value >= 0 && value <= kLongestSide, "a side");
  return static_cast<size_t>(value);
}

Axis axis_of(const double* fields) {
  expect(std::isfinite(fields[2]) && std::isfinite(fields[3]), "finite places");
  return {side(fields[0]), side(fields[1]), fields[2], fields[3], side(fields[4]), fields[5] != 0};
}

Bytes part_of(Bytes data, int64_t start, int64_t stop) {
  expect(start >= 0 && start <= stop && static_cast<size_t>(stop) <= data.size, "a part of the data");
  return {data.data + start, static_cast<size_t>(stop - start)};
}

nb::object jpeg_headers(In<uint8_t> data, In<int64_t> offsets) {
  expect(offsets.size() > 0, "offsets");
  const size_t count = offsets.size() - 1;
  return new_ints(5 * count, [&](int64_t* out) {
    for (size_t i = 0; i < count; ++i, out += 5) {
      const JpegHeader header(part_of(view(data), offsets(i), offsets(i + 1)));
      out[0] = header.height, out[1] = header.width, out[2] = header.orientation, out[3] = header.whole;
      out[4] = header.scans;
    }
  });
}

std::vector<size_t> paint(In<uint8_t> data, bool encoded, size_t channels, Table<int64_t, 7> sources,
                          Table<double, 2, 6> axes, In<float> means, In<float> deviations, In<uint16_t> table,
                          bool channels_first, Out<uint8_t> out) {
  expect(sources.shape(0) == axes.shape(0) && channels <= kLongestSide, "a cut for each source");
  const Levels levels = {view(means), view(deviations), view(table), channels_first};
  std::vector<size_t> declined;
  unlocked(encoded || out.size() >= kManyBytes, [&] {
    Painter painter(channels, levels);
    for (size_t i = 0; i < sources.shape(0); ++i) {
      const Bytes source = part_of(view(data), sources(i, 0), sources(i, 1));
      const size_t height = side(sources(i, 2)), width = side(sources(i, 3)), at = sources(i, 6);
      const Cut cut = {axis_of(&axes(i, 0, 0)), axis_of(&axes(i, 1, 0)), sources(i, 4) != 0,
                       side(sources(i, 5))};
      const Wide size = Wide{cut.down.length} * cut.across.length * channels * levels.item_bytes();
      expect(at + size <= out.size() && at % levels.item_bytes() == 0, "room for the output");
      if (!size) continue;
      if (encoded) {
        if (!painter.paint(source, cut, out.data() + at)) declined.push_back(i);
      } else {
        expect(Wide{height} * width * channels == source.size, "pixels that fit their shape");
        painter.paint({source.data, height, width, channels}, cut, out.data() + at);
      }
    }
  });
  return declined;
}

template <class Value>
void jitter(Out<Value> values, In<int64_t> offsets, size_t channels, Table<int64_t, -1> adjustments,
            Table<float, -1> amounts) {
  expect_offsets(view(offsets), values.size());
  expect(channels > 0 && adjustments.shape(0) + 1 == offsets.size() &&
             amounts.shape(0) == adjustments.shape(0) && amounts.shape(1) == adjustments.shape(1),
         "adjustments for each picture");
  unlocked(values.size() >= kManyValues, [&] {
    for (size_t i = 0; i < adjustments.shape(0); ++i) {
      for (size_t step = 0; step < adjustments.shape(1); ++step) {
        expect(adjustments(i, step) >= kBrightness && adjustments(i, step) <= kHue, "an adjustment");
        adjust(values.data() + offsets(i), (offsets(i + 1) - offsets(i)) / channels, channels,
               static_cast<Adjustment>(adjustments(i, step)), amounts(i, step));
      }
    }
  });
}

}  // namespace

void bind_images(nb::module_& module) {
  module.attr("LIBJPEG") = libjpeg_version() ? nb::cast(libjpeg_version()) : nb::none();
  module.attr("MOST_SCANS") = kMostScans;
  module.def("jpeg_headers", jpeg_headers);
  module.def("orientation", [](nb::bytes exif, nb::bytes xmp) {
    return orientation_of(bytes_of(text(exif)), bytes_of(text(xmp)));
  });
  const nb::arg any;
  module.def("paint", paint, any, any, any, any, any, any, any, any, any, nb::arg().noconvert());
  module.def("jitter", jitter<uint8_t>, nb::arg().noconvert(), any, any, any, any);
  module.def("jitter", jitter<float>, nb::arg().noconvert(), any, any, any, any);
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
