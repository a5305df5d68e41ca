"""`Steps`: a row for each step inside some records."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._arrays import Array, Batch
from ..._base.errors import RowError, ShardfeedError
from ..._base.units import KiB, MiB
from ..._schema.codec import codec_of
from ..._schema.rows import Footprint, RowFault, Rows, Sliceable, row_at_fault
from ..._schema.spec import Schema
from ..fetched import Parsed
from ..views import digest
from .columns import stacked, zeroed
from .episodes import WholeEpisodes

RECORD, INDEX, MASK = "step/record", "step/index", "/mask"
# Up to this size, reading all of a record for one step of it costs about as little as reading pieces.
SMALL_RECORD_BYTES = 16 * KiB
_MOST_WHOLE_BYTES = 32 * MiB  # Held at once by a fetch.


def made_footprint(base: Footprint, row_bytes: int, direct: bool) -> Footprint:
    """For rows whose neighbours are much alike. They get an exact shuffle, unless each read is paid for."""
    return base._replace(
        row_bytes=row_bytes,
        one_by_one=direct and not base.cost.metered,
        shuffled_on_disk=False,
        uneven=False,
        regroups=False,
    )


class Source(NamedTuple):
    episodes: WholeEpisodes
    names: Mapping[str, str]  # Ours for a feature, and theirs.


@dataclass(frozen=True, eq=False)
class Steps(Rows):
    """Row `starts[r] + k` is step `first + k * stride` of record `r`, which has `lengths[r]` steps."""

    name: str
    schema: Schema
    class_names: Mapping[str, tuple[str, ...]]
    base: Rows
    sources: tuple[Source, ...]
    windows: Mapping[str, Array]
    edges: str
    lengths: Array
    starts: Array
    first: int
    stride: int

    def __post_init__(self) -> None:
        vars(self).update(skips_damage=self.base.skips_damage)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @functools.cached_property
    def fingerprint(self) -> str:
        windows = sorted((name, offsets.tolist()) for name, offsets in self.windows.items())
        lengths = hashlib.sha256(self.lengths.data).hexdigest()
        return digest("steps", self.base.fingerprint, lengths, windows, self.edges, self.stride)

    @functools.cached_property
    def footprint(self) -> Footprint:
        widths = {name: len(offsets) for name, offsets in self.windows.items()}
        row_bytes = 16.0 + sum(width for name, width in widths.items() if name + MASK in self.schema)
        for episodes, names in self.sources:
            sizes = episodes.item_bytes()
            row_bytes += sum(sizes[theirs] * widths.get(ours, 1) for ours, theirs in names.items())
        parts = [source.episodes.footprint for source in self.sources] or [self.base.footprint]
        largest = max(parts, key=lambda part: part.stored_bytes)
        direct = all(
            source.episodes.whole_bytes(by_step=True) <= SMALL_RECORD_BYTES for source in self.sources
        )
        return made_footprint(largest, int(row_bytes), direct)

    @property
    def bases(self) -> Sequence[Rows]:
        return (self.base,)

    @property
    def leak(self) -> str:
        return (
            "A random split of steps puts steps of the same episode into each part, so episodes leak. "
            f"Split the episodes first, and then call steps() on each part; or pass by={RECORD!r}."
        )

    def select(self, names: Iterable[str]) -> Steps:
        schema = {name: self.schema[name] for name in self.known(names)}
        sources = []
        for episodes, known in self.sources:
            if kept := {ours: theirs for ours, theirs in known.items() if ours in schema}:
                sources.append(Source(episodes.select(list(kept.values())), kept))
        classes = {name: classes for name, classes in self.class_names.items() if name in schema}
        return dataclasses.replace(self, schema=schema, class_names=classes, sources=tuple(sources))

    def _locate(self, ids: Array) -> tuple[Array, Array]:
        records = self.starts.searchsorted(ids, "right") - 1
        return records, self.first + (ids - self.starts[records]) * self.stride

    def fetch(self, ids: Array, density: float = 1.0) -> Parsed:
        records, steps = self._locate(ids)
        whole_bytes = sum(source.episodes.whole_bytes() for source in self.sources)
        most = max(int(_MOST_WHOLE_BYTES // max(whole_bytes, 1)), 1)
        if len(ids) <= most:
            return self._fetch(records, steps)
        rising = records.argsort(kind="stable")
        cuts = np.flatnonzero(np.diff(records[rising]))[most - 1 :: most] + 1
        if not len(cuts):
            return self._fetch(records, steps)
        parts = [self._fetch(records[rows], steps[rows]) for rows in np.split(rising, cuts)]
        return Parsed.join(parts).take(rising.argsort())

    def _fetch(self, records: Array, steps: Array) -> Parsed:
        batch: Batch = {RECORD: records, INDEX: steps}
        nearest = {}
        for name, offsets in self.windows.items():
            if name in self.schema or name + MASK in self.schema:
                nearest[name] = (steps[:, None] + offsets).clip(0, self.lengths[records, None] - 1)
                batch[name + MASK] = nearest[name] == steps[:, None] + offsets
        for episodes, names in self.sources:
            wanted = {
                theirs: nearest.get(ours, steps[:, None]) if theirs in episodes.along else None
                for ours, theirs in names.items()
            }
            columns = episodes.read(records, wanted)
            batch |= {ours: columns[theirs] for ours, theirs in names.items()}
        for name in filter(self.schema.__contains__, nearest):
            column, inside = batch[name], np.ravel(batch[name + MASK])
            if self.edges == "zero" and not inside.all():
                column = zeroed(column, ~inside, codec_of(self.schema[name]).item)
            batch[name] = stacked(column, len(self.windows[name]))
        return Parsed.of({name: batch[name] for name in self.schema}, len(records))

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, Parsed)
        return fetched.batch()

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        records, steps = self._locate(ids)
        if isinstance(fault, RowError):
            fault.problem = f"step {steps[row_at_fault(fault)]}: {fault.problem}"
        return self.base.explain(fault, records)
