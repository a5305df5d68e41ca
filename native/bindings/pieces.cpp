// Cutting records into pieces, and reading those.
#include "pieces.h"

#include "convert.h"

namespace shardfeed {
namespace {

Track track_of(nb::handle fields) {
  return {text(fields[0]), nb::cast<bool>(fields[1]), static_cast<Form>(nb::cast<uint8_t>(fields[2])),
          static_cast<Kind>(nb::cast<uint8_t>(fields[3])), nb::cast<size_t>(fields[4])};
}

std::vector<Track> tracks_of(nb::list fields) {
  std::vector<Track> tracks;
  for (nb::handle track : fields) tracks.push_back(track_of(track));
  return tracks;
}

}  // namespace

void bind_pieces(nb::module_& module) {
  module.def("cut_records", [](const Frames& frames, nb::list fields, In<int64_t> steps,
                               In<int64_t> frame_offsets, int64_t index_offset) {
    const auto tracks = tracks_of(fields);
    Cuts cuts = unlocked(
        true, [&] { return cut_records(frames, tracks, view(steps), view(frame_offsets), index_offset); });
    return nb::make_tuple(to_numpy<uint8_t>(cuts.blocks), to_numpy(cuts.block_starts),
                          to_numpy<uint8_t>(cuts.shifts), to_numpy(cuts.track_bytes));
  });
  module.def("piece_crcs", [](In<uint8_t> data, In<int64_t> offsets, In<int64_t> entry_offsets) {
    const Ints cuts = view(offsets), entries = view(entry_offsets);
    expect_offsets(cuts, data.size());
    expect(cuts.size == entries.size + 1, "one entry for each piece");
    Buffer crcs;
    unlocked(data.size() >= kManyBytes, [&] {
      for (size_t i = 0; i < entries.size; ++i) {
        crcs.push<int64_t>(piece_crc(entries[i], piece_at(view(data), cuts, i)));
      }
    });
    return to_numpy(crcs);
  });
  module.def("frame_pieces", [](nb::handle fields, In<uint8_t> data, In<int64_t> offsets, In<int64_t> steps) {
    const Track track = track_of(fields);
    return unlocked(data.size() >= kManyBytes,
                    [&] { return frame_pieces(track, view(data), view(offsets), view(steps)); });
  });
  module.def("frame_entries", [](nb::list fields, In<uint8_t> data, In<int64_t> offsets) {
    const auto tracks = tracks_of(fields);
    return unlocked(data.size() >= kManyBytes,
                    [&] { return frame_entries(tracks, view(data), view(offsets)); });
  });
  module.def("take_pieces", [](In<uint8_t> data, In<int64_t> offsets, In<int64_t> rows) {
    Buffer new_offsets;
    Buffer taken = unlocked(rows.size() >= kManyValues || data.size() >= kManyBytes,
                            [&] { return take_pieces(view(data), view(offsets), view(rows), new_offsets); });
    return nb::make_tuple(to_numpy<uint8_t>(taken), to_numpy(new_offsets));
  });
  module.def("read_ranges", [](const std::vector<const ShardMap*>& files, In<int64_t> which,
                               In<int64_t> starts, In<int64_t> offsets,
                               nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> out) {
    unlocked(true,
             [&] { read_ranges(files, view(which), view(starts), view(offsets), out.data(), out.size()); });
  });
}

}  // namespace shardfeed
