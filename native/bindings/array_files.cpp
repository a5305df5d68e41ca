// Arrays that are read in place.
#include "array_files.h"

#include "convert.h"

namespace shardfeed {
namespace {

// New bytes for so many rows, which `fill` writes.
template <class Fill>
nb::object new_rows(size_t rows, size_t row_bytes, bool may_wait, Fill fill) {
  expect(row_bytes > 0 && rows <= SIZE_MAX / 8 / row_bytes, "too many rows");
  Buffer out;
  const size_t size = rows * row_bytes;
  unlocked(may_wait || rows >= kManyValues || size >= kManyBytes, [&] { fill(out.room(size)); });
  out.advance(size);
  return to_numpy<uint8_t>(out);
}

std::vector<Bytes> views(const std::vector<In<uint8_t>>& arrays) {
  std::vector<Bytes> all;
  for (const In<uint8_t>& array : arrays) all.push_back(view(array));
  return all;
}

}  // namespace

void bind_array_files(nb::module_& module) {
  using Version = std::tuple<nb::bytes, int64_t, int64_t, int64_t>;
  nb::class_<ArrayFiles>(module, "ArrayFiles")
      .def("__init__",
           [](ArrayFiles* self, const std::vector<Version>& versions, In<int64_t> offsets, In<int64_t> starts,
              int64_t row_bytes) {
             std::vector<LocalFile> files;
             for (const auto& [path, size, modified_ns, changed_ns] : versions)
               files.push_back({text(path), size, modified_ns, changed_ns});
             new (self) ArrayFiles(std::move(files), view(offsets), view(starts), row_bytes);
           })
      .def("read",
           [](const ArrayFiles& files, In<int64_t> ids, int64_t gap_bytes, int64_t most_bytes, bool direct) {
             return new_rows(ids.size(), files.row_bytes(), true, [&](uint8_t* out) {
               files.read(view(ids), files.plan(view(ids), gap_bytes, most_bytes), direct, out);
             });
           })
      .def("ranges",
           [](const ArrayFiles& files, In<int64_t> ids, int64_t gap_bytes, int64_t most_bytes) {
             std::vector<std::tuple<size_t, int64_t, int64_t>> ranges;
             for (const ArrayFiles::Read& read : files.plan(view(ids), gap_bytes, most_bytes))
               ranges.emplace_back(read.file, read.offset, read.length);
             return ranges;
           })
      .def("copy", [](const ArrayFiles& files, In<int64_t> ids, int64_t gap_bytes, int64_t most_bytes,
                      const std::vector<In<uint8_t>>& supplied) {
        const std::vector<Bytes> contents = views(supplied);
        return new_rows(ids.size(), files.row_bytes(), false, [&](uint8_t* out) {
          const std::vector<ArrayFiles::Read> reads = files.plan(view(ids), gap_bytes, most_bytes);
          expect(reads.size() == contents.size(), "each range needs its bytes");
          for (size_t i = 0; i < reads.size(); ++i) files.copy(view(ids), reads[i], contents[i], out);
        });
      });
  module.def("take_rows", [](const std::vector<In<uint8_t>>& blocks, size_t row_bytes, In<int64_t> picks) {
    const std::vector<Bytes> contents = views(blocks);
    return new_rows(picks.size(), row_bytes, false,
                    [&](uint8_t* out) { take_rows(contents, row_bytes, view(picks), out); });
  });
}

}  // namespace shardfeed
