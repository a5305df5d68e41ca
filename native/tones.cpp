#include "tones.h"

#include <algorithm>

namespace shardfeed {

uint8_t* Tones::table() {
  if (!changed_) {
    with_channels(picture_.channels, [&](auto channels) {
      for (size_t level = 0; level < kLevels; ++level)
        for (size_t c = 0; c < channels; ++c) table_[level * channels + c] = level;
    });
  }
  changed_ = true;
  return table_;
}

template <class Map>
void Tones::map_channel(size_t channel, const Map& map) {
  uint8_t* entry = table() + channel;
  for (size_t level = 0; level < kLevels; ++level, entry += picture_.channels) *entry = map(*entry);
}

std::array<Tones::Histogram, 3> Tones::histograms() {
  // Neighbours often have one level, and a counter that was just written is slow to read. So they take turns.
  uint32_t counts[2][3][kLevels] = {};
  const size_t count = picture_.height * picture_.width;
  with_channels(picture_.channels, [&](auto channels) {
    constexpr size_t kColours = channels < 3 ? 1 : 3;
    const uint8_t* pixel = picture_.data;
    for (size_t x = 0; x < count; ++x, pixel += channels)
      for (size_t c = 0; c < kColours; ++c) ++counts[x % 2][c][pixel[c]];
  });
  std::array<Histogram, 3> found = {};
  const uint8_t* const levels = table();
  for (size_t c = 0; c < colours(); ++c)
    for (size_t level = 0; level < kLevels; ++level)
      found[c][levels[level * picture_.channels + c]] += counts[0][c][level] + counts[1][c][level];
  return found;
}

void Tones::posterize(float bits) {
  expect(bits >= 0 && bits <= 8, "0 to 8 bits");
  const uint8_t kept = 0xFF00 >> static_cast<int>(bits);
  for (size_t c = 0; c < colours(); ++c) map_channel(c, [&](uint8_t level) { return level & kept; });
}

void Tones::stretch() {
  const auto all = histograms();
  for (size_t c = 0; c < colours(); ++c) {
    int darkest = 0, brightest = kLevels - 1;
    while (darkest < brightest && !all[c][darkest]) ++darkest;
    while (darkest < brightest && !all[c][brightest]) --brightest;
    if (darkest == brightest) continue;
    map_channel(
        c, [&](int level) { return std::clamp((level - darkest) * 255 / (brightest - darkest), 0, 255); });
  }
}

void Tones::equalize() {
  const auto all = histograms();
  for (size_t c = 0; c < colours(); ++c) {
    size_t brightest = kLevels - 1;
    while (brightest && !all[c][brightest]) --brightest;
    const size_t pixels_a_level = (picture_.height * picture_.width - all[c][brightest]) / 255;
    if (!pixels_a_level) continue;
    uint8_t levels[kLevels];
    size_t darker = pixels_a_level / 2;
    for (size_t level = 0; level < kLevels; darker += all[c][level++])
      levels[level] = std::min<size_t>(darker / pixels_a_level, 255);
    map_channel(c, [&](uint8_t level) { return levels[level]; });
  }
}

Pixels<uint8_t> Tones::applied() {
  if (!changed_) return picture_;
  changed_ = false;
  with_channels(picture_.channels, [&](auto channels) {
    constexpr size_t kColours = channels < 3 ? 1 : 3;
    uint8_t levels[kColours][kLevels];
    for (size_t level = 0; level < kLevels; ++level)
      for (size_t c = 0; c < kColours; ++c) levels[c][level] = table_[level * channels + c];
    uint8_t* const end = picture_.row(picture_.height);
#pragma GCC unroll 4
    for (uint8_t* pixel = picture_.data; pixel != end; pixel += channels)
      for (size_t c = 0; c < kColours; ++c) pixel[c] = levels[c][pixel[c]];
  });
  return picture_;
}

}  // namespace shardfeed
