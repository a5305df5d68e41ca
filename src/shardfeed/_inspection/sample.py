"""A few records from all over a dataset, held in memory so that they can be read in several ways."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Array, Batch, Column, expand_ranges
from .._base.units import MiB
from .._dataset.records import Records
from .._schema.budget import row_runs
from .._schema.codec import codec_of
from .._schema.decode import decode
from .._schema.infer import RecordSurvey
from .._schema.messages import parser_for
from .._schema.rows import ROW_FAULTS, Rows
from .._schema.specs import Schema, Spec

if TYPE_CHECKING:
    from .._sources.base import Source

_MOST_RECORDS = 100_000
_MOST_CELLS = 1_000_000  # Records times features.
_LOCAL_BYTES, _REMOTE_BYTES = 64 * MiB, 16 * MiB
# Each run of neighbours costs a read, which compression makes dearer, and a network dearer still.
_PLAIN_RUNS, _COMPRESSED_RUNS, _REMOTE_RUNS = 4096, 512, 64
_SOURCE_RUNS = 64  # A run of a table costs the reading of a whole section.


def spread_positions(records: Records, count: int | None = None) -> Array:
    """Pick rising positions: one short run from each of many equal ranges, or all if there are few."""
    compressed = any(shard.compression for shard in records.shards.shards)
    runs = _COMPRESSED_RUNS if compressed else _PLAIN_RUNS
    if records.shards.cost.waits:
        runs = _REMOTE_RUNS
    if count is not None:
        return expand_ranges(*_spread(len(records), count, runs))
    budget = _REMOTE_BYTES if records.footprint.cost.metered else _LOCAL_BYTES
    count = _affordable(budget, records.footprint.row_bytes, records.schema)
    positions = expand_ranges(*_spread(len(records), count, runs))
    # A few huge records can be far over what the mean led us to expect.
    while len(positions) > 1 and records.sizes(positions).sum() > 1.25 * budget:
        positions = expand_ranges(*_spread(len(records), len(positions) // 2, runs))
    return positions


def spread_spans(count: int | None, source: Source, record_bytes: float) -> list[range]:
    """Pick runs of a source's rows in the same way. One that can only be read from its start gives its first rows."""
    count = count or _affordable(_LOCAL_BYTES, record_bytes, source.schema)
    if not source.seekable:
        return [range(min(count, source.rows))]
    starts, lengths = _spread(source.rows, count, _SOURCE_RUNS)
    return list(map(range, starts.tolist(), (starts + lengths).tolist()))


def _affordable(budget: int, record_bytes: float, schema: Schema) -> int:
    return max(min(int(budget / max(record_bytes, 1)), _MOST_RECORDS, _MOST_CELLS // max(len(schema), 1)), 1)


def _spread(total: int, count: int, runs: int) -> tuple[Array, Array]:
    """Give the starts and lengths of runs that hold `count` of `total` rows.

    For 6 of 30 rows in 3 runs, each run has 2 rows, and lies at random within its own 10.
    """
    if count >= total:
        return np.array([0]), np.array([total])
    runs = min(runs, count)
    lengths = np.diff(np.arange(runs + 1) * count // runs)
    gaps = np.diff(np.arange(runs + 1) * (total - count) // runs)
    # A fixed stride would see only some of the labels that repeat in a cycle.
    shifts = np.random.default_rng(0).integers(gaps + 1)
    return (lengths + gaps).cumsum() - lengths - gaps + shifts, lengths


def read_encoded(rows: Rows, ids: Array) -> Batch:
    """Read as `rows.read` does, but leave pictures, sound and JSON as they are stored."""
    return _settled(rows.schema, rows.parsed(ids))


def encoded_rows(rows: Rows) -> Iterator[dict[str, object]]:
    for span in row_runs(rows, MiB, 256):
        ids = np.arange(span.start, span.stop)
        columns = read_encoded(rows, ids).items()
        yield from ({name: column[row] for name, column in columns} for row in range(len(ids)))


def _settled(schema: Schema, parsed: Batch) -> Batch:
    return decode({name: spec for name, spec in schema.items() if not codec_of(spec).item.is_encoded}, parsed)


class Sample:
    """The records at some positions, fetched once.

    `non_examples` has the positions of any that cannot be read as Examples though the others can. They are left out.
    """

    def __init__(self, records: Records, positions: Array) -> None:
        self.records, self.positions = records, positions
        self.non_examples = positions[:0]
        self.complete = len(positions) == len(records)
        self.frames = records.fetch(positions)
        with records.explaining(positions):
            self.frames.check()
        self.survey = RecordSurvey() if records.opaque else RecordSurvey.of(self.frames)
        if self.survey.strangers:
            odd = np.array(
                [RecordSurvey.of(self.frames.slice(n, n + 1)).strangers > 0 for n in range(len(self))]
            )
            self.positions, self.non_examples = positions[~odd], positions[odd]
            self.frames = self.frames.take(np.flatnonzero(~odd))
            self.survey = RecordSurvey.of(self.frames)

    def __len__(self) -> int:
        return len(self.positions)

    def fault(self, name: str, spec: Spec) -> str | None:
        """Say why a spec does not fit the sample, or give None if it does."""
        try:
            self._read({name: spec})
        except ROW_FAULTS as error:
            return str(self.records.explain(error, self.positions))
        return None

    def _read(self, schema: Schema) -> Batch:
        parser = parser_for(schema, self.records.full_schema, self.records.opaque)
        return _settled(schema, parser.parse(self.frames))

    def read_fitting(self, schema: Schema) -> Batch:
        """Read the features whose specs fit, by halving those that fail.

        Reading each alone is slow for a wide record.
        """
        try:
            return self._read(schema)
        except ROW_FAULTS:
            if len(schema) <= 1:
                return {}
        items = list(schema.items())
        return self.read_fitting(dict(items[::2])) | self.read_fitting(dict(items[1::2]))

    def try_read(self, name: str, spec: Spec) -> Column | None:
        return self.read_fitting({name: spec}).get(name)
