// Feeds arbitrary bytes to everything in the core that reads pictures. `make fuzz-pictures` drives it with
// libFuzzer; test.cpp drives it with seeded mutations. Whatever we decode, libjpeg by itself must decode
// alike.
#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <stdexcept>

#include "huffman.h"
#include "paint.h"
#include "patches.h"

#ifdef SHARDFEED_LIBJPEG
#include <jpeglib.h>
#endif
#ifdef SHARDFEED_ZLIB
#include <zlib.h>
#endif

namespace shardfeed {

size_t jpegs_compared = 0, pngs_decoded = 0;

namespace {

constexpr size_t kMostPixels = 1 << 16;

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "broken: %s\n", what);
  std::abort();
}

// Part of an axis of `size` pixels: resized, or copied with some padding.
Axis random_axis(size_t size, bool may_pad, std::mt19937& random) {
  const size_t low = random() % size, high = low + 1 + random() % (size - low), length = 1 + random() % 24;
  const bool reversed = random() % 2;
  if (may_pad && random() % 3 == 0) return {low, high, low + random() % 16 - 8.0, 1, length, reversed};
  return {low, high, static_cast<double>(low), static_cast<double>(high - low) / length, length, reversed};
}

#ifdef SHARDFEED_LIBJPEG
// False at any warning.
bool decode_plainly(Bytes file, size_t shrink, size_t channels, Pixels<uint8_t> to) {
  static std::jmp_buf escape;
  jpeg_decompress_struct info = {};
  jpeg_error_mgr errors;
  info.err = jpeg_std_error(&errors);
  errors.error_exit = [](j_common_ptr) { std::longjmp(escape, 1); };
  errors.emit_message = [](j_common_ptr, int level) {
    if (level < 0) std::longjmp(escape, 1);
  };
  if (setjmp(escape)) return jpeg_destroy_decompress(&info), false;
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, file.data, file.size);
  jpeg_read_header(&info, TRUE);
  info.scale_denom = shrink;
  info.out_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_EXT_RGB : JCS_EXT_RGBA;
  jpeg_start_decompress(&info);
  require(info.output_height == to.height && info.output_width == to.width, "the size in the header");
  while (info.output_scanline < to.height) {
    JSAMPROW row = to.row(info.output_scanline);
    jpeg_read_scanlines(&info, &row, 1);
  }
  jpeg_finish_decompress(&info);
  jpeg_destroy_decompress(&info);
  return true;
}
#else
bool decode_plainly(Bytes, size_t, size_t, Pixels<uint8_t>) { return false; }
#endif

// With amounts up to the limits of the transforms. Floats take only the first few operations.
std::vector<Step> random_steps(Operation last, std::mt19937& random) {
  constexpr std::pair<float, float> kRanges[] = {
      {0, 0}, {0, 9}, {0, 9}, {0, 9},  {-0.5, 0.5}, {0, 256},  {0, 12},   {0, 8},
      {0, 0}, {0, 0}, {0, 2}, {-1, 1}, {-1, 1},     {-40, 40}, {-40, 40}, {-180, 180}};
  std::vector<Step> steps(random() % 4);
  for (Step& step : steps) {
    const size_t operation = random() % (static_cast<size_t>(last) + 1);
    const auto [least, greatest] = kRanges[operation];
    step = {static_cast<float>(operation), least + (greatest - least) * (random() % 33) / 32};
  }
  return steps;
}

// Some paintings of one picture. Each has an exact allocation, so that a sanitizer sees a write past its end.
struct Views {
  Views(size_t height, size_t width, size_t shrink, size_t channels, std::mt19937 random) {
    static const float kMoments[] = {1, 2, 3, 4};
    const bool transposed = random() % 2;
    for (size_t count = 1 + random() % 3; count > 0; --count) {
      const Span<float> moments = {kMoments, random() % 2 ? channels : 0};
      const Levels levels = {moments, moments, {}, random() % 2 == 0};
      Cut cut = {random_axis(height, shrink == 1, random), random_axis(width, shrink == 1, random),
                 transposed, static_cast<Interpolation>(random() % 3)};
      const auto sees = [](Axis axis) {
        return axis.origin < axis.high && axis.origin + axis.length * axis.step > axis.low;
      };
      show_something |= sees(cut.down) && sees(cut.across);
      if (transposed) std::swap(cut.down, cut.across);
      const auto& own = steps.emplace_back(random_steps(Operation::kRotate, random));
      auto& out = bytes.emplace_back(cut.down.length * cut.across.length * channels * levels.item_bytes());
      paintings.push_back({cut, {own.data(), own.size()}, levels, out.data()});
    }
  }

  Span<Painting> all() const { return {paintings.data(), paintings.size()}; }

  std::vector<std::vector<Step>> steps;
  std::vector<std::vector<uint8_t>> bytes;
  std::vector<Painting> paintings;
  bool show_something = false;
};

// Painted together from a part of the file, the views must be as they are one by one from the whole picture.
void fuzz_jpeg(const JpegHeader& header, std::mt19937& random) {
  const size_t shrink = 1 << random() % 4, channels = std::array{1, 3, 3, 4}[random() % 4];
  const Views ours(header.height, header.width, shrink, channels, random),
      theirs(header.height, header.width, shrink, channels, random);
  Painter painter(channels);
  const bool painted = painter.paint(header.file, shrink, ours.all());
  const size_t height = (header.height - 1) / shrink + 1, width = (header.width - 1) / shrink + 1;
  std::vector<uint8_t> values(height * width * channels);
  const Pixels<uint8_t> whole = {values.data(), height, width, channels};
  const bool decoded = painted && decode_plainly(header.file, shrink, channels, whole);
  for (const Painting& painting : theirs.paintings) painter.paint(whole, shrink, {&painting, 1});
  if (!painted || !ours.show_something) return;
  require(decoded, "only what libjpeg accepts");
  require(ours.bytes == theirs.bytes, "libjpeg's pixels");
  ++jpegs_compared;
}

// A change to a chunk would otherwise go no further than its checksum.
std::vector<uint8_t> with_mended_checksums(Bytes png) {
  std::vector<uint8_t> file(png.begin(), png.end());
#ifdef SHARDFEED_ZLIB
  for (size_t at = 8; at + 12 <= file.size();) {
    const size_t length = __builtin_bswap32(load<uint32_t>(&file[at]));
    if (length > file.size() - at - 12) break;
    store(&file[at + 8 + length], __builtin_bswap32(crc32(0, &file[at + 4], 4 + length)));
    at += 12 + length;
  }
#endif
  return file;
}

void fuzz_png(const SmallPng& png, std::mt19937& random) {
  const size_t channels = std::array{1, 3, 3, 4}[random() % 4];
  const auto file = with_mended_checksums(png.file);
  const Views views(png.height, png.width, 1, channels, random);
  pngs_decoded += Painter(channels).paint(Bytes{file.data(), file.size()}, 1, views.all());
}

// Any bytes are pixels, of any shape down to one.
void fuzz_pixels(Bytes data, std::mt19937& random) {
  const size_t channels = 1 + random() % 4, height = 1 + random() % 20, width = 1 + random() % 150;
  std::vector<uint8_t> bytes(height * width * channels);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = data[i % data.size];
  const Views views(height, width, 1, channels, random);
  Painter(channels).paint({bytes.data(), height, width, channels}, 1, views.all());

  std::vector<float> floats(bytes.size());
  std::transform(bytes.begin(), bytes.end(), floats.begin(), [](uint8_t byte) { return byte / 255.f; });
  const auto steps = random_steps(Operation::kBlur, random);
  Retoucher().retouch(Pixels<float>{floats.data(), height, width, channels}, {steps.data(), steps.size()});
  require(std::all_of(floats.begin(), floats.end(), [](float value) { return value >= 0 && value <= 1; }),
          "floats from 0 to 1");

  const size_t half = bytes.size() / 2;
  blend_pair(bytes.data(), bytes.data() + half, half, random() % 17 / 16.f);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit) - 1; };
  const Patch patch = {below(99), below(5), below(9), below(60), below(4), below(9), below(9), below(40)};
  for (const auto change : {erase, swap_with_next}) {
    try {
      change(bytes.data(), bytes.size(), patch);
    } catch (const std::invalid_argument&) {
      // It does not fit.
    }
  }
}

}  // namespace
}  // namespace shardfeed

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace shardfeed;
  orientation_of({data, size}, {data, size});
  const JpegHeader header({data, size});
  const SmallPng png({data, size});
  if (!size) return 0;
  std::mt19937 random(std::hash<std::string>()(string_of({data, size})));
  fuzz_pixels({data, size}, random);
  if (png.channels) fuzz_png(png, random);
  if (!header.ordinary || header.height * header.width > kMostPixels) return 0;
  static ScanReader reader;
  if (header.one_scan && reader.start(header)) reader.finish();
  fuzz_jpeg(header, random);
  return 0;
}
