#include "jpeg.h"

#ifdef SHARDFEED_LIBJPEG

#include <algorithm>
#include <csetjmp>
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "huffman.h"

// Older releases give wrong rows after skipping some in a progressive file.
static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2000003, "libjpeg-turbo 2.0.3 or later is needed");

#define QUOTED(text) #text
#define AS_TEXT(macro) QUOTED(macro)

namespace shardfeed {

const char* libjpeg_version() { return AS_TEXT(LIBJPEG_TURBO_VERSION); }

// libjpeg fails by a long jump, so the functions that `guarded` runs hold nothing that needs destroying.
struct JpegDecoder::State {
  jpeg_decompress_struct info = {};
  jpeg_error_mgr errors = {};
  std::jmp_buf escape;
  Buffer pixels;
  size_t stride = 0;

  // For a picture whose coefficients we read ourselves.
  struct Plane {
    size_t blocks_across, down;
    JBLOCKROW rows[2];
  };
  bool supplying = false;
  ScanReader reader;
  Buffer coefficients;
  std::vector<uint8_t> stand_in;
  std::array<Plane, 3> planes = {};
  size_t plane_count = 0, planes_given = 0, first_mcu = 0, end_mcu = 0, rows_read = 0;

  State() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = [](j_common_ptr common) { of(common).fail(); };
    // libjpeg paints over damage and only warns.
    errors.emit_message = [](j_common_ptr common, int level) {
      const bool expected = of(common).supplying && common->err->msg_code == JWRN_HIT_MARKER;
      if (level < 0 && !expected) of(common).fail();
    };
  }

  static State& of(j_common_ptr common) { return *static_cast<State*>(common->client_data); }
  [[noreturn]] void fail() { std::longjmp(escape, 1); }

  // A new decompressor for each picture, or one that lacks a table would be decoded with that of the last.
  template <class Work>
  bool guarded(const Work& work) {
    struct Destroyer {
      jpeg_decompress_struct& info;
      ~Destroyer() { jpeg_destroy_decompress(&info); }
    } destroyer{info};
    if (setjmp(escape)) return false;
    jpeg_create_decompress(&info);
    work();
    return true;
  }

  void open(Bytes file, size_t shrink, size_t channels) {
    jpeg_mem_src(&info, file.data, file.size);
    jpeg_read_header(&info, TRUE);
    info.scale_num = 1, info.scale_denom = shrink;
    info.out_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_EXT_RGB : JCS_EXT_RGBA;
  }

  void read_rows(size_t count) {
    // Aligned rows would be written past the cache, from where resizing is about to read them.
    stride = (size_t{info.output_width} * info.output_components + 31) / 32 * 32;
    pixels.reserve(kMisaligned + count * stride);
    for (size_t done = 0; done < count;) {
      JSAMPROW rows[16];
      const size_t wanted = std::min(std::size(rows), count - done);
      for (size_t i = 0; i < wanted; ++i) rows[i] = pixels.data() + kMisaligned + (done + i) * stride;
      const size_t got = jpeg_read_scanlines(&info, rows, wanted);
      if (!got) fail();
      done += got;
    }
  }
  static constexpr size_t kMisaligned = 8;

  // libjpeg estimates the lowest frequencies that a progressive file lacks from each block's neighbours,
  // and takes the edge of a region for that of the picture. So such a file has to be decoded whole.
  bool lacks_scans() const {
    constexpr int kEstimatedCoefficients = 10;
    for (int component = 0; info.coef_bits && component < info.num_components; ++component) {
      const int* missing_bits = info.coef_bits[component];
      if (std::any_of(missing_bits, missing_bits + kEstimatedCoefficients,
                      [](int bits) { return bits != 0; }))
        return true;
    }
    return false;
  }

  // The usual way, for progressive files and others with several scans. `region` grows to what was decoded.
  bool decode_all(const JpegHeader& header, size_t shrink, size_t channels, Region& region) {
    supplying = false;
    return guarded([&] {
      open(header.file, shrink, channels);
      if (info.image_height != header.height || info.image_width != header.width) fail();
      // Such a file is read to its end at the start, so damage is seen wherever the region lies.
      if (!jpeg_has_multiple_scans(&info)) fail();
      jpeg_start_decompress(&info);
      if (lacks_scans()) fail();
      JDIMENSION left = region.left, width = region.right - region.left;
      jpeg_crop_scanline(&info, &left, &width);
      region.left = left;
      if (region.top) jpeg_skip_scanlines(&info, region.top);
      read_rows(region.bottom - region.top);
    });
  }

  // libjpeg is shown a file of the region's size, with an empty scan. In buffered mode it keeps coefficients
  // in "virtual arrays", for which it asks its memory manager row by row. We answer with the real file's.
  bool decode_supplied(const JpegHeader& header, size_t shrink, size_t channels, Region region) {
    const size_t mcu_height = header.mcu_height(), mcu_width = header.mcu_width();
    const size_t top = region.top * shrink, left = region.left * shrink;
    const size_t height = std::min(region.bottom * shrink, header.height) - top,
                 width = std::min(region.right * shrink, header.width) - left;
    if (!reader.start(header)) return false;
    for (size_t row = 0; row < top / mcu_height; ++row) {
      if (!reader.read_row(0, 0, nullptr)) return false;
    }
    write_stand_in(header, height, width);
    first_mcu = left / mcu_width, end_mcu = (left + width - 1) / mcu_width + 1;
    lay_out_planes(header);
    supplying = true;
    return guarded([&] {
             open({stand_in.data(), stand_in.size()}, shrink, channels);
             info.buffered_image = TRUE;
             info.mem->request_virt_barray = give_plane;
             info.mem->access_virt_barray = give_rows;
             jpeg_start_decompress(&info);
             jpeg_start_output(&info, 1);
             read_rows(region.bottom - region.top);
           }) &&
           reader.finish();
  }

  void write_stand_in(const JpegHeader& header, size_t height, size_t width) {
    stand_in = {0xFF, 0xD8};
    for (size_t i = 0; i < header.segments.size(); ++i) {
      uint8_t* copy = &*stand_in.insert(stand_in.end(), header.segments[i].begin(), header.segments[i].end());
      if (i != header.frame) continue;
      copy[5] = height >> 8, copy[6] = height, copy[7] = width >> 8, copy[8] = width;
      copy[11] = header.components[0].across << 4 | header.components[0].down;
    }
    stand_in.insert(stand_in.end(), {0xFF, JPEG_EOI});
  }

  void lay_out_planes(const JpegHeader& header) {
    plane_count = header.components.size(), planes_given = rows_read = 0;
    coefficients.reserve((end_mcu - first_mcu) * 6 * sizeof(Block));
    auto* next = reinterpret_cast<JBLOCKROW>(coefficients.data());
    for (size_t i = 0; i < plane_count; ++i) {
      planes[i] = {(end_mcu - first_mcu) * header.components[i].across, header.components[i].down, {}};
      for (size_t y = 0; y < planes[i].down; ++y, next += planes[i].blocks_across) planes[i].rows[y] = next;
    }
  }

  static jvirt_barray_ptr give_plane(j_common_ptr common, int, boolean, JDIMENSION across, JDIMENSION,
                                     JDIMENSION) {
    State& state = of(common);
    if (state.planes_given == state.plane_count || across != state.planes[state.planes_given].blocks_across)
      state.fail();
    return reinterpret_cast<jvirt_barray_ptr>(&state.planes[state.planes_given++]);
  }

  static JBLOCKARRAY give_rows(j_common_ptr common, jvirt_barray_ptr array, JDIMENSION start,
                               JDIMENSION count, boolean to_write) {
    State& state = of(common);
    Plane& plane = *reinterpret_cast<Plane*>(array);
    if (count != plane.down) state.fail();
    if (to_write) return plane.rows;  // Whatever it makes of the empty scan is overwritten.
    if (start == state.rows_read * plane.down) state.read_next_row();
    if (start != (state.rows_read - 1) * plane.down) state.fail();
    return plane.rows;
  }

  void read_next_row() {
    Block* rows[3] = {};
    for (size_t i = 0; i < plane_count; ++i) {
      rows[i] = planes[i].rows[0];
      std::memset(rows[i], 0, planes[i].down * planes[i].blocks_across * sizeof(Block));
    }
    if (!reader.read_row(first_mcu, end_mcu, rows)) fail();
    ++rows_read;
  }
};

std::optional<Pixels<const uint8_t>> JpegDecoder::decode(const JpegHeader& header, size_t shrink,
                                                         size_t channels, Region wanted) {
  expect(shrink == 1 || shrink == 2 || shrink == 4 || shrink == 8, "a scale that libjpeg has");
  expect(channels == 1 || channels == 3 || channels == 4, "1, 3 or 4 channels");
  if (!header.ordinary) return {};
  const size_t height = (header.height - 1) / shrink + 1, width = (header.width - 1) / shrink + 1;
  expect(wanted.top < wanted.bottom && wanted.bottom <= height && wanted.left < wanted.right &&
             wanted.right <= width,
         "a part of the picture");
  if (!state_) state_ = std::make_unique<State>();

  // Colour that is stored at half resolution is blended with its neighbours', so those are decoded too.
  // libjpeg does not blend in a picture of under five pixels.
  static constexpr size_t kMargin = 2, kLeast = 8;
  const auto widen = [](size_t& begin, size_t& end, size_t size, size_t mcu) {
    begin = std::min(begin - std::min(begin, kMargin), size - std::min(size, kLeast)) / mcu * mcu;
    end = std::min(std::max(end + kMargin, begin + kLeast), size);
  };
  Region region = wanted;
  widen(region.top, region.bottom, height, header.mcu_height() / shrink);
  widen(region.left, region.right, width, header.mcu_width() / shrink);
  const bool decoded = header.one_scan ? state_->decode_supplied(header, shrink, channels, region)
                                       : state_->decode_all(header, shrink, channels, region);
  if (!decoded) return {};
  const Pixels<const uint8_t> all = {state_->pixels.data() + State::kMisaligned, region.bottom - region.top,
                                     region.right - region.left, channels, state_->stride};
  return all.part(wanted.top - region.top, wanted.left - region.left, wanted.bottom - wanted.top,
                  wanted.right - wanted.left);
}

#else

namespace shardfeed {

const char* libjpeg_version() { return nullptr; }

struct JpegDecoder::State {};

std::optional<Pixels<const uint8_t>> JpegDecoder::decode(const JpegHeader&, size_t, size_t, Region) {
  return {};
}

#endif

JpegDecoder::JpegDecoder() = default;
JpegDecoder::~JpegDecoder() = default;

}  // namespace shardfeed
