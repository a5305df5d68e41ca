// Pixels.
#include <cmath>

#include "blur.h"
#include "convert.h"
#include "paint.h"
#include "patches.h"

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

nb::object small_png_sizes(In<uint8_t> data, In<int64_t> offsets) {
  expect(offsets.size() > 0, "offsets");
  const size_t count = offsets.size() - 1;
  return new_ints(2 * count, [&](int64_t* out) {
    for (size_t i = 0; i < count; ++i, out += 2) {
      const SmallPng png(part_of(view(data), offsets(i), offsets(i + 1)));
      out[0] = png.height, out[1] = png.width;
    }
  });
}

using Steps = Table<float, -1, 2>;

Span<Step> steps_of(const Steps& steps, size_t picture) {
  return {reinterpret_cast<const Step*>(steps.data()) + picture * steps.shape(1), steps.shape(1)};
}

// Places in the output, axes, interpolation, steps, means, deviations, table, channels first, and the output.
using Canvas = std::tuple<In<int64_t>, Table<double, 2, 6>, int, Steps, In<float>, In<float>, In<uint16_t>,
                          bool, Out<uint8_t>>;

// Adds what the canvas wants of a picture, unless that has no pixels.
void add_painting(const Canvas& canvas, size_t picture, bool transposed, size_t channels,
                  std::vector<Painting>& paintings) {
  const auto& [places, axes, interpolation, steps, means, deviations, table, channels_first, out] = canvas;
  expect(picture < places.size() && picture < axes.shape(0) && picture < steps.shape(0),
         "a cut for each source");
  expect(interpolation >= 0 && interpolation <= static_cast<int>(Interpolation::kNearest),
         "an interpolation");
  const Cut cut = {axis_of(&axes(picture, 0, 0)), axis_of(&axes(picture, 1, 0)), transposed,
                   static_cast<Interpolation>(interpolation)};
  const Levels levels = {view(means), view(deviations), view(table), channels_first};
  const size_t at = places(picture);
  const Wide size = Wide{cut.down.length} * cut.across.length * channels * levels.item_bytes();
  expect(at + size <= out.size() && at % levels.item_bytes() == 0, "room for the output");
  if (size) paintings.push_back({cut, steps_of(steps, picture), levels, out.data() + at});
}

std::vector<size_t> paint(In<uint8_t> data, bool encoded, size_t channels, Table<int64_t, 6> sources,
                          const std::vector<Canvas>& canvases) {
  expect(channels <= kLongestSide, "channels");
  size_t work = 0;
  for (const Canvas& canvas : canvases)
    work += std::get<Out<uint8_t>>(canvas).size() * (1 + std::get<Steps>(canvas).shape(1));
  std::vector<size_t> declined;
  unlocked(encoded || work >= kManyBytes, [&] {
    Painter painter(channels);
    std::vector<Painting> paintings;
    for (size_t i = 0; i < sources.shape(0); ++i) {
      const Bytes source = part_of(view(data), sources(i, 0), sources(i, 1));
      const size_t height = side(sources(i, 2)), width = side(sources(i, 3)), shrink = side(sources(i, 5));
      paintings.clear();
      for (const Canvas& canvas : canvases) add_painting(canvas, i, sources(i, 4) != 0, channels, paintings);
      if (paintings.empty()) continue;
      if (encoded) {
        if (!painter.paint(source, shrink, {paintings.data(), paintings.size()})) declined.push_back(i);
      } else {
        expect(Wide{height} * width * channels == source.size, "pixels that fit their shape");
        painter.paint({source.data, height, width, channels}, shrink, {paintings.data(), paintings.size()});
      }
    }
  });
  return declined;
}

template <class Value>
void retouch(Out<Value> values, Table<int64_t, 2> sizes, size_t channels, Steps steps) {
  expect(channels <= 4 && steps.shape(0) == sizes.shape(0), "steps for each picture");
  unlocked(values.size() >= kManyValues, [&] {
    Retoucher retoucher;
    for (size_t i = 0, at = 0; i < sizes.shape(0); ++i) {
      const Pixels<Value> picture = {values.data() + at, side(sizes(i, 0)), side(sizes(i, 1)), channels};
      at += picture.height * picture.stride;
      expect(at <= values.size(), "pixels that fit their shape");
      retoucher.retouch(picture, steps_of(steps, i));
    }
  });
}

template <void (*Change)(uint8_t*, size_t, const Patch&)>
void change_patches(Out<uint8_t> values, Table<int64_t, 8> patches) {
  unlocked(values.size() >= kManyBytes, [&] {
    const auto* all = reinterpret_cast<const Patch*>(patches.data());
    for (size_t i = 0; i < patches.shape(0); ++i) Change(values.data(), values.size(), all[i]);
  });
}

template <class Value>
void blend_pairs(nb::ndarray<Value, nb::ndim<2>, nb::c_contig, nb::device::cpu> rows, In<float> shares) {
  expect(shares.size() == rows.shape(0) / 2, "a share for each pair");
  unlocked(rows.nbytes() >= kManyBytes, [&] {
    const size_t count = rows.shape(1);
    for (size_t i = 0; i < shares.size(); ++i) {
      Value* const first = rows.data() + 2 * i * count;
      if (shares(i) != 1) blend_pair(first, first + count, count, shares(i));
    }
  });
}

}  // namespace

void bind_images(nb::module_& module) {
  module.attr("LIBJPEG") = libjpeg_version() ? nb::cast(libjpeg_version()) : nb::none();
  module.attr("ZLIB") = kHasZlib;
  module.attr("MOST_SCANS") = kMostScans;
  module.attr("WIDEST_SIGMA") = kWidestSigma;
  module.def("jpeg_headers", jpeg_headers);
  module.def("orientation", [](nb::bytes exif, nb::bytes xmp) {
    return orientation_of(bytes_of(text(exif)), bytes_of(text(xmp)));
  });
  module.def("small_png_sizes", small_png_sizes);
  // A converted output would be a copy that nobody sees.
  const nb::arg any;
  const auto output = nb::arg().noconvert();
  module.def("paint", paint, any, any, any, any, output);
  module.def("retouch", retouch<uint8_t>, output, any, any, any);
  module.def("retouch", retouch<float>, output, any, any, any);
  module.def("erase", change_patches<erase>, output, any);
  module.def("swap_patches", change_patches<swap_with_next>, output, any);
  module.def("blend_pairs", blend_pairs<uint8_t>, output, any);
  module.def("blend_pairs", blend_pairs<float>, output, any);
  using Job = std::tuple<Picture<const uint8_t>, double, double, Picture<uint8_t>>;
  module.def(
      "resize",
      [](const std::vector<Job>& jobs) {
        size_t bytes = 0;
        for (const auto& [from, height, width, to] : jobs) bytes += from.size() + to.size();
        unlocked(bytes >= kManyBytes, [&] {
          for (const auto& [from, height, width, to] : jobs) resize(pixels(from), height, width, pixels(to));
        });
      },
      output);
}

}  // namespace shardfeed
