"""All that `inspect` and `report` say about a dataset, worked out from one sample."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._base.errors import listing
from .._base.units import GiB, MiB, counted, format_bytes
from .._dataset.records import Records
from .._schema.specs import spec_code, stored_keys
from .._sources.base import Source
from .._tfrecord.shard import Shard
from .features import BATCH_SIZE, Feature, find_features
from .files import file_figures, file_note
from .labels import Label, find_labels
from .sample import Sample, spread_positions
from .text import distinct_text, percent, plain, short_values, span
from .uses import find_boxes, find_episodes, find_sparse

COLUMNS = ("feature", "type", "shape", "missing", "range", "notes")
# Classes are unbalanced if one is so many times as common as another, which counts as having at least so many labels.
_UNBALANCED, _FEWEST_LABELS = 10, 5
_PAYLOADS_SHOWN, _PAYLOAD_BYTES_SHOWN = 3, 60
_MANY_SHARDS = 100


class Findings:
    """The features, labels and warnings of some records.

    If those are an excerpt of a `source`, the findings are about that source, which has no shards.
    """

    def __init__(
        self,
        records: Records,
        sample_size: int | None = None,
        label: str | None = None,
        source: Source | None = None,
    ) -> None:
        self.records, self.source = records, source
        self.rows = len(records) if source is None else source.rows
        self.shards = records.shards.shards if source is None else []
        self.data_bytes = records.shards.data_bytes * self.rows // max(len(records), 1)
        self.sample = Sample(records, spread_positions(records, sample_size))
        self.sample.complete &= len(records) == self.rows
        self.features = find_features(self.sample)
        self.labels = find_labels(records, self.features, label)
        self.sparse = find_sparse(self.features)
        self.episodes = find_episodes(self.features)
        self.boxes = find_boxes(self.features)
        self.file_bytes = sum(shard.file.size for shard in self.shards)
        self.compression = ", ".join(sorted({shard.compression or "none" for shard in self.shards})) or "none"
        self.warnings = [*self._record_warnings(), *self._label_warnings(), *self._feature_warnings()]
        self.warnings += self._shard_warnings()

    @property
    def basis(self) -> str:
        """What the figures were taken from."""
        sample = f"a sample of {counted(len(self.sample), 'record')}, evenly spread"
        if self.source is not None and not self.source.seekable:
            sample = f"the first {counted(len(self.sample), 'record')}"
        basis = f"Figures are from {'all records' if self.sample.complete else sample}."
        if any(map(self._padding_note, self.features)):
            basis += f" Padding is what a list would waste in shuffled batches of {BATCH_SIZE}."
        return basis

    @property
    def episode_note(self) -> str:
        if self.episodes is None:
            return ""
        steps, along = self.episodes.steps, self.episodes.along
        call = f"ds.steps({along!r})" if isinstance(along, str) else "ds.steps(names of the feature lists)"
        lengths = span(int(steps.min()), int(steps.max()))
        return f"Each record is an episode of {lengths} steps. {call} gives a row for each step."

    def missing_share(self, feature: Feature) -> float | None:
        known = feature.column is not None and len(self.sample)
        return feature.stats["missing"] / len(self.sample) if known else None

    def first_payloads(self) -> list[str]:
        """Give the start of the first few payloads, as Python would print them."""
        payloads = self.sample.frames.slice(0, min(len(self.sample), _PAYLOADS_SHOWN)).payloads()
        most = _PAYLOAD_BYTES_SHOWN
        return [f"{payload[:most]!r}..." if len(payload) > most else repr(payload) for payload in payloads]

    def cells(self, feature: Feature, example_width: int = 20) -> list[str]:
        """Give a feature's line in the table of the schema, with a cell for each of `COLUMNS`."""
        stats, share = feature.stats, self.missing_share(feature)
        if feature.column is None:
            return [plain(feature.name), "?", "", "", "", "unreadable"]
        shape = ", ".join("?" if size is None else str(size) for size in feature.shape)
        extent = span(stats["min"], stats["max"])
        remarks = [feature.holds, file_note(feature)]
        if feature.holds == "text":
            extent = distinct_text(stats)
            examples = " or ".join(text for text, _ in short_values(stats, 2, example_width))
            remarks = [f"text, such as {examples}" if examples else "text"]
        elif stats["min_bytes"] is not None:
            extent = span(stats["min_bytes"], stats["max_bytes"], format_bytes)
        if feature.shape in ((None,), (0,)) and (stats["max_length"] or 0) <= 1:
            shape = "0 or 1" if stats["count"] else "?"
        else:
            remarks += [self._length_note(feature), self._padding_note(feature)]
        if feature.is_mask and not feature.images:
            remarks.insert(0, "masks")
        if feature.codec.layout == "sparse":
            remarks.insert(0, "sparse")
        if any(feature.name in stored_keys(*pair) for pair in self.sparse.items()):
            remarks.insert(0, "likely sparse")
        cells = [plain(feature.name), feature.dtype, f"[{shape}]" if shape else "scalar"]
        return [*cells, "" if share is None else percent(share), extent, "; ".join(filter(None, remarks))]

    def _is_step(self, feature: Feature) -> bool:
        """Say whether a feature holds an episode's steps.

        The note on episodes gives their lengths, and they need no padding.
        """
        return self.episodes is not None and feature.name in self.episodes.names

    def _length_note(self, feature: Feature) -> str:
        least, most = feature.stats["min_length"], feature.stats["max_length"]
        if self.boxes and feature.name in self.boxes.lists:
            width = 4 // len(self.boxes.lists)
            noun = "boxes" if most > width else "box"
            return f"{span(least // width, most // width)} {noun} a record"
        varies = feature.codec.layout == "sparse" or (
            None in feature.shape and not feature.images and not feature.codec.item.media
        )
        return f"{span(least, most)} values a record" if varies and not self._is_step(feature) else ""

    def _padding_note(self, feature: Feature) -> str:
        share = None if self._is_step(feature) else feature.padding_share
        return f"{percent(share)} padding" if share else ""

    def to_json(self) -> dict[str, Any]:
        episodes = None
        if self.episodes is not None:
            episodes = {"along": self.episodes.along, "mean_steps": self.episodes.steps.mean()}
        return {
            "name": self.records.name,
            "records": self.rows,
            "bytes": self.file_bytes if self.source is None else None,
            "uncompressed_bytes": self.data_bytes,
            "compression": None if self.compression == "none" else self.compression,
            "payloads": self.records.opaque or "Examples",
            "sampled": not self.sample.complete,
            "sample_records": len(self.sample),
            "features": {feature.name: self._feature_json(feature) for feature in self.features},
            "episodes": episodes,
            "labels": {label.name: _label_json(label) for label in self.labels},
            "shards": list(map(_shard_json, self.shards)),
            "warnings": self.warnings,
        }

    def _feature_json(self, feature: Feature) -> dict[str, Any]:
        if feature.column is None:
            return {"spec": None, "problem": feature.problem}
        figures = {k: v for k, v in feature.stats.items() if not k.endswith(("_by_column", "quantiles"))}
        return {
            "spec": spec_code(feature.spec),
            "dtype": feature.dtype,
            "shape": list(feature.shape),
            "holds": feature.holds or None,
            **file_figures(feature),
            "padding_share": feature.padding_share,
            "missing_share": self.missing_share(feature),
            **figures,
            "problem": feature.problem,
        }

    def _record_warnings(self) -> Iterator[str]:
        if not len(self.records):
            yield "There are no records."
        non_examples = self.sample.non_examples
        if len(non_examples):
            shard, record = self.records.shards.locate(int(self.records.selection.ids(non_examples[:1])[0]))
            yield (
                f"The figures leave out {counted(len(non_examples), 'record')} that cannot be read as Examples. "
                f"The first is record {record} of {shard.file.path}."
            )
        if lost := sum(damage.lost for shard in self.shards for damage in shard.damage):
            yield f"Skipped at least {counted(lost, 'damaged record')}. `shardfeed verify` lists the damage."

    def _label_warnings(self) -> Iterator[str]:
        for label in self.labels:
            if order := label.order:
                how = "sorted" if order == "sorted" else "partly sorted"
                yield (
                    f"The records are {how} by {label.name!r}, so a small shuffle buffer or a slice sees few "
                    "of its values. Use loader(shuffle=True) and split(), or convert with --shuffle."
                )
            counts = label.counts
            if label.has_classes and counts.max() >= _UNBALANCED * max(counts.min(), _FEWEST_LABELS):
                yield (
                    f"{label.name!r} is unbalanced: its classes have from {counts.min():,} to "
                    f"{counts.max():,} labels each. sf.mix(ds.groups(...)) evens that out."
                )
            if len(counts) == 1 and len(label.codes) > 1:
                yield f"{label.name!r} has only one value."

    def _feature_warnings(self) -> Iterator[str]:
        yield from (feature.problem for feature in self.features if feature.problem)
        readable = [feature for feature in self.features if feature.column is not None and len(self.sample)]
        remarks = {
            "NaN or infinite values in": [f for f in readable if f.stats["nan"] or f.stats["inf"]],
            "No values at all in": [f for f in readable if f.stats["missing"] == len(self.sample)],
            "The inferred schema lacks, so that sf.open needs features= for": [
                f for f in readable if f.name not in self.records.schema
            ],
        }
        yield from (
            f"{what}: {listing((f.name for f in some), 8)}." for what, some in remarks.items() if some
        )

    def _shard_warnings(self) -> Iterator[str]:
        shards = self.shards
        empty = [shard.file.name for shard in shards if not shard.records]
        if empty and len(self.records):
            yield f"{counted(len(empty), 'shard')} with no records: {listing(empty, 3)}."
        if len(shards) >= _MANY_SHARDS and self.file_bytes < len(shards) * MiB:
            yield "Many shards of under 1 MiB are slow to open. Convert them to fewer."
        if sum(shard.data_bytes for shard in shards if shard.is_stream) > GiB:
            yield (
                "These files are compressed whole, so shuffling needs an inflated copy. "
                "`shardfeed convert --compression gzip` writes shards that need none."
            )


def _shard_json(shard: Shard) -> dict[str, Any]:
    file = shard.file
    return {"path": file.path, "records": shard.records, "bytes": file.size, "compression": shard.compression}


def _label_json(label: Label) -> dict[str, Any]:
    classes = zip(label.values, label.names, label.counts.tolist(), strict=True)
    listed = [{"value": value, "name": name, "count": count} for value, name, count in classes]
    return {"order": label.order, "classes": listed if label.has_classes else None}
