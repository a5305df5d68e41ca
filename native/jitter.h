// Changes of brightness, contrast, saturation and hue, as torchvision defines them.
#pragma once

#include "bytes.h"

namespace shardfeed {

enum Adjustment { kBrightness, kContrast, kSaturation, kHue };

// Adjusts `count` pixels in place. They are grey or RGB, and any channel after those is left alone.
// Bytes run to 255 and are rounded down after each step. Floats run to 1.
template <class Value>
void adjust(Value* pixels, size_t count, size_t channels, Adjustment adjustment, float amount);

}  // namespace shardfeed
