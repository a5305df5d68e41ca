// Ids as rows of float32 that are 1 at the id and 0 elsewhere.
#pragma once

#include <algorithm>

#include "buffer.h"

namespace shardfeed {

// Fault: "id_outside" (number: the id).
inline void add_one_hot(Ints ids, size_t size, Buffer& rows) {
  for (int64_t id : ids) {
    if (static_cast<uint64_t>(id) >= size) throw Fault{"id_outside", 0, id};
  }
  auto* const to = reinterpret_cast<float*>(rows.room(4 * ids.size * size));
  std::fill_n(to, ids.size * size, 0.0f);
  for (size_t row = 0; row < ids.size; ++row) to[row * size + ids[row]] = 1;
  rows.advance(4 * ids.size * size);
}

}  // namespace shardfeed
