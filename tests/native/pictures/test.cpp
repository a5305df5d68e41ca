// The picture code without Python, so that it can run under sanitizers and on other processors.
// Its arguments are JPEG and PNG files, which it mutates.
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <random>

#include "huffman.h"
#include "jitter.h"
#include "paint.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace shardfeed {

extern size_t jpegs_compared, pngs_decoded;

namespace {

int failures = 0;
std::mt19937_64 random_bits(1);

#define CHECK(condition) \
  if (!(condition) && ++failures < 20) std::printf("line %d: %s\n", __LINE__, #condition)

std::vector<uint8_t> noise(size_t size) {
  std::vector<uint8_t> values(size);
  for (uint8_t& value : values) value = random_bits();
  return values;
}

void test_mirroring_and_levels() {
  const float means[] = {1, 20, 100, 7}, deviations[] = {3, 50, 0.5, 9};
  for (size_t round = 0; round < 200; ++round) {
    const size_t height = 1 + round % 3, width = 1 + random_bits() % 40, channels = 1 + random_bits() % 4;
    const bool planar = random_bits() % 2;
    const auto from = noise(height * width * channels);
    std::vector<float> to(from.size());
    const Painting painting = {{{0, height, 0, 1, height, true}, {0, width, 0, 1, width, true}, false},
                               {},
                               {{means, channels}, {deviations, channels}, {}, planar},
                               reinterpret_cast<uint8_t*>(to.data())};
    Painter(channels).paint({from.data(), height, width, channels}, 1, {&painting, 1});
    for (size_t at = 0, count = height * width; at < count; ++at)
      for (size_t c = 0; c < channels; ++c)
        CHECK(to[planar ? c * count + at : at * channels + c] ==
              (from[(count - 1 - at) * channels + c] - means[c]) / deviations[c]);
  }
}

// Away from the edges, a symmetric filter leaves a slope as it is.
void test_resizing_a_slope() {
  std::vector<uint8_t> from;
  for (size_t at = 0; at < 120 * 120; ++at) from.insert(from.end(), 3, at / 120 + at % 120);
  for (const size_t side : {7, 50, 90, 130}) {
    std::vector<uint8_t> to(side * side * 3);
    resize({from.data(), 120, 120, 3}, 120, 120, {to.data(), side, side, 3});
    for (size_t y = 1; y + 1 < side; ++y)
      for (size_t x = 1; x + 1 < side; ++x)
        CHECK(std::abs(to[(y * side + x) * 3 + x % 3] - ((y + x + 1) * 120.0 / side - 1)) <= 1.1);
  }
}

void test_a_third_of_a_turn_swaps_the_colours() {
  const auto from = noise(3 * 700);
  auto to = from;
  turn_hue(to.data(), 700, 3, 1.f / 3);
  for (size_t at = 0; at < from.size(); ++at) CHECK(to[at / 3 * 3 + (at + 1) % 3] == from[at]);
}

// Printed, to be compared between processors. Steps that compute in floats may round otherwise on each.
uint64_t sum_of_pixels() {
  const auto from = noise(64 * 96 * 3);
  const Step steps[] = {{float(Operation::kEqualize), 0},
                        {float(Operation::kShearY), 0.25},
                        {float(Operation::kPosterize), 6},
                        {float(Operation::kAutoContrast), 0}};
  uint64_t sum = 0;
  for (const auto how : {Interpolation::kBilinear, Interpolation::kBicubic, Interpolation::kNearest}) {
    std::vector<uint8_t> to(32 * 128 * 3);
    const Cut cut = {{0, 64, 0, 2, 32, false}, {0, 96, 0, 0.75, 128, true}, false, how};
    const Painting painting = {cut, {steps, std::size(steps)}, {}, to.data()};
    Painter(3).paint({from.data(), 64, 96, 3}, 1, {&painting, 1});
    for (const uint8_t value : to) sum = sum * 31 + value;
  }
  return sum;
}

// Printed too.
uint64_t sum_of_coefficients(Bytes file) {
  const JpegHeader header(file);
  ScanReader reader;
  if (!header.one_scan) return 0;
  CHECK(reader.start(header));
  const size_t columns = (header.width - 1) / header.mcu_width() + 1;
  uint64_t sum = 0;
  for (size_t top = 0; top < header.height; top += header.mcu_height()) {
    std::vector<int16_t> values(3 * 4 * columns * 64);
    auto* blocks = reinterpret_cast<Block*>(values.data());
    Block* const rows[] = {blocks, blocks + 4 * columns, blocks + 8 * columns};
    CHECK(reader.read_row(0, columns, rows));
    for (const int16_t value : values) sum = sum * 31 + value;
  }
  CHECK(reader.finish());
  return sum;
}

void test_mutations(const std::vector<uint8_t>& file) {
  for (size_t round = 0; round < 150; ++round) {
    // An exact allocation, so that a sanitizer sees a read past the end.
    std::vector<uint8_t> data(file.begin(), file.end() - (round % 8 ? 0 : random_bits() % file.size()));
    for (size_t change = round % 3; change > 0; --change)
      data[random_bits() % data.size()] ^= 1 << random_bits() % 8;
    LLVMFuzzerTestOneInput(data.data(), data.size());
  }
}

}  // namespace
}  // namespace shardfeed

int main(int count, char** arguments) {
  using namespace shardfeed;
  test_mirroring_and_levels();
  test_resizing_a_slope();
  test_a_third_of_a_turn_swaps_the_colours();
  uint64_t sum = sum_of_pixels();
  for (int i = 1; i < count; ++i) {
    std::ifstream stream(arguments[i], std::ios::binary);
    const std::vector<uint8_t> file(std::istreambuf_iterator<char>(stream), {});
    sum += sum_of_coefficients({file.data(), file.size()});
    test_mutations(file);
  }
  CHECK(!libjpeg_version() || jpegs_compared >= 25u * (count - 1));
  CHECK(!kHasZlib || pngs_decoded >= 8u * (count - 1));
  std::printf("%016llx\n%d failures\n", static_cast<unsigned long long>(sum), failures);
  return failures != 0;
}
