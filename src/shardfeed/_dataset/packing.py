"""`Dataset.pack`: rows of one length, each made from several records.

The records are dealt into pools, each of which takes a run of neighbours from every part of the dataset. So a
pool has lengths of all kinds even where the data is sorted, and is still read in a few large pieces. A row's
records come from one pool. Saved loader states depend on the exact result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, Batch, Column, RaggedArray, expand_ranges, offsets_of
from .._arrays.joining import as_bytes
from .._base.errors import SchemaError, ShardfeedError, UsageError
from .._base.keys import PACK, derive_key
from .._base.progress import Progress
from .._base.threads import run_in_order
from .._base.units import MiB
from .._loading.budget import cuts_within
from .._order.order import Layout, Order
from .._schema.rows import Fetched, Footprint, RowFault, Rows, Sliceable, row_at_fault
from .._schema.specs import Fixed, Schema, expect_distinct_keys, spec_for
from .fetched import Parsed
from .scans import Piece, cached, lengths_of
from .views import digest, expect_fixed

MOST_LENGTH = 2**27
_RUNS_IN_A_POOL = 32
# A pool's last row is half empty on average, so a pool needs many.
_POOL_ROWS, _FEWEST_POOL_RECORDS, _MOST_POOL_RECORDS = 1024, 2048, 65536
_POOLS_IN_A_PIECE = 64
# The pools at a block's two ends are read in part, so a block should hold several.
_POOLS_IN_A_BLOCK = 4
_READ_BYTES = 8 * MiB
_SPARSE = 0.9  # Over a network, this makes reads bridge the gaps in a pool that is wanted in part.
_NO_ROWS = np.zeros(0, np.int64)


class Plan(NamedTuple):
    """Row `r` starts `skips[r]` values into the record `sequence[firsts[r]]`, and ends where the next starts."""

    sequence: Array
    firsts: Array
    skips: Array
    pool_rows: int


class _Source(NamedTuple):
    """Values that were read, and where among them some of a fetch's pieces start."""

    values: Array
    starts: Array
    pieces: Array


def pack(rows: Rows, names: Sequence[str], length: int, split: bool, seed: int) -> Rows:
    expect_fixed(rows, "pack")
    if not names or length > MOST_LENGTH:
        raise UsageError(f"pack needs at least one feature's name, and a length of at most {MOST_LENGTH:,}.")
    base, schema = rows.select(names), Schema()
    for name, column in base.read(np.arange(min(len(base), 1))).items():
        values = _as_lists(name, column)[0]
        schema[name] = spec_for(values.dtype, (length, *values.shape[1:]))
    for name in list(schema):
        for part in (f"{name}/segment", f"{name}/position"):
            if schema.setdefault(part, numbers := Fixed("int32", (length,))) is not numbers:
                raise SchemaError(
                    f"Packing {name!r} makes {part!r}, which is packed too.", "Rename that first."
                )
    expect_distinct_keys(schema)
    pieces = cached(base, ("pack", length, split, seed), lambda: _planned(base, length, split, seed))
    fingerprint = digest("pack", base.fingerprint, list(base.schema), length, split, seed)
    return Packed(base, schema, _assembled(pieces, len(base), split), length, fingerprint)


def _as_lists(name: str, column: Column) -> tuple[Array, Array]:
    """The values, and each row's offset."""
    if isinstance(column, RaggedArray) and isinstance(column.values, np.ndarray) and column.shapes is None:
        return column.values, column.offsets
    if isinstance(column, np.ndarray) and column.ndim > 1:
        count, length, *inner = column.shape
        return column.reshape(count * length, *inner), np.arange(count + 1) * length
    raise SchemaError(
        f"Cannot pack {name!r}, which is not a list of numbers in each record.",
        "Pack token ids: turn text into those when converting.",
    )


def _planned(base: Rows, length: int, split: bool, seed: int) -> Iterator[Piece]:
    lengths, key = lengths_of(base, list(base.schema)), derive_key(PACK, seed)
    if not len(lengths):
        return
    if not split and int(lengths.max()) > length:
        row = int((lengths > length).argmax())
        raise SchemaError(
            f"Row {row:,} of {base.name} has {lengths[row]:,} values of {next(iter(base.schema))!r}, more than the "
            f"{length:,} to pack into. "
            f"{np.count_nonzero(lengths > length):,} rows are too long, up to {lengths.max():,}.",
            "Pass split=True to cut them, or a larger length, or filter them out.",
        )
    wanted = _POOL_ROWS * length * len(lengths) // max(int(lengths.sum(dtype=np.int64)), 1)
    pools = max(len(lengths) // min(max(wanted, _FEWEST_POOL_RECORDS), _MOST_POOL_RECORDS), 1)
    order = Order(len(lengths), Layout(pools, _RUNS_IN_A_POOL), key, 0)

    def plan(first: int) -> tuple[Array, Array]:
        """The records of some pools in their new order, and if they stay whole, where each row starts."""
        sequences, firsts, count = [], [_NO_ROWS], 0
        for pool in range(first, min(first + _POOLS_IN_A_PIECE, pools)):
            ids = order.rows(np.arange(order.window_start(pool), order.window_start(pool + 1)))
            ids = ids[lengths[ids] > 0]
            if not split:
                items, starts = _core.fill_rows(lengths[ids].astype(np.int64), length, derive_key(key, pool))
                # Rows are filled from the longest record down, which must not show in their order.
                turns = _core.permute(np.arange(len(starts)), len(starts), derive_key(key, pool))
                sizes = np.diff(starts, append=len(items))[turns]
                ids = ids[items[expand_ranges(starts[turns], sizes)]]
                firsts.append(offsets_of(sizes)[:-1] + count)
            sequences.append(ids)
            count += len(ids)
        return np.concatenate(sequences), np.concatenate(firsts)

    narrow, records, values = np.min_scalar_type(len(lengths)), 0, 0
    with Progress("Packing", len(lengths)) as bar:
        for sequence, firsts in run_in_order(
            functools.partial(plan, first) for first in range(0, pools, _POOLS_IN_A_PIECE)
        ):
            skips = _NO_ROWS
            if split:
                offsets = offsets_of(lengths[sequence])
                cuts = np.arange(-values % length, offsets[-1], length)
                firsts = offsets.searchsorted(cuts, "right") - 1
                skips, values = cuts - offsets[firsts], values + int(offsets[-1])
            yield {
                "sequence": sequence.astype(narrow),
                "firsts": (firsts + records).astype(narrow),
                "skips": skips.astype(lengths.dtype),
                "pools": np.array(pools),
            }
            records += len(sequence)
            bar.advance(len(sequence))


def _assembled(pieces: Iterable[Piece], records: int, split: bool) -> Plan:
    sequence, count, pools = np.empty(records, np.min_scalar_type(records)), 0, 1
    firsts, skips = [], []
    for piece in pieces:
        sequence[count : count + len(piece["sequence"])] = piece["sequence"]
        count, pools = count + len(piece["sequence"]), int(piece["pools"])
        firsts.append(piece["firsts"])
        skips.append(piece["skips"])
    starts = np.concatenate([*firsts, np.array([count], sequence.dtype)])
    del firsts
    cuts = np.concatenate([*skips, np.zeros(1, np.uint8)]) if split else _NO_ROWS
    return Plan(sequence[:count], starts, cuts, len(starts) // pools)


class Packed(Rows):
    def __init__(self, base: Rows, schema: Schema, plan: Plan, length: int, fingerprint: str) -> None:
        self.name, self.schema, self.class_names = base.name, schema, {}
        self._base, self._plan, self._length, self._fingerprint = base, plan, length, fingerprint

    def __len__(self) -> int:
        return len(self._plan.firsts) - 1

    @property
    def bases(self) -> Sequence[Rows]:
        return (self._base,)

    @property
    def leak(self) -> str:
        cut = "The parts of a split of packed rows share the records that were cut. Split first, then pack."
        return cut if len(self._plan.skips) else self._base.leak

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @functools.cached_property
    def footprint(self) -> Footprint:
        # A fetched row is parsed already, so that a long record that was cut is parsed once for many rows.
        first = self._base.read(np.arange(min(len(self._base), 1)))
        lists = [_as_lists(name, column)[0] for name, column in first.items()]
        value_bytes = sum(values.itemsize * math.prod(values.shape[1:]) for values in lists)
        return self._base.footprint._replace(
            row_bytes=self._length * value_bytes,
            parsed_row_bytes=self._length * 8 * len(lists),
            block_rows=max(_POOLS_IN_A_BLOCK * self._plan.pool_rows, 2),
            shuffled_on_disk=True,
            waste_bytes=0,
            one_by_one=False,
            uneven=False,
            regroups=False,
        )

    def select(self, names: Iterable[str]) -> Rows:
        schema = {name: self.schema[name] for name in self.known(names)}
        packed = [name for name in self._base.schema if name in schema] or list(self._base.schema)[:1]
        return Packed(self._base.select(packed), schema, self._plan, self._length, self._fingerprint)

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        sequence, firsts, skips, _ = self._plan
        starts = firsts[ids].astype(np.int64)
        skipped, kept = (skips[at].astype(np.int64) if len(skips) else 0 * ids for at in (ids, ids + 1))
        counts = firsts[ids + 1].astype(np.int64) - starts + (kept > 0)
        offsets, members = offsets_of(counts), sequence[expand_ranges(starts, counts)].astype(np.int64)
        begins, limits = np.zeros_like(members), np.full_like(members, -1)
        begins[offsets[:-1]], limits[offsets[1:][kept > 0] - 1] = skipped, kept[kept > 0]
        sizes, sources = self._pieces(members, begins, limits, density)
        before = offsets_of(sizes)
        places = before[:-1] + np.repeat(np.arange(len(ids)) * self._length - before[offsets[:-1]], counts)
        batch: Batch = {"/pieces": RaggedArray(sizes, offsets), "/skipped": skipped}
        for number, reads in enumerate(zip(*sources, strict=True)):
            like = reads[0].values
            width = like.itemsize * math.prod(like.shape[1:])
            out = _core.pooled_bytes(len(ids) * self._length * width)
            out.fill(0)
            for values, starts, pieces in reads:
                _core.copy_runs(
                    as_bytes(values), starts * width, sizes[pieces] * width, out, places[pieces] * width
                )
            batch[f"{number}"] = out.view(like.dtype).reshape(len(ids), self._length, *like.shape[1:])
        return Parsed.of(batch, len(ids))

    def _pieces(
        self, members: Array, begins: Array, limits: Array, density: float
    ) -> tuple[Array, list[list[_Source]]]:
        """The size of each piece of a record, from `begins` to `limits` or its end, and for each read its features."""
        records, which = np.unique(members, return_inverse=True)
        base, sizes, sources = self._base, np.empty_like(members), []
        cuts = cuts_within(base.sizes(records), _READ_BYTES) if len(records) else [0, 0]
        for first, stop in itertools.pairwise(cuts):
            pieces = np.flatnonzero((which >= first) & (which < stop))
            rows, features = which[pieces] - first, []
            for name, column in base.read(records[first:stop], min(density, _SPARSE)).items():
                values, offsets = _as_lists(name, column)
                starts = offsets[rows] + begins[pieces]
                ends = np.where(limits[pieces] < 0, offsets[rows + 1], offsets[rows] + limits[pieces])
                sizes[pieces] = ends - starts
                if 2 * sizes[pieces].sum() < len(values):  # Little of some long records: let the rest go.
                    values, starts = (
                        values[expand_ranges(starts, ends - starts)],
                        offsets_of(ends - starts)[:-1],
                    )
                features.append(_Source(values, starts, pieces))
            sources.append(features)
        return sizes, sources

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, Parsed)
        held, batch = fetched.batch(), {}
        pieces, skipped = held["/pieces"], held["/skipped"]
        assert (
            isinstance(pieces, RaggedArray)
            and isinstance(pieces.values, np.ndarray)
            and isinstance(skipped, np.ndarray)
        )
        for number, name in enumerate(self._base.schema):
            batch[name] = held[f"{number}"]
        for name in self.schema:
            if name not in batch:
                feature = name.rpartition("/")[0]
                numbers = _core.number_pieces(pieces.values, pieces.offsets, skipped, self._length)
                for part, data in zip(("segment", "position"), numbers, strict=True):
                    batch[f"{feature}/{part}"] = data.view(np.int32).reshape(len(fetched), self._length)
        return {name: batch[name] for name in self.schema}

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        return SchemaError(
            f"Packed row {ids[row_at_fault(fault)]:,} of {self.name}: {getattr(fault, 'problem', fault)}"
        )
