"""`Records`: some records of TFRecord shards, with the schema that reads them. An opened Dataset wraps one."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, Batch, column_bytes
from .._base.cost import LONE_RECORD_BYTES, WIDEST_GAP_BYTES
from .._base.errors import CorruptRecordError, SchemaError, ShardfeedError
from .._base.units import KiB
from .._catalog.history import History
from .._order.selection import Selection, Span, within
from .._schema.decode import inflates
from .._schema.parse import BatchParser, BulkRows
from .._schema.rows import Footprint, RowFault, Rows, Sliceable, fault_at, row_at_fault
from .._schema.specs import Schema, stored_keys
from .._tfrecord.footprint import footprint_of
from .._tfrecord.shardset import ShardSet

if TYPE_CHECKING:
    from .._schema.messages import FieldParser

# Reading through a gap this small costs less than another read.
_LOCAL_GAP_BYTES = 4 * KiB
_LEAST_BRIDGED_DENSITY = 0.8
_MOST_BRIDGED_SOURCES = 8
_SAMPLE_ROWS = 4


def digest(*facts: object) -> str:
    """Return a short hash of the `repr` of plain values. Saved states depend on it."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


class SplitPart(NamedTuple):
    """How a part of a split was made.

    The selection with this `signature` is `split(whole)[number]`, and can be made again from earlier records.
    """

    signature: str
    whole: Rows
    split: Callable[[Rows], Sequence[Rows | None]]
    number: int


class Stored(Rows):
    """Rows that are records in files, and so are their own origin: shards, or arrays that are read in place."""

    selection: Selection  # Which of the files' records they are.
    histories: tuple[History, ...]  # One for each opened dataset that the files belong to.


@dataclass(frozen=True, eq=False)
class Records(Stored):
    """A selection of the records in some shards.

    A position counts in the selection; an id counts in the shards.
    """

    name: str
    shards: ShardSet
    selection: Selection
    schema: Schema
    full_schema: Schema  # Before any `select`.
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    opaque: str | None = None  # What the records are, if they are not Examples.
    sampled: bool = False  # A manifest says that the schema came from a sample, so records may hold more.
    misfits: frozenset[str] = frozenset()  # Features that some record is known not to fit.
    # They are other people's, or a copy. Their pictures are read as stored, as in TensorFlow.
    foreign: bool = False
    narrowed: bool = False  # The user named the features to read.
    shuffled_on_disk: bool = False
    skips_damage: bool = False
    histories: tuple[History, ...] = ()
    # Where records were lost: the selection as it would be with them, by their numbers as written. None if unknown.
    as_written: Selection | None = None
    split_part: SplitPart | None = None
    corrected: bool = False

    def __post_init__(self) -> None:
        if self.selection.is_abridged:
            object.__setattr__(self, "corrected", True)

    def __len__(self) -> int:
        return self.selection.size

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def record_bytes(self) -> int:
        """Return the mean size of a frame."""
        return -(-self.shards.data_bytes // max(self.shards.records, 1))

    @property
    def _share(self) -> float:
        """Return the fraction of the shards' records that are selected."""
        return min(len(self) / max(self.shards.records, 1), 1)

    @functools.cached_property
    def footprint(self) -> Footprint:
        stored = footprint_of(self.shards, 1 if self.selection.scattered else self._share)
        parsed_bytes = self.parser.parsed_row_bytes + self._inflated_bytes()
        return stored._replace(shuffled_on_disk=self.shuffled_on_disk, parsed_row_bytes=parsed_bytes)

    def _inflated_bytes(self) -> int:
        """Return the size of a row with its compressed tensors inflated.

        Nothing stored tells it, so a few rows are measured.
        """
        batches = sampled(self) if inflates(self.schema) else ()
        return max((sum(map(column_bytes, batch.values())) for batch in batches), default=0)

    @functools.cached_property
    def fingerprint(self) -> str:
        return _fingerprint([(shard.records, shard.data_crc) for shard in self.shards.shards], self.selection)

    @functools.cached_property
    def identity(self) -> str:
        return self._identity(self.fingerprint)

    def identity_as_written(self) -> str:
        """Return the identity that it had before any record was lost."""
        assert self.as_written is not None
        contents = [(shard.records, shard.crc) for history in self.histories for shard in history.shards]
        return self._identity(_fingerprint(contents, self.as_written))

    def _identity(self, fingerprint: str) -> str:
        keys = [key for name, spec in self.schema.items() for key in stored_keys(name, spec) if key != name]
        return digest(
            fingerprint, self.schema, [self.full_schema.get(key) for key in keys], bool(self.opaque)
        )

    @functools.cached_property
    def parser(self) -> BatchParser | FieldParser:
        if not self.opaque:
            return BatchParser(self.schema, self.full_schema, strict=self.sampled and not self.narrowed)
        from .._schema.messages import FieldParser

        return FieldParser(self.schema)

    @property
    def may_misfit(self) -> bool:
        return not self.misfits.isdisjoint(self.schema)

    def earlier(self) -> Iterator[Rows]:
        """Yield these rows as they were before each append.

        A selection was made among all of today's records, so only the whole and its splits have such.
        """
        part = self.split_part
        if part is not None and part.signature == self.selection.signature:
            for whole in part.whole.earlier():
                if isinstance(before := part.split(whole)[part.number], Records):
                    yield replace(
                        before, schema=self.schema, class_names=self.class_names, narrowed=self.narrowed
                    )
        elif (
            len(self.histories) == 1
            and self.selection.signature == Span(range(self.shards.records)).signature
        ):
            for history in map(self.histories[0].before, self.histories[0].earlier()):
                shards = ShardSet(self.shards.shards[: sum(shard.is_present for shard in history.shards)])
                everything = Span(range(shards.records))
                as_written = Span(range(history.written))
                yield replace(
                    self, shards=shards, selection=everything, histories=(history,), as_written=as_written
                )

    def pick(self, inner: Selection) -> Records:
        return replace(self, selection=within(self.selection, inner), as_written=None)

    def regrouped(self) -> Records:
        return replace(self, selection=self.selection.regrouped())

    def select(self, names: Iterable[str]) -> Records:
        # Whether a message's fields are set, and TFDS's storage keys, are in no batch until they are asked for.
        offered = self if self.narrowed else replace(self, schema=self.full_schema | self.schema)
        schema = {name: offered.schema[name] for name in offered.known(names)}
        class_names = {name: classes for name, classes in self.class_names.items() if name in schema}
        return replace(self, schema=schema, class_names=class_names, narrowed=True)

    def _local_gap(self, density: float) -> int:
        """Return the widest gap that one read of a disk goes through.

        It goes through what a selection leaves out, but not through other ranks' shares, nor most of a mix's many
        parts.
        """
        own = (
            density >= _LEAST_BRIDGED_DENSITY and self.selection.interleaved_sources <= _MOST_BRIDGED_SOURCES
        )
        return _LOCAL_GAP_BYTES if own and self.selection.scattered else 0

    def _remote_gap(self, density: float) -> int:
        """Return the widest gap that one read over a network goes through.

        It is wide enough to bridge the records left out of a block, but not the way to another rank's.
        """
        if self.record_bytes >= LONE_RECORD_BYTES or not (density < 1 or self.selection.scattered):
            return 0
        density *= self._share if self.selection.scattered else 1
        return int(min(8 * self.record_bytes / max(density, 1e-9), WIDEST_GAP_BYTES))

    def sizes(self, positions: Array) -> Array:
        return self.shards.sizes(self.selection.ids(positions))

    def fetch(self, positions: Array, density: float = 1.0) -> _core.Frames:
        """Return the records at these positions, in this order. Their payloads are not yet checked."""
        ids = self.selection.ids(positions)
        gap_bytes = self._remote_gap(density) if self.shards.cost.metered else self._local_gap(density)
        if not (ids[1:] < ids[:-1]).any():
            return self.shards.fetch(ids, gap_bytes)
        rising = ids.argsort()
        rows = np.empty_like(rising)
        rows[rising] = np.arange(len(ids))
        return self.shards.fetch(ids[rising], gap_bytes).take(rows)

    def fetch_for_batches(self, positions: Array) -> BulkRows | None:
        """Return what the parser takes in place of `fetch`'s frames, at half the copying, where that is possible."""
        if (bulk := self.parser.bulk) is None or self.footprint.cost.waits:
            return None
        found = self.shards.read_bulk(self.selection.ids(positions), bulk.key, bulk.kind, bulk.array_bytes)
        if found is None:
            return None
        return BulkRows(found[0].reshape(len(positions), bulk.array_bytes), found[1])

    def parse(self, fetched: Sliceable) -> Batch:
        if isinstance(fetched, _core.Frames):
            return self.parser.parse(fetched)
        assert isinstance(fetched, BulkRows) and isinstance(self.parser, BatchParser)
        return self.parser.parse(fetched)

    def payloads(self, frames: _core.Frames, positions: Array) -> Iterator[bytes]:
        """Yield the frames' payloads. If one is damaged, yield all that come before it, and then raise its error."""
        try:
            payloads = frames.payloads()
        except _core.Fault as fault:
            yield from frames.slice(0, fault.args[1]).payloads()
            raise self.explain(fault, positions) from None
        yield from payloads

    def explain(self, error: RowFault, positions: Array) -> ShardfeedError:
        row = row_at_fault(error)
        record_id = int(self.selection.ids(positions[row : row + 1])[0])
        if isinstance(error, _core.Fault) and error.args[0] == "payload_crc":
            return self.shards.payload_error(record_id)
        shard, record = self.shards.locate(record_id)
        return fault_at(f"{shard.file.path}, record {record}", error)


def _fingerprint(contents: list[tuple[int, int]], selection: Selection) -> str:
    """Return the fingerprint of a selection of some shards.

    `contents` are each shard's count of records and CRC.
    """
    return hashlib.sha256(f"({contents!r}, {selection.signature})".encode()).hexdigest()[:24]


def sampled(rows: Rows) -> Iterator[Batch]:
    """Yield a few rows from end to end, each parsed by itself. One with a fault is left for reading to report."""
    for row in np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE_ROWS), dtype=np.int64):
        with contextlib.suppress(SchemaError, CorruptRecordError):
            yield rows.parsed(row[None])
