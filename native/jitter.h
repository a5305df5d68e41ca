// Changes of brightness, contrast, saturation and hue, as torchvision defines them.
//
// Each changes `count` pixels in place. They are grey or RGB, and any channel after those is left alone.
// Bytes run to 255 and are rounded down. Floats run to 1.
#pragma once

#include "bytes.h"

namespace shardfeed {

template <class Value>
float mean_grey(const Value* pixels, size_t count, size_t channels);

// Each value's distance from `level` is multiplied by `factor`. From black that changes the brightness, and
// from the mean grey the contrast.
template <class Value>
void blend_with_level(Value* pixels, size_t count, size_t channels, float level, float factor);

// Does the same from each pixel's own grey, which changes the saturation.
template <class Value>
void saturate(Value* pixels, size_t count, size_t channels, float factor);

// `turn` is a share of the circle, from -0.5 to 0.5.
template <class Value>
void turn_hue(Value* pixels, size_t count, size_t channels, float turn);

// Inverts the values from `threshold` up.
template <class Value>
void solarize(Value* pixels, size_t count, size_t channels, float threshold);

}  // namespace shardfeed
