#include "jpeg_header.h"

#include <numeric>
#include <string_view>

namespace shardfeed {
namespace {

using namespace std::string_view_literals;

enum Marker : uint8_t {
  kBaseline = 0xC0,
  kExtended = 0xC1,
  kProgressive = 0xC2,
  kHuffman = 0xC4,
  kEnd = 0xD9,
  kScan = 0xDA,
  kRestarts = 0xDD,
  kJfif = 0xE0,
  kMetadata = 0xE1,
  kAdobe = 0xEE,
};

std::string_view text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data), bytes.size}; }
bool starts_with(Bytes bytes, std::string_view start) {
  return text_of(bytes).substr(0, start.size()) == start;
}
Bytes after(Bytes bytes, size_t count) {
  return count < bytes.size ? Bytes{bytes.data + count, bytes.size - count} : Bytes{};
}
size_t two_bytes(const uint8_t* at) { return at[0] << 8 | at[1]; }
bool has_length(uint8_t marker) {
  return (marker >= 0xC0 && marker <= 0xCF) || (marker >= 0xDA && marker <= 0xFE);
}
bool is_frame(uint8_t marker) {
  return marker <= 0xCF && marker != kHuffman && marker != 0xC8 && marker != 0xCC;
}

// -1 if it does not say.
int64_t exif_orientation(Bytes exif) {
  const Bytes tiff = starts_with(exif, "Exif") ? after(exif, 6) : exif;
  const bool little = starts_with(tiff, "II");
  const auto number = [&](size_t at, size_t size) {
    if (at + size > tiff.size) return int64_t{-1};
    int64_t value = 0;
    for (size_t i = 0; i < size; ++i) value = value << 8 | tiff[at + (little ? size - 1 - i : i)];
    return value;
  };
  constexpr int kTag = 0x0112, kLong = 4;
  const int64_t directory = number(4, 4), entries = directory < 0 ? 0 : number(directory, 2);
  for (int64_t at = directory + 2; at < directory + 2 + 12 * entries; at += 12) {
    if (number(at, 2) == kTag) return number(at + 8, number(at + 2, 2) == kLong ? 4 : 2);
  }
  return -1;
}

int64_t xmp_orientation(Bytes xmp) {
  const std::string_view text = text_of(xmp);
  for (const std::string_view opening : {"tiff:Orientation=\""sv, "tiff:Orientation>"sv}) {
    const size_t at = text.find(opening);
    if (at != text.npos && at + opening.size() < text.size()) return text[at + opening.size()] - '0';
  }
  return -1;
}

using Tables = std::array<std::array<Bytes, 4>, 2>;

bool read_tables(Bytes body, Tables& tables) {
  while (body.size) {
    if (body.size < 17 || body[0] >> 4 > 1 || (body[0] & 15) > 3) return false;
    const size_t size = std::accumulate(body.data + 1, body.data + 17, size_t{16});
    if (size >= body.size) return false;
    tables[body[0] >> 4][body[0] & 15] = {body.data + 1, size};
    body = after(body, 1 + size);
  }
  return true;
}

// None unless the frame is an ordinary one.
std::vector<JpegComponent> components_of(Bytes frame) {
  if (frame.size < 6 || frame[0] != 8 || frame.size != 6 + 3u * frame[5]) return {};
  // With one component there is nothing to interleave, so its sampling means nothing.
  if (frame[5] == 1 && (frame[7] == 0x11 || frame[7] == 0x22)) return {{}};
  if (frame[5] != 3 || frame[10] != 0x11 || frame[13] != 0x11) return {};
  const size_t across = frame[7] >> 4, down = frame[7] & 15;
  if (across < 1 || across > 2 || down < 1 || down > 2) return {};
  return {{across, down, {}, {}}, {}, {}};
}

// Whether the scan has every coefficient of every component, and we have its tables.
bool assign_tables(Bytes scan, Bytes frame, const Tables& tables, std::vector<JpegComponent>& components) {
  const size_t count = components.size();
  if (scan.size != 4 + 2 * count || scan[0] != count || text_of(after(scan, scan.size - 3)) != "\0\x3f\0"sv)
    return false;
  for (size_t i = 0; i < count; ++i) {
    const size_t dc = scan[2 + 2 * i] >> 4, ac = scan[2 + 2 * i] & 15;
    if (scan[1 + 2 * i] != frame[6 + 3 * i] || dc > 3 || ac > 3) return false;
    components[i].dc = tables[0][dc], components[i].ac = tables[1][ac];
    if (!components[i].dc.size || !components[i].ac.size) return false;
  }
  return true;
}

// `rest` starts with the data of the first scan. Coded data holds no markers but those for restarts.
size_t count_scans(Bytes rest) {
  const std::string_view text = text_of(rest);
  size_t scans = 1;
  for (size_t at = 0; scans <= kMostScans;) {
    at = text.find('\xff', at);
    if (at == text.npos || at + 4 > rest.size || rest[at + 1] == kEnd) break;
    scans += rest[at + 1] == kScan;
    at += has_length(rest[at + 1]) ? 2 + two_bytes(rest.data + at + 2) : 1;
  }
  return scans;
}

// Huffman coding spends at least a bit on each block of 8 by 8 pixels. Arithmetic coding can do with less,
// so small pictures, which cost little to try, are left to the decoder.
bool can_hold(size_t bytes, size_t pixels) {
  constexpr size_t kPixelsInABlock = 64, kFewPixels = size_t{1} << 20;
  return pixels <= kFewPixels || pixels / kPixelsInABlock / 8 <= bytes;
}

}  // namespace

int orientation_of(Bytes exif, Bytes xmp) {
  int64_t value = exif_orientation(exif);
  if (value < 0) value = xmp_orientation(xmp);
  return value >= 1 && value <= 8 ? value : 1;
}

JpegHeader::JpegHeader(Bytes data) : file(data) {
  if (!starts_with(file, "\xff\xd8\xff")) return;
  Bytes exif, xmp, frame_body, body;
  Tables tables;
  bool tidy = true;
  uint8_t marker = 0, coding = 0;
  for (size_t at = 2; marker != kScan;) {
    for (; at + 4 <= file.size && !(file[at] == 0xFF && has_length(file[at + 1])); ++at) tidy = false;
    if (at + 4 > file.size) return;
    const Bytes segment = {file.data + at, 2 + two_bytes(file.data + at + 2)};
    at += segment.size;
    if (at > file.size) return;
    marker = segment[1], body = after(segment, 4), scan = after(file, at);
    tidy &= segment.size >= 4;
    if (is_frame(marker) && !coding && body.size >= 5) {
      coding = marker, frame_body = body, frame = segments.size();
      height = two_bytes(body.data + 1), width = two_bytes(body.data + 3);
    }
    if (marker == kMetadata && !exif.size && starts_with(body, "Exif")) exif = body;
    if (marker == kMetadata && starts_with(body, "http://ns.adobe.com/xap/1.0/")) xmp = body;
    if (marker == kHuffman) tidy &= read_tables(body, tables);
    if (marker == kRestarts) {
      tidy &= body.size == 2;
      restart_mcus = body.size == 2 ? two_bytes(body.data) : 0;
    } else if (marker <= kJfif || marker == kAdobe) {
      segments.push_back(segment);
    }
  }
  whole = can_hold(scan.size, height * width);
  orientation = orientation_of(exif, xmp);
  components = components_of(frame_body);
  ordinary = whole && tidy && height && width && coding <= kProgressive && !components.empty();
  one_scan = ordinary && coding <= kExtended && assign_tables(body, frame_body, tables, components);
  scans = one_scan ? 1 : count_scans(scan);
  ordinary &= scans <= kMostScans;
}

}  // namespace shardfeed
