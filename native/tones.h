// Steps that map each grey level to another. They all change one table, so a run of them costs one pass.
#pragma once

#include <array>

#include "resize.h"

namespace shardfeed {

// Gathers a picture's changes of tone in one table, and then applies that. Alpha is left alone.
class Tones {
 public:
  static constexpr size_t kLevels = 256;

  // The picture has 1 to 4 channels, and no gaps between its rows.
  explicit Tones(Pixels<uint8_t> picture) : picture_(picture) {}

  // Returns what each level becomes, as `kLevels` pixels. A step that treats values singly can change those.
  uint8_t* table();

  // Keeps the highest bits.
  void posterize(float bits);
  // Makes each channel's darkest level black, and its brightest white.
  void stretch();
  // Makes each channel's histogram flat.
  void equalize();

  // Runs the picture through the table, if a step has changed that.
  Pixels<uint8_t> applied();

 private:
  using Histogram = std::array<size_t, kLevels>;

  size_t colours() const { return picture_.channels < 3 ? 1 : 3; }
  // Returns each colour's histogram, as the table would leave it.
  std::array<Histogram, 3> histograms();
  template <class Map>
  void map_channel(size_t channel, const Map& map);

  Pixels<uint8_t> picture_;
  bool changed_ = false;
  uint8_t table_[kLevels * 4];
};

}  // namespace shardfeed
