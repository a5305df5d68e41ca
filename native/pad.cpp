#include "pad.h"

#include <algorithm>

namespace shardfeed {
namespace {

// Each copy doubles what has been filled.
void repeat(Bytes item, uint8_t* out, size_t size) {
  if (!size) return;
  std::memcpy(out, item.data, item.size);
  for (size_t done = item.size; done < size; done *= 2)
    std::memcpy(out + done, out, std::min(done, size - done));
}

}  // namespace

size_t Padding::result_bytes() const {
  expect(filling.size > 0 && offsets.size == widths.size + 1, "each row needs a width");
  expect_offsets(offsets, items.size / filling.size);
  const size_t most = SIZE_MAX / 8 / filling.size;
  size_t total = 0;
  for (int64_t width : widths) {
    expect(static_cast<size_t>(width) <= most - total, "the rows are too wide");
    total += width;
  }
  return total * filling.size;
}

void Padding::write(uint8_t* out) const {
  const size_t item = filling.size;
  const bool is_one_byte =
      std::all_of(filling.begin(), filling.end(), [&](uint8_t b) { return b == filling[0]; });
  for (size_t row = 0; row < widths.size; ++row) {
    const size_t kept = std::min(offsets[row + 1] - offsets[row], widths[row]) * item;
    const size_t gap = widths[row] * item - kept;
    uint8_t* const gap_start = left ? out : out + kept;
    if (kept) std::memcpy(left ? out + gap : out, items.data + offsets[row] * item, kept);
    if (is_one_byte) {
      std::memset(gap_start, filling[0], gap);
    } else {
      repeat(filling, gap_start, gap);
    }
    out += kept + gap;
  }
}

}  // namespace shardfeed
