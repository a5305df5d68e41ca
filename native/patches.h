// Work on the finished values of a batch: erasing parts of pictures, and mixing two of them.
#pragma once

#include "bytes.h"

namespace shardfeed {

// A rectangle in each of `planes` planes of `height` rows, which lie end to end from `start`. Places in a
// row, `width` and `start` count bytes. A plane is a frame, or one channel of a frame that has its channels
// first.
struct Patch {
  int64_t start, planes, height, width, top, left, bottom, right;
};

// Sets the patch to zero. `values` has `size` bytes.
void erase(uint8_t* values, size_t size, const Patch& patch);

// Swaps the patch with the same part of the planes that follow its own.
void swap_with_next(uint8_t* values, size_t size, const Patch& patch);

// Each of the two keeps the share `own` of its values, and takes the rest from the other. Bytes are rounded.
template <class Value>
void blend_pair(Value* first, Value* second, size_t count, float own);

}  // namespace shardfeed
