#include "huffman.h"

#include <algorithm>

#include "simd.h"

namespace shardfeed {
namespace {

// A wider window holds more pairs, but its table takes longer to fill and crowds the cache.
constexpr int kWindow = 11;
constexpr int kLongestCode = 16;
constexpr size_t kLast = 63;
// More than an MCU can take, even of nonsense, so that the stream's end is checked only once for each.
constexpr size_t kPadding = 4096;

constexpr uint8_t kZigzag[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                                 12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                                 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                                 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// A symbol is a run of zeros and the size of the value that follows its code. A length of 0 is no code.
struct Code {
  uint8_t length, symbol;

  int size() const { return symbol & 15; }
  int advance() const { return (symbol >> 4) + 1; }
  bool ends_block() const { return !size() && symbol != 0xF0; }
};

// Two coefficients. The last bits of the second may lie past the window: `mask` picks those. A lone one is
// the second, at the place of a first that it overwrites.
struct Pair {
  static constexpr uint8_t kEnd = 64, kUnusual = 128;  // As `second_advance`.

  uint8_t length, first_advance, second_advance, mask;
  int16_t first, second;
};

// A value with a leading 0 is negative.
INLINE int extended(uint32_t bits, int size) {
  const uint32_t all = (1u << size) - 1;
  return bits - (2 * bits > all ? 0 : all);
}

// The next bits, from the top. After `refill` there are at least 56.
struct Bits {
  const uint8_t* next;
  uint64_t held = 0;
  uint64_t count = 0;

  INLINE void refill() {
    held |= __builtin_bswap64(load<uint64_t>(next)) >> count;
    next += (63 - count) >> 3;
    count |= 56;
  }
  INLINE void drop(uint64_t length) { held <<= length, count -= length; }
  INLINE int value(Code code) {
    const uint32_t bits = held << code.length >> 1 >> (63 - code.size());
    drop(code.length + code.size());
    return extended(bits, code.size());
  }
};

}  // namespace

struct HuffmanTable {
  Pair pairs[1 << kWindow];
  Code codes[1 << kWindow];
  uint32_t limits[kLongestCode + 1];  // Codes up to each length lie below this, as 16 bits from the top.
  int offsets[kLongestCode + 1];      // From a code to its symbol's place in `stored`.
  std::vector<uint8_t> stored;

  bool holds(Bytes table) const {
    return std::equal(table.begin(), table.end(), stored.begin(), stored.end());
  }

  bool fill(Bytes table, bool is_ac) {
    stored.clear();
    std::fill(std::begin(codes), std::end(codes), Code{});
    uint32_t code = 0, at = kLongestCode;
    for (uint8_t length = 1; length <= kLongestCode; ++length, code *= 2) {
      offsets[length] = static_cast<int>(at) - static_cast<int>(code);
      if (code + table[length - 1] >= 1u << length) return false;
      for (size_t i = 0; i < table[length - 1]; ++i, ++code, ++at) {
        if (!is_ac && table[at] > 15) return false;
        const int spare = kWindow - length;
        if (spare >= 0) std::fill_n(codes + (code << spare), 1 << spare, Code{length, table[at]});
      }
      limits[length] = code << (kLongestCode - length);
    }
    if (is_ac) {
      for (uint32_t window = 0; window < 1 << kWindow; ++window) pairs[window] = pair_at(window);
    }
    stored.assign(table.begin(), table.end());
    return true;
  }

  Pair pair_at(uint32_t window) const {
    // As a pair's second, a code that ends `used` bits into the window. Its value's sign must be inside too.
    const auto as_second = [&](Code code, int used, Pair& pair) {
      const int end = used + code.size(), outside = std::max(end - kWindow, 0);
      if (!code.length || used + (code.size() > 0) > kWindow || outside > 8) return false;
      const uint32_t bits = window << outside >> (kWindow + outside - end) & ((1 << code.size()) - 1);
      pair.length = end, pair.mask = (1 << outside) - 1, pair.second = extended(bits, code.size());
      return true;
    };
    const Code one = codes[window];
    Pair pair = {};
    if (!as_second(one, one.length, pair)) return {0, 0, Pair::kUnusual, 0, 0, 0};
    if (one.ends_block()) return {one.length, 1, Pair::kEnd, 0, 0, 0};
    pair.first_advance = one.advance(), pair.first = pair.second;
    const Code two = codes[window << pair.length & ((1 << kWindow) - 1)];
    if (as_second(two, pair.length + two.length, pair))
      pair.second_advance = two.ends_block() ? Pair::kEnd : two.advance();
    return pair;
  }

  INLINE Code code_at(uint64_t held) const {
    const Code code = codes[held >> (64 - kWindow)];
    if (__builtin_expect(code.length, 1)) return code;
    const uint32_t top = held >> (64 - kLongestCode);
    for (uint8_t length = kWindow + 1; length <= kLongestCode; ++length) {
      if (top < limits[length])
        return {length, stored[offsets[length] + static_cast<int>(top >> (kLongestCode - length))]};
    }
    return {};
  }
};

namespace {

// The coefficients after the first. At least a window of bits must be held.
template <bool Keep>
INLINE bool read_ac(Bits& bits, const HuffmanTable& table, int16_t* block) {
  for (size_t at = 0; at < kLast;) {
    // Looking up before refilling keeps the refill out of the chain.
    const Pair& pair = table.pairs[bits.held >> (64 - kWindow)];
    bits.refill();
    const size_t first = at + pair.first_advance, second = first + pair.second_advance;
    if (__builtin_expect(second < kLast, 1)) {
      if (Keep) {
        block[kZigzag[first]] = pair.first;
        block[kZigzag[second]] = pair.second + (bits.held >> (-pair.length & 63) & pair.mask);
      }
      bits.drop(pair.length);
      at = second;
    } else if (pair.second_advance == Pair::kEnd && first < kLast) {
      if (Keep) block[kZigzag[first]] = pair.first;
      bits.drop(pair.length);
      return true;
    } else {
      // A long code, or the block's last place, after which the bits belong to the next block.
      const Code code = table.code_at(bits.held);
      const int value = bits.value(code);
      if (code.ends_block()) return code.length;
      at += code.advance();
      if (at > kLast) return false;
      if (Keep) block[kZigzag[at]] = value;
    }
  }
  return true;
}

}  // namespace

ScanReader::ScanReader() = default;
ScanReader::~ScanReader() = default;

bool ScanReader::start(const JpegHeader& header) {
  expect(header.one_scan, "a JPEG with one scan");
  if (!tables_) tables_.reset(new HuffmanTable[6]);
  const auto table_for = [&](Bytes stored, size_t component, bool is_ac) -> const HuffmanTable* {
    HuffmanTable* kind = &tables_[3 * is_ac];
    for (size_t i = 0; i <= component; ++i) {
      if (kind[i].holds(stored)) return &kind[i];
    }
    return kind[component].fill(stored, is_ac) ? &kind[component] : nullptr;
  };
  slots_.clear();
  for (size_t i = 0; i < header.components.size(); ++i) {
    const JpegComponent& component = header.components[i];
    const HuffmanTable *dc = table_for(component.dc, i, false), *ac = table_for(component.ac, i, true);
    if (!dc || !ac) return false;
    for (size_t y = 0; y < component.down; ++y)
      for (size_t x = 0; x < component.across; ++x) slots_.push_back({dc, ac, i, component.across, x, y});
  }
  columns_ = (header.width - 1) / header.mcu_width() + 1;
  rows_left_ = (header.height - 1) / header.mcu_height() + 1;
  mcus_left_ = interval_mcus_ = header.restart_mcus ? header.restart_mcus : columns_ * rows_left_;
  bit_ = interval_ = 0;
  last_dc_ = {};
  return unstuff(header.scan) && ends_.size() == (columns_ * rows_left_ - 1) / interval_mcus_ + 1;
}

bool ScanReader::unstuff(Bytes scan) {
  constexpr uint8_t kFirstRestart = 0xD0, kEndOfImage = 0xD9;
  stream_.reserve(scan.size + kPadding);
  ends_.clear();
  uint8_t* to = stream_.data();
  for (const uint8_t* from = scan.data; scan.end() - from >= 2;) {
    const auto* mark = static_cast<const uint8_t*>(std::memchr(from, 0xFF, scan.end() - from - 1));
    if (!mark) break;
    std::memcpy(to, from, mark - from + 1);
    to += mark - from + (mark[1] == 0);
    from = mark + 2;
    if (mark[1] == 0) continue;
    ends_.push_back(to - stream_.data());
    if (mark[1] == kFirstRestart + (ends_.size() - 1) % 8) continue;
    std::memset(to, 0, kPadding);
    return mark[1] == kEndOfImage;
  }
  return false;
}

// Only the bits that fill its last byte may be left.
bool ScanReader::end_interval() {
  if ((bit_ + 7) / 8 != ends_[interval_]) return false;
  bit_ = 8 * ends_[interval_++];
  mcus_left_ = interval_mcus_;
  last_dc_ = {};
  return true;
}

// `count` MCUs of one restart interval. They are kept from place `first` in rows of `kept`.
template <bool Keep>
bool ScanReader::read_mcus(size_t first, size_t count, size_t kept, Block* const* rows) {
  Bits bits = {stream_.data() + bit_ / 8};
  const uint8_t* const limit = stream_.data() + ends_[interval_] + 8;
  bits.refill();
  bits.drop(bit_ % 8);
  for (size_t mcu = first; mcu < first + count; ++mcu) {
    for (const Slot& slot : slots_) {
      const Code code = slot.dc->code_at(bits.held);
      bits.refill();
      last_dc_[slot.component] += bits.value(code);
      int16_t* block = Keep ? rows[slot.component][(slot.y * kept + mcu) * slot.across + slot.x] : nullptr;
      if (Keep) block[0] = last_dc_[slot.component];
      if (!code.length || !read_ac<Keep>(bits, *slot.ac, block)) return false;
    }
    if (bits.next > limit) return false;
  }
  bit_ = 8 * (bits.next - stream_.data()) - bits.count;
  return true;
}

bool ScanReader::read_row(size_t begin, size_t end, Block* const* rows) {
  if (!rows_left_ || begin > end || end > columns_) return false;
  --rows_left_;
  for (size_t at = 0; at < columns_;) {
    if (!mcus_left_ && !end_interval()) return false;
    const size_t count = std::min(mcus_left_, (at < begin ? begin : at < end ? end : columns_) - at);
    const bool read = at >= begin && at < end
                          ? vectorised([&] { return read_mcus<true>(at - begin, count, end - begin, rows); })
                          : vectorised([&] { return read_mcus<false>(0, count, 0, nullptr); });
    if (!read) return false;
    at += count, mcus_left_ -= count;
  }
  return true;
}

bool ScanReader::finish() {
  while (rows_left_) {
    if (!read_row(0, 0, nullptr)) return false;
  }
  return end_interval();
}

}  // namespace shardfeed
