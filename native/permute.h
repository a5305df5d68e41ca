// Orders and subsets that are computed rather than stored. Saved loader states and users' splits depend on
// these exact results, so they must never change. Each function writes one int64 to `out` for each input.
#pragma once

#include "bytes.h"

namespace shardfeed {

// Gives the place to which a pseudo-random permutation of [0, size) sends each position.
void permute(Ints positions, uint64_t size, uint64_t key, int64_t* out);

// Picks `count` of [0, size) at random. Gives the i-th smallest of the picked, or of the others.
void subset(Ints positions, uint64_t size, uint64_t count, uint64_t key, bool others, int64_t* out);

// Gives the place of the i-th set bit. `before[w]` counts the set bits in words [0, 8 * w).
void select_bits(Ints positions, Ints words, Ints before, int64_t* out);

// Gives floor(value * numerator / denominator), without overflow.
void scale(Ints values, uint64_t numerator, uint64_t denominator, int64_t* out);

}  // namespace shardfeed
