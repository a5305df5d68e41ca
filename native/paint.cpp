#include "paint.h"

#include <algorithm>

#include "simd.h"

namespace shardfeed {
namespace {

// The part of an axis that lies within its limits, in a picture that is `shrink` times smaller, and the first
// output that it fills. Its length is 0 if there is none.
std::pair<Axis, size_t> visible(Axis axis, size_t shrink) {
  size_t skipped = 0;
  if (axis.step == 1) {
    const double length = axis.length, before = std::clamp(axis.low - axis.origin, 0.0, length),
                 after = std::clamp(axis.origin + length - axis.high, 0.0, length - before);
    axis.origin += static_cast<size_t>(before);
    axis.length -= static_cast<size_t>(before) + static_cast<size_t>(after);
    skipped = axis.reversed ? after : before;
  }
  axis.low /= shrink, axis.high = (axis.high + shrink - 1) / shrink;
  axis.origin /= shrink, axis.step /= shrink;
  return {axis, skipped};
}

void transpose(Pixels<const uint8_t> from, Pixels<uint8_t> to) {
  for (size_t y = 0; y < to.height; ++y)
    for (size_t x = 0; x < to.width; ++x)
      for (size_t c = 0; c < to.channels; ++c)
        to.row(y)[x * to.channels + c] = from.row(x)[y * to.channels + c];
}

template <size_t Channels>
INLINE void standardize(const uint8_t* __restrict from, size_t count, const Levels& levels, size_t plane,
                        float* __restrict to) {
  // A whole number of pixels and of vectors.
  constexpr size_t kRun = 96;
  float means[kRun], deviations[kRun];
  for (size_t i = 0; i < kRun; ++i)
    means[i] = levels.means[i % Channels], deviations[i] = levels.deviations[i % Channels];
  if (levels.channels_first) {
    // Bytes are quicker to sort than floats.
    constexpr size_t kPixels = 1024;
    uint8_t sorted[Channels][kPixels];
    for (size_t done = 0; done < count; done += kPixels, from += kPixels * Channels) {
      const size_t size = std::min(kPixels, count - done);
      for (size_t x = 0; x < size; ++x)
        for (size_t c = 0; c < Channels; ++c) sorted[c][x] = from[x * Channels + c];
      for (size_t c = 0; c < Channels; ++c)
        for (size_t x = 0; x < size; ++x)
          to[c * plane + done + x] = (sorted[c][x] - means[c]) / deviations[c];
    }
    return;
  }
  size_t left = count * Channels;
  for (; left >= kRun; left -= kRun, from += kRun, to += kRun)
    for (size_t i = 0; i < kRun; ++i) to[i] = (from[i] - means[i]) / deviations[i];
  for (size_t i = 0; i < left; ++i) to[i] = (from[i] - means[i]) / deviations[i];
}

// `from` has no gaps between its rows.
void apply(const Levels& levels, Pixels<const uint8_t> from, uint8_t* out) {
  const size_t count = from.height * from.width, channels = from.channels;
  if (levels.table.size) {
    const size_t next_pixel = levels.channels_first ? 1 : channels,
                 next_channel = levels.channels_first ? count : 1;
    for (size_t c = 0; c < channels; ++c) {
      const uint16_t* table = levels.table.data + 256 * c;
      for (size_t x = 0; x < count; ++x)
        store(out + 2 * (c * next_channel + x * next_pixel), table[from.data[x * channels + c]]);
    }
    return;
  }
  vectorised([&] {
    auto* to = reinterpret_cast<float*>(out);
    if (channels == 1) standardize<1>(from.data, count, levels, count, to);
    if (channels == 2) standardize<2>(from.data, count, levels, count, to);
    if (channels == 3) standardize<3>(from.data, count, levels, count, to);
    if (channels == 4) standardize<4>(from.data, count, levels, count, to);
  });
}

void expect_levels(const Levels& levels, size_t channels) {
  expect(!levels.means.size || (levels.means.size == channels && levels.deviations.size == channels &&
                                channels <= 4 && !levels.table.size),
         "a mean and a deviation for each of up to 4 channels");
  expect(!levels.table.size || levels.table.size == 256 * channels, "256 values for each channel");
}

}  // namespace

Painter::Painter(size_t channels) : channels_(channels) { expect(channels > 0, "channels"); }

// `source` gives a region of a picture of `height` by `width` after shrinking, or nothing.
template <class Source>
bool Painter::paint_from(const Source& source, size_t height, size_t width, size_t shrink,
                         Span<Painting> paintings) {
  Region needed = {height, 0, width, 0};
  shown_.clear();
  for (const Painting& painting : paintings) {
    const Cut& cut = painting.cut;
    const auto [rows, top] = visible(cut.transposed ? cut.across : cut.down, shrink);
    const auto [columns, left] = visible(cut.transposed ? cut.down : cut.across, shrink);
    expect(rows.high <= height && columns.high <= width, "limits within the picture");
    std::optional<Shown>& shown = shown_.emplace_back();
    if (!rows.length || !columns.length) continue;
    shown = Shown{Filter(rows, cut.interpolation), Filter(columns, cut.interpolation), top, left};
    needed = {std::min(needed.top, shown->down.begin), std::max(needed.bottom, shown->down.end),
              std::min(needed.left, shown->across.begin), std::max(needed.right, shown->across.end)};
  }
  std::optional<Pixels<const uint8_t>> region;
  if (needed.top < needed.bottom && !(region = source(needed))) return false;
  for (size_t i = 0; i < paintings.size; ++i) {
    Pixels<const uint8_t> part = {};
    if (shown_[i]) {
      const Filter &down = shown_[i]->down, &across = shown_[i]->across;
      part = region->part(down.begin - needed.top, across.begin - needed.left, down.end - down.begin,
                          across.end - across.begin);
    }
    finish(paintings[i], shown_[i], part);
  }
  return true;
}

void Painter::finish(const Painting& painting, const std::optional<Shown>& shown,
                     Pixels<const uint8_t> part) {
  const auto& [cut, steps, levels, out] = painting;
  expect_levels(levels, channels_);
  const size_t size = cut.down.length * cut.across.length * channels_;
  const auto spare = [&](Buffer& buffer) { return buffer.reserve(size), buffer.data(); };
  const bool leveled = levels.item_bytes() > 1;
  const Pixels<uint8_t> bytes = {leveled ? spare(bytes_) : out, cut.down.length, cut.across.length,
                                 channels_};
  const Pixels<uint8_t> canvas =
      cut.transposed ? Pixels<uint8_t>{spare(unturned_), bytes.width, bytes.height, channels_} : bytes;

  const size_t rows = shown ? shown->down.axis.length : 0, columns = shown ? shown->across.axis.length : 0;
  if (rows < canvas.height || columns < canvas.width) std::memset(canvas.data, 0, size);
  if (shown) resample(part, shown->down, shown->across, canvas.part(shown->top, shown->left, rows, columns));
  if (cut.transposed) transpose(canvas, bytes);
  retoucher_.retouch(bytes, steps);
  if (leveled) apply(levels, bytes, out);
}

void Painter::paint(Pixels<const uint8_t> picture, size_t shrink, Span<Painting> paintings) {
  expect(picture.channels == channels_ && shrink > 0, "a picture that fits the batch");
  const auto source = [&](Region region) {
    return std::optional(
        picture.part(region.top, region.left, region.bottom - region.top, region.right - region.left));
  };
  paint_from(source, picture.height, picture.width, shrink, paintings);
}

bool Painter::paint(Bytes file, size_t shrink, Span<Painting> paintings) {
  expect(shrink > 0, "a scale");
  if (const SmallPng png(file); png.channels) {
    expect(shrink == 1, "a PNG at its own size");
    const auto picture = png_decoder_.decode(png, channels_);
    if (picture) paint(*picture, shrink, paintings);
    return picture.has_value();
  }
  if (!libjpeg_version()) return false;
  const JpegHeader header(file);
  if (!header.ordinary) return false;
  const auto source = [&](Region region) { return jpeg_decoder_.decode(header, shrink, channels_, region); };
  return paint_from(source, (header.height - 1) / shrink + 1, (header.width - 1) / shrink + 1, shrink,
                    paintings);
}

}  // namespace shardfeed
