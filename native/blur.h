// Filters that blend each pixel with its neighbours. `from` and `to` have one shape, and do not overlap.
#pragma once

#include "resize.h"

namespace shardfeed {

constexpr float kWidestSigma = 100;

// A Gaussian that reaches three deviations each way. The picture is mirrored about its outermost pixels.
template <class Value>
void blur(Pixels<const Value> from, float sigma, Pixels<Value> to);

// A factor of 0 smooths, 1 changes nothing, and more sharpens. The border and alpha of `to` are left alone.
void sharpen(Pixels<const uint8_t> from, float factor, Pixels<uint8_t> to);

}  // namespace shardfeed
