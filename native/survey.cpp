#include "survey.h"

#include <algorithm>

namespace shardfeed {
namespace {

void count_row(Bytes bytes, KeyFacts& facts, Scraps& scraps) {
  const Feature feature = read_feature(bytes, scraps);
  ++facts.kinds[feature.kind];
  if (feature.kind == kNoKind) return;
  int64_t length = 0;
  if (feature.kind == kBytes) {
    for_each_chunk(feature.list, [&](Bytes text) {
      ++length;
      facts.string_sizes.add(text.size);
    });
  } else {
    for_each_run(feature.list, feature.kind, [&](Bytes run) {
      auto ends_varint = [](uint8_t byte) { return byte < 0x80; };
      length += feature.kind == kFloat ? run.size / 4 : std::count_if(run.begin(), run.end(), ends_varint);
    });
  }
  facts.row_lengths.add(length);
}

void widen(Extent& extent, Extent more) {
  extent = {std::min(extent.least, more.least), std::max(extent.most, more.most)};
}

}  // namespace

void Survey::add_frames(Bytes bytes, Ints starts) {
  Buffer padded;
  for (size_t i = 0; i < starts.size; ++i) {
    const auto start = static_cast<size_t>(starts[i]);
    expect(start <= bytes.size && bytes.size - start >= kFramingBytes, "a frame starts outside the bytes");
    Bytes payload = {bytes.data + start + kHeaderBytes, load<uint64_t>(bytes.data + start)};
    expect(payload.size <= bytes.size - start - kFramingBytes, "a frame ends outside the bytes");
    if (static_cast<size_t>(bytes.end() - payload.end()) < Buffer::kSlack) {
      payload.data =
          static_cast<uint8_t*>(std::memcpy(padded.room(payload.size), payload.data, payload.size));
    }
    add(payload);
  }
}

void Survey::add(Bytes payload) {
  ++records;
  // Nothing is counted until the whole record has parsed.
  sightings_.clear();
  Scraps scraps;
  try {
    const bool skipped = for_each_entry(payload, [&](bool is_list, Bytes bytes) {
      if (sightings_.size() > 10 * kMostFeatures) throw_malformed();
      const Entry entry = read_entry(bytes, scraps);
      KeyFacts& seen = sightings_.emplace_back(Sighting{is_list, entry.key, {}}).facts;
      if (is_list) {
        for_each_chunk(entry.value, [&](Bytes step) { count_row(step, seen, scraps); });
      } else {
        count_row(entry.value, seen, scraps);
      }
    });
    strangers += skipped && sightings_.empty();
  } catch (const Fault&) {
    ++strangers;
    return;
  }
  // Backwards, because the last of a repeated key is the one that counts.
  for (auto sighting = sightings_.rbegin(); sighting != sightings_.rend(); ++sighting) {
    const bool is_list = sighting->is_list;
    int number = keys[is_list].find(sighting->key);
    if (number == KeyTable::kMissing) {
      if (facts[0].size() + facts[1].size() >= kMostFeatures) throw Fault{"too_many_features"};
      number = keys[is_list].add(string_of(sighting->key));
      facts[is_list].emplace_back();
      last_record_[is_list].push_back(0);
    }
    if (std::exchange(last_record_[is_list][number], records) == records) continue;
    KeyFacts& total = facts[is_list][number];
    ++total.records;
    for (size_t kind = 0; kind < 4; ++kind) total.kinds[kind] += sighting->facts.kinds[kind];
    widen(total.row_lengths, sighting->facts.row_lengths);
    widen(total.string_sizes, sighting->facts.string_sizes);
  }
}

}  // namespace shardfeed
