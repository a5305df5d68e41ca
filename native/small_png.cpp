#include "small_png.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#ifdef SHARDFEED_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

namespace shardfeed {
namespace {

constexpr std::string_view kSignature = "\x89PNG\r\n\x1a\n";
constexpr size_t kFraming = 12;  // A chunk's length, kind and checksum.

uint32_t big_endian(const uint8_t* from) { return __builtin_bswap32(load<uint32_t>(from)); }

struct Chunk {
  std::string_view kind;
  Bytes data;
};

// Takes the next chunk off the front of `rest`. It has no kind if it is cut short.
Chunk next_chunk(Bytes& rest) {
  if (rest.size < kFraming || big_endian(rest.data) > rest.size - kFraming) return {};
  const Chunk chunk = {{reinterpret_cast<const char*>(rest.data + 4), 4},
                       {rest.data + 8, big_endian(rest.data)}};
  rest = {chunk.data.end() + 4, rest.size - kFraming - chunk.data.size};
  return chunk;
}

Bytes chunks_of(Bytes file) { return {file.data + kSignature.size(), file.size - kSignature.size()}; }

// Colour profiles are not applied. Text is not among these, since it can hold an orientation.
bool changes_nothing(const Chunk& chunk) {
  constexpr std::pair<std::string_view, size_t> kHarmless[] = {
      {"cHRM", 32}, {"gAMA", 4}, {"pHYs", 9}, {"sRGB", 1}, {"tIME", 7}};
  return std::count(std::begin(kHarmless), std::end(kHarmless), std::pair(chunk.kind, chunk.data.size));
}

int paeth(int left, int above, int corner) {
  const int from_left = std::abs(above - corner), from_above = std::abs(left - corner),
            from_corner = std::abs(left + above - 2 * corner);
  const int other = from_above <= from_corner ? above : corner;
  return from_left <= std::min(from_above, from_corner) ? left : other;
}

// Each value is stored less a guess from its neighbours. The byte before the row says which guess.
template <size_t Channels>
bool unfilter(uint8_t* row, const uint8_t* above, size_t width) {
  const auto add = [&](auto guess) {
    uint8_t left[Channels] = {}, corner[Channels] = {};
    for (size_t x = 0; x < width * Channels; x += Channels)
      for (size_t c = 0; c < Channels; ++c) {
        const uint8_t up = above[x + c];
        row[x + c] = left[c] = row[x + c] + guess(left[c], up, corner[c]);
        corner[c] = up;
      }
  };
  const uint8_t filter = row[-1];
  if (filter == 1) add([](int left, int, int) { return left; });
  if (filter == 2) add([](int, int up, int) { return up; });
  if (filter == 3) add([](int left, int up, int) { return (left + up) / 2; });
  if (filter == 4) add([](int left, int up, int corner) { return paeth(left, up, corner); });
  return filter <= 4;
}

}  // namespace

SmallPng::SmallPng(Bytes data) : file(data) {
  constexpr uint8_t kGrey = 0, kRgb = 2;
  if (!kHasZlib || data.size < kSignature.size() ||
      std::memcmp(data.data, kSignature.data(), kSignature.size()))
    return;
  Bytes rest = chunks_of(data);
  const Chunk header = next_chunk(rest);
  if (header.kind != "IHDR" || header.data.size != 13) return;
  const uint8_t* const fields = header.data.data;
  const size_t across = big_endian(fields), down = big_endian(fields + 4), bits = fields[8], type = fields[9];
  const bool usual_methods = !fields[10] && !fields[11] && !fields[12];
  if (!across || !down || across * down > kMostSmallPngPixels) return;
  if (bits != 8 || (type != kGrey && type != kRgb) || !usual_methods) return;
  Chunk chunk = next_chunk(rest);
  while (changes_nothing(chunk)) chunk = next_chunk(rest);
  if (chunk.kind != "IDAT") return;
  while (chunk.kind == "IDAT") chunk = next_chunk(rest);
  if (chunk.kind == "IEND") height = down, width = across, channels = type == kRgb ? 3 : 1;
}

#ifdef SHARDFEED_ZLIB

struct SmallPngDecoder::Inflater {
  z_stream stream = {};
  bool ready = inflateInit(&stream) == Z_OK;

  ~Inflater() { inflateEnd(&stream); }
};

bool SmallPngDecoder::inflate_rows(Bytes file, uint8_t* rows, size_t size) {
  if (!inflater_) inflater_ = std::make_unique<Inflater>();
  z_stream& stream = inflater_->stream;
  if (!inflater_->ready || inflateReset(&stream) != Z_OK) return false;
  stream.next_out = rows, stream.avail_out = size;
  int status = Z_OK;
  Bytes rest = chunks_of(file);
  for (Chunk chunk = next_chunk(rest); chunk.kind != "IEND"; chunk = next_chunk(rest)) {
    if (chunk.kind.empty()) return false;
    const uLong checksum = crc32(crc32(0, chunk.data.data - 4, 4), chunk.data.data, chunk.data.size);
    if (checksum != big_endian(chunk.data.end())) return false;
    if (chunk.kind != "IDAT") continue;
    if (status != Z_OK) return false;
    stream.next_in = chunk.data.data, stream.avail_in = chunk.data.size;
    status = inflate(&stream, Z_NO_FLUSH);
    if (stream.avail_in) return false;
  }
  return status == Z_STREAM_END && !stream.avail_out;
}

#else

struct SmallPngDecoder::Inflater {};

bool SmallPngDecoder::inflate_rows(Bytes, uint8_t*, size_t) { return false; }

#endif

SmallPngDecoder::SmallPngDecoder() = default;
SmallPngDecoder::~SmallPngDecoder() = default;

std::optional<Pixels<const uint8_t>> SmallPngDecoder::decode(const SmallPng& png, size_t channels) {
  if (!png.channels || (channels != png.channels && channels != 3)) return {};
  // Above the first row lies one of zeros.
  const size_t stride = 1 + png.width * png.channels;
  rows_.reserve((1 + png.height) * stride);
  std::memset(rows_.data(), 0, stride);
  if (!inflate_rows(png.file, rows_.data() + stride, png.height * stride)) return {};
  const Pixels<uint8_t> own = {rows_.data() + stride + 1, png.height, png.width, png.channels, stride};
  for (size_t y = 0; y < own.height; ++y) {
    if (!(png.channels == 1 ? unfilter<1> : unfilter<3>)(own.row(y), own.row(y) - stride, own.width))
      return {};
  }
  if (channels == png.channels) return own;
  coloured_.reserve(png.height * png.width * 3);
  const Pixels<uint8_t> coloured = {coloured_.data(), png.height, png.width, 3};
  for (size_t y = 0; y < own.height; ++y)
    for (size_t x = 0; x < own.width; ++x) std::memset(coloured.row(y) + 3 * x, own.row(y)[x], 3);
  return coloured;
}

}  // namespace shardfeed
