// Feeds arbitrary bytes to everything in the core that reads pictures. `make fuzz-pictures` drives it with
// libFuzzer; test.cpp drives it with seeded mutations. Whatever we decode, libjpeg by itself must decode
// alike.
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "huffman.h"
#include "paint.h"

#ifdef SHARDFEED_LIBJPEG
#include <jpeglib.h>
#endif

namespace shardfeed {

size_t jpegs_compared = 0;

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

void fuzz_cut(const JpegHeader& header, std::mt19937& random) {
  static const float kMoments[] = {1, 2, 3, 4};
  const size_t shrink = 1 << random() % 4, channels = std::array{1, 3, 3, 4}[random() % 4];
  const Span<float> moments = {kMoments, random() % 2 ? channels : 0};
  const Levels levels = {moments, moments, {}, random() % 2 == 0};
  Cut cut = {random_axis(header.height, shrink == 1, random), random_axis(header.width, shrink == 1, random),
             random() % 2 == 0, shrink};
  const auto sees = [](Axis axis) {
    return axis.origin < axis.high && axis.origin + axis.length * axis.step > axis.low;
  };
  if (cut.transposed) std::swap(cut.down, cut.across);

  Painter painter(channels, levels);
  std::vector<uint8_t> ours(cut.down.length * cut.across.length * channels * levels.item_bytes()),
      theirs = ours;
  const bool painted = painter.paint(header.file, cut, ours.data());
  const size_t height = (header.height - 1) / shrink + 1, width = (header.width - 1) / shrink + 1;
  std::vector<uint8_t> values(height * width * channels);
  const Pixels<uint8_t> whole = {values.data(), height, width, channels};
  const bool decoded = painted && decode_plainly(header.file, shrink, channels, whole);
  painter.paint(whole, cut, theirs.data());
  if (!painted || !sees(cut.down) || !sees(cut.across)) return;
  require(decoded, "only what libjpeg accepts");
  require(ours == theirs, "libjpeg's pixels");
  ++jpegs_compared;
}

}  // namespace
}  // namespace shardfeed

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace shardfeed;
  orientation_of({data, size}, {data, size});
  const JpegHeader header({data, size});
  if (!header.ordinary || header.height * header.width > kMostPixels) return 0;
  static ScanReader reader;
  if (header.one_scan && reader.start(header)) reader.finish();
  std::seed_seq seed(data + size / 2, data + size / 2 + 4);
  std::mt19937 random(seed);
  fuzz_cut(header, random);
  return 0;
}
