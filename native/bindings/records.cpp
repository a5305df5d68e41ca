// Checksums, frames, and fetching them by id.
#include "bulk.h"
#include "convert.h"
#include "encode.h"
#include "gather.h"
#include "parse.h"

namespace shardfeed {

static std::vector<std::string> texts(nb::list given) {
  std::vector<std::string> names;
  for (nb::handle name : given) names.push_back(text(name));
  return names;
}

void bind_framing(nb::module_& module) {
  module.attr("MOST_PAYLOAD_BYTES") = kMostPayloadBytes;
  module.def("empty_pool", empty_pool);
  module.def("pooled_bytes", [](size_t size) {
    Buffer buffer;
    buffer.reserve(size);
    buffer.advance(size);
    return to_numpy<uint8_t>(buffer);
  });
  module.def(
      "crc32c",
      [](In<uint8_t> data, uint32_t crc) {
        return unlocked(data.size() >= kManyBytes, [&] { return crc32c(crc, data.data(), data.size()); });
      },
      "data"_a, "crc"_a = 0);
  module.def("crc32c_by_method", [](In<uint8_t> data) {
    nb::dict results;
    for (const CrcMethod& method : crc_methods())
      results[method.name] = method.run(0, data.data(), data.size());
    return results;
  });
  module.def("masked_crc", [](In<uint8_t> data) { return masked_crc(data.data(), data.size()); });
  module.def("find_header",
             [](In<uint8_t> data) { return unlocked(true, [&] { return find_header(view(data)); }); });
  module.def("scan_frames", [](In<uint8_t> data) {
    Scan scan = unlocked(data.size() >= kManyBytes, [&] { return scan_frames(view(data)); });
    return nb::make_tuple(to_numpy(scan.starts), scan.end, scan.fault, scan.next_bytes);
  });

  nb::class_<Frames>(module, "Frames")
      .def("__len__", &Frames::size)
      .def("slice", &Frames::slice)
      .def_static("join",
                  [](const std::vector<const Frames*>& parts) {
                    size_t total = 0;
                    for (const Frames* part : parts) total += part ? part->size() : 0;
                    return unlocked(total >= 16 * kManyValues, [&] { return Frames::join(parts); });
                  })
      .def("take",
           [](const Frames& frames, In<int64_t> rows) {
             return unlocked(rows.size() >= 4 * kManyValues, [&] { return frames.take(view(rows)); });
           })
      .def("check",
           [](const Frames& frames) {
             unlocked(true, [&] {
               for (size_t row = 0; row < frames.size(); ++row) frames.prefetch(row + 8), frames.checked(row);
             });
           })
      .def("offsets",
           [](const Frames& frames) {
             return new_ints(frames.size() + 1, [&](int64_t* out) {
               out[0] = 0;
               for (size_t row = 0; row < frames.size(); ++row)
                 out[row + 1] = out[row] + frame_of(frames[row]).size;
             });
           })
      .def("packed",
           [](const Frames& frames) {
             auto packed = unlocked(true, [&] { return frames.packed(); });
             return to_numpy<uint8_t>(Memory{packed.first, {}, std::move(packed.second)});
           })
      .def("payloads",
           [](const Frames& frames) {
             nb::list payloads;
             for (size_t row = 0; row < frames.size(); ++row) {
               const Bytes payload = frames.checked(row);
               payloads.append(nb::bytes(payload.data, payload.size));
             }
             return payloads;
           })
      .def("keep_keys",
           [](const Frames& frames, nb::list keys) {
             const std::vector<std::string> names = texts(keys);
             return unlocked(true, [&] { return keep_keys(frames, names); });
           })
      .def("with_features", [](const Frames& frames, const Frames& changes, nb::list list_keys) {
        const std::vector<std::string> names = texts(list_keys);
        return unlocked(true, [&] { return with_features(frames, changes, names); });
      });
}

// Keeps alive what a Gather points into.
struct HeldGather {
  nb::tuple shards;
  In<int64_t> first_ids, ids;
  Gather gather;
};

void bind_gather(nb::module_& module) {
  nb::class_<ShardMap>(module, "ShardMap")
      .def("__init__",
           [](ShardMap* self, In<int64_t> records, In<int64_t> offsets, int64_t frame_bytes, nb::bytes path,
              int64_t file_bytes, int64_t modified_ns, int64_t spacing, In<int64_t> witnessed,
              In<uint32_t> crcs) {
             new (self) ShardMap(view(records), view(offsets), frame_bytes, text(path), file_bytes,
                                 modified_ns, spacing, Witnesses(view(witnessed), view(crcs)));
           })
      .def("most_frame_size", &ShardMap::most_frame_size)
      .def_prop_ro("memory", [](const ShardMap& map) {
        return map.records.memory() + map.offsets.memory() + map.witnesses.memory();
      });
  module.def("frame_sizes", [](const std::vector<const ShardMap*>& shards, In<int64_t> first_ids,
                               In<int64_t> ids) {
    return new_ints(ids.size(), [&](int64_t* out) { frame_sizes(shards, view(first_ids), view(ids), out); });
  });

  nb::class_<HeldGather>(module, "Gather")
      .def("__init__",
           [](HeldGather* self, nb::tuple shards, In<int64_t> first_ids, In<int64_t> ids, int64_t gap_bytes,
              int64_t most_bytes) {
             const auto maps = nb::cast<std::vector<const ShardMap*>>(shards);
             Gather gather = unlocked(ids.size() >= 8 * kManyValues, [&] {
               return Gather(maps, view(first_ids), view(ids), gap_bytes, most_bytes);
             });
             new (self) HeldGather{shards, first_ids, ids, std::move(gather)};
           })
      .def("reads",
           [](const HeldGather& held) {
             nb::list reads;
             for (const auto& read : held.gather.reads())
               reads.append(nb::make_tuple(read.shard, read.offset, read.length));
             return reads;
           })
      .def(
          "run",
          [](HeldGather& held, const std::vector<In<uint8_t>>& supplied, bool direct) {
            std::vector<Bytes> views;
            for (const auto& bytes : supplied) views.push_back(view(bytes));
            return unlocked(true, [&] { return held.gather.run(views, direct); });
          },
          "supplied"_a, "direct"_a = false)
      .def("read_bulk",
           [](HeldGather& held, In<int64_t> rows, nb::bytes key, uint8_t kind, size_t array_bytes) {
             const std::string name = text(key);
             BulkRows bulk = unlocked(true, [&] {
               return read_bulk(held.gather, view(rows), name, static_cast<Kind>(kind), array_bytes);
             });
             return nb::make_tuple(to_numpy<uint8_t>(Memory{bulk.arrays, std::move(bulk.buffer), nullptr}),
                                   std::move(bulk.rest));
           })
      .def_prop_ro("last_offset", [](const HeldGather& held) { return held.gather.last_offset; })
      .def_prop_ro("damaged_record", [](const HeldGather& held) { return held.gather.damaged_record; });
}

}  // namespace shardfeed
