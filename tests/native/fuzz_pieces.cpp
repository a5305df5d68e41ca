// Whatever can be cut into pieces must parse from them to the same values as from the whole record.
#include <cstdio>
#include <cstdlib>

#include "parse.h"
#include "pieces.h"
#include "survey.h"

namespace shardfeed {
namespace {

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "broken pieces: %s\n", what);
  std::abort();
}

// The first record's pieces, each checked against its entry, as Examples.
Frames pieces_of(const Frames& frames, const Track& track, int64_t steps) {
  const int64_t frame_offset = 0;
  const Cuts cuts = cut_records(frames, {track}, {&steps, 1}, {&frame_offset, 1}, 0);
  const int64_t group = int64_t{1} << cuts.shifts.data()[0], total = track.form == kWhole ? 1 : steps;
  Buffer data;
  std::vector<int64_t> offsets = {0}, counts;
  for (int64_t first = 0, at = 0; first < total; first += group, at += sizeof(PieceEntry)) {
    require(at + sizeof(PieceEntry) <= cuts.blocks.size(), "an entry for each piece");
    const auto entry = load<PieceEntry>(cuts.blocks.data() + at);
    const Bytes home = entry.place & 1 ? cuts.blocks.bytes() : frame_of(frames[0]);
    require(entry.place / 2 + entry.size <= home.size, "a piece's range");
    const Bytes piece = {home.data + entry.place / 2, entry.size};
    require(piece_crc(at, piece) == entry.crc, "a piece's CRC");
    data.append(piece);
    offsets.push_back(data.size());
    counts.push_back(std::min(group, total - first));
  }
  const Ints cut = {offsets.data(), offsets.size()};
  if (track.form == kWhole) return frame_entries({track}, data.bytes(), cut);
  return frame_pieces(track, data.bytes(), cut, {counts.data(), counts.size()});
}

void check_track(const Frames& frames, const Track& track, int64_t steps) {
  const Parser parser({{track.key, track.kind, track.is_list}}, false);
  Frames pieces;
  std::vector<ParsedColumn> whole;
  try {
    pieces = pieces_of(frames, track, steps);
    whole = parser.parse(frames);
  } catch (const Fault&) {
    return;
  }
  const auto again = parser.parse(pieces);
  // Only a record with one string is a Raw, and a tensor loses its header.
  if (track.form == kTensor || (track.form == kRaw && step_of(whole[0].row_offsets) != 1)) return;
  require(string_of(again[0].values.bytes()) == string_of(whole[0].values.bytes()), "the same values");
}

}  // namespace

void fuzz_pieces(const Frames& frames) {
  Survey survey;
  survey.add(frames[0]);
  for (bool is_list : {false, true}) {
    for (size_t i = 0; i < survey.facts[is_list].size() && i < 4; ++i) {
      const auto& kinds = survey.facts[is_list][i].kinds;
      const Kind kind = kinds[kInt64] ? kInt64 : kinds[kFloat] ? kFloat : kBytes;
      for (Form form : {kWhole, is_list ? kFeatures : kValues, kRaw, kTensor}) {
        if (form >= kRaw && (is_list || kind != kBytes)) continue;
        const Track track = {survey.keys[is_list].keys()[i], is_list, form, kind, 4};
        check_track(frames, track, 1 + frames[0].size % 3);
      }
    }
  }
}

}  // namespace shardfeed
