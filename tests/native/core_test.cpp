// The core without Python, so that it can run under sanitizers and on other processors.
// With a folder as its argument, it also writes its sample inputs there, as seeds for the fuzzer.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <random>
#include <stdexcept>

#include "array_files.h"
#include "bulk.h"
#include "encode.h"
#include "hash.h"
#include "pad.h"
#include "parse.h"
#include "permute.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace shardfeed {
namespace {

using namespace std::string_literals;

int failures = 0;
std::mt19937_64 random_bits(1);

#define CHECK(condition) \
  if (!(condition) && ++failures < 20) std::printf("line %d: %s\n", __LINE__, #condition)

uint32_t crc_bit_by_bit(Bytes bytes) {
  uint32_t crc = ~0u;
  for (uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
  }
  return ~crc;
}

void test_crc() {
  CHECK(masked_crc(bytes_of("123456789").data, 9) == 0xC78AB0E5);
  for (const CrcMethod& method : crc_methods()) {
    std::printf("crc32c: %s\n", method.name);
    for (size_t size = 0; size < 40000; size += size < 800 ? 1 : 1021) {
      std::vector<uint8_t> data(size + size % 8);
      std::generate(data.begin(), data.end(), std::ref(random_bits));
      const Bytes bytes = {data.data() + size % 8, size};
      const uint32_t expected = crc_bit_by_bit(bytes), third = size / 3;
      CHECK(method.run(0, bytes.data, size) == expected);
      CHECK(method.run(method.run(0, bytes.data, third), bytes.data + third, size - third) == expected);
    }
  }
}

template <class Work>
bool is_refused(Work work) {
  try {
    work();
  } catch (const std::invalid_argument&) {
    return true;
  }
  return false;
}

void test_padding() {
  const std::string items = "aabbccddee", filling = "-.";
  const std::vector<int64_t> offsets = {0, 2, 2, 5}, widths = {3, 1, 2}, beyond = {0, 2, 2, 6};
  for (bool left : {false, true}) {
    Padding padding = {bytes_of(items), bytes_of(filling), {offsets.data(), 4}, {widths.data(), 3}, left};
    std::vector<uint8_t> out(padding.result_bytes());
    padding.write(out.data());
    CHECK(std::string(out.begin(), out.end()) == (left ? "-.aabb-.ccdd" : "aabb-.-.ccdd"));
    padding.offsets = {beyond.data(), 4};
    CHECK(is_refused([&] { padding.result_bytes(); }));
  }
}

void test_orders() {
  for (uint64_t size : {1, 2, 63, 64, 65, 1000, 65537}) {
    std::vector<int64_t> all(size), out(size);
    std::iota(all.begin(), all.end(), 0);
    permute({all.data(), size}, size, size, out.data());
    std::sort(out.begin(), out.end());
    CHECK(out == all);
    for (uint64_t count : {uint64_t{0}, uint64_t{1}, size / 3, size}) {
      subset({all.data(), count}, size, count, 7, false, out.data());
      subset({all.data(), size - count}, size, count, 7, true, out.data() + count);
      std::inplace_merge(out.begin(), out.begin() + count, out.end());
      CHECK(out == all);
    }
  }
  const int64_t words[] = {0b1010, 0, INT64_MIN}, before[] = {0, 3}, positions[] = {0, 1, 2, 0};
  int64_t found[4];
  select_bits({positions, 4}, {words, 3}, {before, 2}, found);
  CHECK(found[0] == 1 && found[1] == 3 && found[2] == 191 && found[3] == 1);
}

void test_hashes() {
  CHECK(xxh64({}) == 0xEF46DB3751D8E999);
  uint64_t all = 0;
  for (size_t size = 0; size <= 200; ++size) {
    std::vector<uint8_t> text(size);  // An exact allocation, since a hash may use no slack.
    std::iota(text.begin(), text.end(), 100);
    all += fingerprint64({text.data(), size});
  }
  CHECK(all == 0x32F0B7C66CDBBF79);  // By tf.fingerprint.
  for (int round = 0; round < 20000; ++round) {
    const uint64_t by = (random_bits() >> (1 + round % 63)) + 1, number = random_bits() >> round % 5;
    for (uint64_t one : {number, number / by * by, number / by * by - 1, UINT64_MAX}) {
      CHECK(Divisor(by).quotient(one) == one / by && Divisor(by).remainder(one) == one % by);
    }
  }
}

// Runs of every mix of sizes, from one byte to ten, with rows that end anywhere among them.
void test_varints() {
  VarintDecoder decoder;
  for (int round = 0; round < 640; ++round) {
    std::vector<uint64_t> numbers(random_bits() % (round % 7 ? 100 : 1500));
    std::vector<int64_t> ends = {0};
    Buffer run, values;
    run.reserve(0);
    for (uint64_t& number : numbers) {
      number = random_bits() >> round % 64 >> random_bits() % 16;
      uint8_t* const start = run.room(10);
      run.advance(put_varint(start, number) - start);
      ends.push_back(run.size());
    }
    values.push<uint64_t>(7);
    const uint64_t ceiling = decoder.decode(run.bytes(), values, ends.data(), ends.size());
    for (uint64_t number : numbers) CHECK(number <= ceiling);
    CHECK(values.size() == 8 + 8 * numbers.size());
    for (size_t i = 0; i < numbers.size(); ++i)
      CHECK(load<uint64_t>(values.data() + 8 + 8 * i) == numbers[i]);
    for (size_t i = 0; i < ends.size(); ++i) CHECK(ends[i] == static_cast<int64_t>(i + 1));
  }
}

void test_offsets_are_checked() {
  const std::string values(16, 'x');
  for (std::vector<int64_t> offsets : {std::vector<int64_t>{0, 3}, {-1, 1}, {2, 1}, {0}}) {
    bool refused = false;
    try {
      encode({{"a", kInt64, bytes_of(values), {}, {{offsets.data(), offsets.size()}}, {}}}, 1);
    } catch (const std::invalid_argument&) {
      refused = true;
    }
    CHECK(refused);
  }
}

// Arrays at shifting places in their records, read in a shuffled order with a repeat.
void test_bulk_reads() {
  constexpr size_t kRecords = 6, kArray = 9000;
  std::vector<uint8_t> pixels(kRecords * kArray);
  std::generate(pixels.begin(), pixels.end(), std::ref(random_bits));
  const std::vector<int64_t> notes = {0, 0, 300, 301, 5400, 5410, 5410}, ids = {0, 1, 2, 3, 3, 4, 5},
                             rows = {3, 0, 6, 1, 5, 2, 4};
  const Bytes all = {pixels.data(), pixels.size()};
  const SourceColumn note = {"note", kBytes, all, {{notes.data(), notes.size()}}, {{}, 1}, {}};
  SourceColumn after = note;
  after.key = "after";
  const Frames frames = encode({note, {"image", kBytes, all, {{}, kArray}, {{}, 1}, {}}, after}, kRecords);
  char path[] = "/tmp/shardfeed-XXXXXX";
  close(mkstemp(path));
  std::ofstream(path, std::ios::binary) << string_of(frames.packed().first);
  std::vector<int64_t> records = {0}, offsets = {0};
  for (size_t i = 0; i < kRecords; ++i)
    records.push_back(i + 1), offsets.push_back(offsets[i] + frame_of(frames[i]).size);
  const ShardMap shard({records.data(), records.size()}, {offsets.data(), offsets.size()}, 0, path,
                       offsets.back(), -1);
  Gather gather({&shard}, {records.data(), 1}, {ids.data(), ids.size()}, 0, 1);
  const BulkRows bulk = read_bulk(gather, {rows.data(), rows.size()}, "image", kBytes, kArray);
  unlink(path);
  for (size_t i = 0; i < ids.size(); ++i) {
    CHECK(!std::memcmp(bulk.arrays.data + rows[i] * kArray, pixels.data() + ids[i] * kArray, kArray));
    CHECK(string_of(bulk.rest[rows[i]]) == string_of(keep_keys(frames, {"note", "after"})[ids[i]]));
  }
}

// Whether or not this file system can be read directly, the frames are the same.
void test_direct() {
  constexpr int64_t kRecords = 300, kArray = 1001;
  std::vector<uint8_t> pixels(kRecords * kArray);
  std::generate(pixels.begin(), pixels.end(), std::ref(random_bits));
  const Frames frames =
      encode({{"image", kBytes, {pixels.data(), pixels.size()}, {{}, kArray}, {{}, 1}, {}}}, kRecords);
  char path[] = "/tmp/shardfeed-XXXXXX";
  const int handle = mkstemp(path);
  std::ofstream(path, std::ios::binary) << string_of(frames.packed().first);
#ifdef __linux__
  fsync(handle), posix_fadvise(handle, 0, 0, POSIX_FADV_DONTNEED);
#endif
  close(handle);
  const int64_t size = frame_of(frames[0]).size, records[] = {0, kRecords}, offsets[] = {0, kRecords * size};
  std::vector<int64_t> ids;
  for (int64_t id = 1; id < kRecords; ++id)
    if (id % 100 != 50 && id % 100 != 53) ids.push_back(id);
  const ShardMap shard({records, 2}, {offsets, 2}, size, path, kRecords * size, -1);
  const Frames read = Gather({&shard}, {records, 1}, {ids.data(), ids.size()}, 0, 1 << 20).run({}, true);
  unlink(path);
  for (size_t i = 0; i < ids.size(); ++i) CHECK(string_of(read.checked(i)) == string_of(frames[ids[i]]));
}

// Rows of many sizes, by ids that run on, jump and repeat, from a file and from blocks in memory.
void test_array_files() {
  constexpr int64_t kBytes = 600000, kOffset = 77;
  std::vector<uint8_t> content(kBytes);
  std::generate(content.begin(), content.end(), std::ref(random_bits));
  char path[] = "/tmp/shardfeed-XXXXXX";
  const int handle = mkstemp(path);
  CHECK(write(handle, content.data(), kBytes) == kBytes);
  for (int64_t row_bytes : {1, 2, 4, 8, 16, 23, 5000}) {
    const int64_t rows = (kBytes - kOffset) / row_bytes, cut = rows / 3;
    const int64_t offsets[] = {kOffset, kOffset + cut * row_bytes}, starts[] = {0, cut, rows};
    const ArrayFiles files({{path, kBytes, -1}, {path, kBytes, -1}}, {offsets, 2}, {starts, 3}, row_bytes);
    std::vector<int64_t> ids = {rows - 1, 0, cut - 1, cut};
    std::vector<uint8_t> expected;
    while (ids.size() < 300) {
      const int64_t step = random_bits() % 40 ? 1 : random_bits() % (random_bits() % 2 ? 4 : rows);
      ids.push_back((ids.back() + step) % rows);
    }
    for (int64_t id : ids) {
      const auto row = content.begin() + kOffset + id * row_bytes;
      expected.insert(expected.end(), row, row + row_bytes);
    }
    const Ints wanted = {ids.data(), ids.size()};
    for (bool direct : {false, true}) {
#ifdef __linux__
      fsync(handle), posix_fadvise(handle, 0, 0, POSIX_FADV_DONTNEED);
#endif
      std::vector<uint8_t> out(expected.size());
      files.read(wanted, files.plan(wanted, 4096, 1 << 18), direct, out.data());
      CHECK(out == expected);
    }
    std::vector<uint8_t> out(expected.size());
    const std::vector<Bytes> blocks = {
        {content.data() + offsets[0], static_cast<size_t>(cut * row_bytes)},
        {content.data(), 0},
        {content.data() + offsets[1], static_cast<size_t>(kBytes - offsets[1])}};
    take_rows(blocks, row_bytes, wanted, out.data());
    CHECK(out == expected);
  }
  close(handle);
  unlink(path);
}

std::string field(char number, const std::string& content) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(content.size())} + content;
}

std::vector<std::string> sample_inputs() {
  const int64_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 300, 70000, -1, INT64_MAX, 1 << 22};
  const Bytes raw = {reinterpret_cast<const uint8_t*>(numbers), sizeof numbers};
  const Frames frames = encode({{"a", kInt64, raw, {}, {{}, 7}, {}},
                                {"a longer name", kFloat, raw, {}, {{}, 3}, {}},
                                {"s", kBytes, raw, {{}, 19}, {{}, 2}, {}}},
                               2);
  const auto columns = Parser({{"a", kInt64}}, false).parse(frames);
  CHECK(string_of(columns[0].values.bytes()) == string_of(raw));
  const std::string step = field(1, field(3, "\x08\x05\x08\x96\x01"s)) + field(1, "");
  return {
      string_of(frames[0]),
      string_of(frames[1]),
      string_of(frames.packed().first),
      field(2, field(1, field(2, step) + field(1, "steps") + field(2, step))) + "\x1b\x08\x01\x1c"s,
      field(1,
            field(1, field(1, "text") + field(2, field(1, field(1, "h\xc3\xa9")) + field(1, field(1, "x"))))),
      field(1, field(1, field(1, "s") + field(2, field(1, field(1, "ab") + field(1, std::string(20, 'c')))))),
      field(1, field(1, field(1, "s") + field(2, field(1, field(1, "ab") + field(1, "cd"))))),
      "\x08\x02\x11"s + "12345678" + field(4, field(1, "k") + "\x10\x01") + field(4, field(1, "k")) +
          field(5, "\x08\x01"s + field(3, std::string(40, '\1'))) + field(6, "text") + field(5, "") +
          "\x3b\x08\x01\x3c"s + field(8, field(3, "\x96\x01")) + field(9, "1234"),
      "\x08\x01"s + field(2, field(2, "\x08\x02")) + field(4, "12345678"),
      "\x08\x07"s + field(2, field(2, "\x08\x03")) + field(8, "ab"),
      "\x08\x09"s + field(2, field(2, "\x08\x03")) + field(10, "\x01\x02")};
}

void test_mutations(const std::vector<std::string>& inputs) {
  for (size_t round = 0; round < 8000; ++round) {
    const std::string& input = inputs[round % inputs.size()];
    // An exact allocation, so that a sanitizer sees a read past the end.
    std::vector<uint8_t> data(input.begin(), input.end() - (round % 5 ? 0 : random_bits() % input.size()));
    for (size_t change = round / inputs.size() % 4; change > 0; --change) {
      data[random_bits() % data.size()] ^= 1 << random_bits() % 8;
    }
    LLVMFuzzerTestOneInput(data.data(), data.size());
  }
}

}  // namespace
}  // namespace shardfeed

int main(int count, char** arguments) {
  using namespace shardfeed;
  const std::vector<std::string> inputs = sample_inputs();
  for (size_t i = 0; count > 1 && i < inputs.size(); ++i) {
    std::ofstream(arguments[1] + "/seed-"s + std::to_string(i), std::ios::binary) << inputs[i];
  }
  test_crc();
  test_padding();
  test_orders();
  test_hashes();
  test_varints();
  test_bulk_reads();
  test_direct();
  test_array_files();
  test_offsets_are_checked();
  test_mutations(inputs);
  std::printf("%d failures\n", failures);
  return failures != 0;
}
