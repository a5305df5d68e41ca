"""`Dataset.pack`: rows of one length, each made from several records.

The records are dealt into pools, each of which takes a run of neighbours from every part of the dataset. So a
pool has lengths of all kinds even where the data is sorted, and is still read in a few large pieces. A row's
records come from one pool. Saved loader states depend on the exact result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, Batch, Column, RaggedArray, as_bytes, as_lists, expand_ranges, offsets_of
from .._base.errors import SchemaError, UsageError, listing, whole_number
from .._base.keys import PACK, derive_key
from .._base.progress import Progress
from .._base.threads import run_in_order
from .._base.units import MiB
from .._order.order import Layout, Order
from .._schema.budget import runs_of_sizes
from .._schema.rows import SHORT_BLOCK_ROWS, Fetched, Footprint, Ingredients, Rows, Sliceable
from .._schema.specs import Fixed, Schema, spec_for
from .fetched import Parsed
from .scans import Piece, cached, lengths_of
from .views import View

MOST_LENGTH = 2**27
_RUNS_IN_A_POOL = 32
# A pool's last row is half empty on average, so a pool needs many.
_POOL_ROWS = 1024
_FEWEST_POOL_RECORDS = 2048
_MOST_POOL_RECORDS = 65536
_POOLS_IN_A_PIECE = 64
# The pools at a block's two ends are read in part, so a block should hold several.
_POOLS_IN_A_BLOCK = 4
_READ_BYTES = 8 * MiB
_SPARSE = 0.9  # Over a network, this makes reads bridge the gaps in a pool that is wanted in part.
_NUMBERINGS = "segment", "position"
_NO_ROWS = np.zeros(0, np.int64)


class Packing(NamedTuple):
    """The arguments of `pack`."""

    names: Sequence[str]
    length: int
    split: bool
    truncate: bool
    pad: Mapping[str, Any]
    seed: int


class PackingPlan(NamedTuple):
    """Which records each packed row holds.

    Row `r` starts `skips[r]` values into the record `sequence[firsts[r]]`, and ends where the next row starts. Records
    0, 1 and 2, of 3, 4 and 1 values, split into rows of 4:

        values     a a a b | b b b c
        sequence   0 1 2
        firsts     0 1 3
        skips      0 1 0

    `skips` is empty where records stay whole.
    """

    sequence: Array
    firsts: Array
    skips: Array
    pool_rows: int


class _ReadValues(NamedTuple):
    """Values that were read, and where among them some of a fetch's pieces start."""

    values: Array
    starts: Array
    pieces: Array


def _values_of(name: str, column: Column) -> tuple[Array, Array]:
    """Return a column's flat values, and each row's offset among them."""
    lists = as_lists(column) if isinstance(column, np.ndarray) and column.ndim > 1 else column
    if not (isinstance(lists, RaggedArray) and isinstance(lists.values, np.ndarray) and lists.shapes is None):
        problem = f"Cannot pack {name!r}, which is not a list of numbers in each record."
        raise SchemaError(problem, "Pack token ids: turn text into those when converting.")
    return lists.values, lists.offsets


def _padding(name: str, value: Any, stored: np.dtype[Any]) -> Array:
    """Return the value in the feature's type, or in a wider integer if need be, as -100 beside uint16 tokens needs."""
    given = np.asarray(value)
    if given.ndim or given.dtype.kind not in "biuf":
        raise UsageError(f"The padding of {name!r} must be one number, not {value!r:.60}.")
    wider = np.promote_types(stored, np.min_scalar_type(given))
    for dtype in (stored, wider) if wider.kind in "iu" else (stored,):
        with np.errstate(all="ignore"):
            padding = given.astype(dtype)
        is_only_rounded = dtype.kind == "f" and np.isfinite(padding) == np.isfinite(given)
        if is_only_rounded or padding.item() == given.item():
            return padding
    raise SchemaError(
        f"{name!r} holds {stored}, so it cannot be padded with {value!r}.", "Pick another value."
    )


def _planned(base: Rows, packing: Packing) -> Iterator[Piece]:
    """Yield the plan in pieces of some pools each, as the cache stores them."""
    length = packing.length
    split = packing.split
    lengths = lengths_of(base, list(base.schema))
    key = derive_key(PACK, packing.seed)
    if not len(lengths):
        return
    if packing.truncate and int(lengths.max()) > length:
        np.minimum(lengths, length, out=lengths)
    if not split and int(lengths.max()) > length:
        row = int((lengths > length).argmax())
        raise SchemaError(
            f"Row {row:,} of {base.name} has {lengths[row]:,} values of {next(iter(base.schema))!r}, more than the "
            f"{length:,} to pack into. "
            f"{np.count_nonzero(lengths > length):,} rows are too long, up to {lengths.max():,}.",
            "Pass split=True to go on in the next row, truncate=True to drop their ends, or a larger length.",
        )
    wanted = _POOL_ROWS * length * len(lengths) // max(int(lengths.sum(dtype=np.int64)), 1)
    pools = max(len(lengths) // min(max(wanted, _FEWEST_POOL_RECORDS), _MOST_POOL_RECORDS), 1)
    order = Order(len(lengths), Layout(pools, _RUNS_IN_A_POOL), key, 0)

    def plan(first: int) -> tuple[Array, Array]:
        """Return the records of some pools in their new order, and if they stay whole, where each row starts."""
        sequences = []
        firsts = [_NO_ROWS]
        count = 0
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

    narrow = np.min_scalar_type(len(lengths))
    records = 0  # Those of the pieces so far.
    values = 0  # Those of the pieces so far, counted only with `split`.
    with Progress("Packing", len(lengths)) as bar:
        jobs = (functools.partial(plan, first) for first in range(0, pools, _POOLS_IN_A_PIECE))
        for sequence, firsts in run_in_order(jobs):
            skips = _NO_ROWS
            if split:
                offsets = offsets_of(lengths[sequence])
                cuts = np.arange(-values % length, offsets[-1], length)
                firsts = offsets.searchsorted(cuts, "right") - 1
                skips = cuts - offsets[firsts]
                values += int(offsets[-1])
            yield {
                "sequence": sequence.astype(narrow),
                "firsts": (firsts + records).astype(narrow),
                "skips": skips.astype(lengths.dtype),
                "pools": np.array(pools),
            }
            records += len(sequence)
            bar.advance(len(sequence))


def _assembled(pieces: Iterable[Piece], records: int, split: bool) -> PackingPlan:
    """Join the pieces that `_planned` gave."""
    sequence = np.empty(records, np.min_scalar_type(records))
    count = 0
    pools = 1
    firsts, skips = [], []
    for piece in pieces:
        sequence[count : count + len(piece["sequence"])] = piece["sequence"]
        count += len(piece["sequence"])
        pools = int(piece["pools"])
        firsts.append(piece["firsts"])
        skips.append(piece["skips"])
    starts = np.concatenate([*firsts, np.array([count], sequence.dtype)])
    del firsts
    cuts = np.concatenate([*skips, np.zeros(1, np.uint8)]) if split else _NO_ROWS
    return PackingPlan(sequence[:count], starts, cuts, len(starts) // pools)


class Packed(View):
    """Rows that each hold the values of several records, end to end. `unpacked` is what was packed."""

    def __init__(self, rows: Rows, packing: Packing) -> None:
        length = whole_number("length", packing.length, 1)
        seed = whole_number("seed", packing.seed, 0)
        packing = packing._replace(length=length, seed=seed)
        self.unpacked = rows
        self.packing = packing
        split = packing.split
        if not packing.names or length > MOST_LENGTH:
            raise UsageError(
                f"pack needs at least one feature's name, and a length of at most {MOST_LENGTH:,}."
            )
        if split and packing.truncate:
            raise UsageError(
                "split keeps the end of a long record, and truncate drops it.", "Pass one of them."
            )
        if not isinstance(packing.pad, Mapping) or not set(packing.pad) <= set(packing.names):
            raise UsageError(
                f"pad maps some of the packed features ({listing(packing.names)}) to numbers, as in "
                f"{{{packing.names[-1]!r}: -100}}, and is {packing.pad!r:.80}."
            )
        base = rows.select(packing.names)
        schema = Schema()
        self._value_bytes: dict[str, int] = {}
        self._paddings: dict[str, Array] = {}
        for name, column in base.read(np.arange(min(len(base), 1))).items():
            values = _values_of(name, column)[0]
            self._paddings[name] = padding = _padding(name, packing.pad.get(name, 0), values.dtype)
            schema[name] = spec_for(padding.dtype, (length, *values.shape[1:]))
            self._value_bytes[name] = padding.itemsize * math.prod(values.shape[1:])
        for name, part in itertools.product(base.schema, _NUMBERINGS):
            if (made := f"{name}/{part}") in schema:
                raise SchemaError(f"Packing {name!r} makes {made!r}, which is packed too.", "Rename that.")
            schema[made] = Fixed("int32", (length,))
        facts = [length, split, seed, *(["truncated"] if packing.truncate else [])]
        pieces = cached(base, ("pack", facts), lambda: _planned(base, packing))
        self._plan = _assembled(pieces, len(base), split)
        self._length = length
        super().__init__("pack", [base], len(self._plan.firsts) - 1, list(base.schema), *facts)
        self.schema = schema
        self.class_names = {}
        self.settings = {name: padding.item() for name, padding in self._paddings.items()}

    @functools.cached_property
    def footprint(self) -> Footprint:
        # A fetched row is parsed already, so that a long record that was cut is parsed once for many rows.
        return self.base.footprint._replace(
            row_bytes=self._length * sum(self._value_bytes[name] for name in self.base.schema),
            parsed_row_bytes=self._length * 8 * len(self.base.schema),
            block_rows=max(_POOLS_IN_A_BLOCK * self._plan.pool_rows, SHORT_BLOCK_ROWS),
            shuffled_on_disk=True,
            waste_bytes=0,
            one_by_one=False,
            uneven=False,
            regroups=False,
            shared_bytes=0,
        )

    def _bases_for(self, names: list[str]) -> Sequence[Rows]:
        """Keep at least one feature of the base, since `segment` and `position` need its lengths."""
        packed = [name for name in self.base.schema if name in names]
        return [self.base.select(packed or list(self.base.schema)[:1])]

    def _members(self, ids: Array) -> tuple[Array, Array, Array, Array]:
        """Return the rows' records, and for each row: its count of them, and the values that it skips and keeps.

        It skips values of its first record, and keeps values of its last: 0 stands for all.
        """
        sequence, firsts, skips, _ = self._plan
        starts = firsts[ids].astype(np.int64)
        skipped, kept = (skips[at].astype(np.int64) if len(skips) else 0 * ids for at in (ids, ids + 1))
        counts = firsts[ids + 1].astype(np.int64) - starts + (kept > 0)
        return sequence[expand_ranges(starts, counts)].astype(np.int64), counts, skipped, kept

    def made_of(self, ids: Array) -> Iterable[Ingredients]:
        members, counts, _, _ = self._members(ids)
        return [Ingredients(self.base, members, np.repeat(np.arange(len(ids)), counts))]

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        members, counts, skipped, kept = self._members(ids)
        offsets = offsets_of(counts)
        # A piece is the part of one record that lies in one row. Only a row's first and last may be cut.
        begins = np.zeros_like(members)
        begins[offsets[:-1]] = skipped
        limits = np.full_like(members, -1)
        limits[offsets[1:][kept > 0] - 1] = kept[kept > 0]
        sizes, sources = self._pieces(members, begins, limits, density)
        before = offsets_of(sizes)
        # Where each piece goes among the (rows * length) values of the result.
        places = before[:-1] + np.repeat(np.arange(len(ids)) * self._length - before[offsets[:-1]], counts)
        batch: Batch = {"pieces": RaggedArray(sizes, offsets)}
        for name, reads in zip(self.base.schema, zip(*sources, strict=True), strict=True):
            like = reads[0].values
            width = self._value_bytes[name]
            out = _core.pooled_bytes(len(ids) * self._length * width)
            out.view(like.dtype).fill(self._paddings[name])
            for values, starts, at in reads:
                _core.copy_runs(as_bytes(values), starts * width, sizes[at] * width, out, places[at] * width)
            batch[f"values/{name}"] = out.view(like.dtype).reshape(len(ids), self._length, *like.shape[1:])
        return Parsed.of(batch, len(ids))

    def _pieces(
        self, members: Array, begins: Array, limits: Array, density: float
    ) -> tuple[Array, list[list[_ReadValues]]]:
        """Read the pieces of these records, each from `begins` to `limits`, or to its end where that is -1.

        The results are each piece's size, and for each read the values of each feature.
        """
        records, which = np.unique(members, return_inverse=True)
        base = self.base
        sizes = np.empty_like(members)
        sources = []
        record_bytes = base.sizes(records) + base.footprint.parsed_row_bytes
        for run in runs_of_sizes(record_bytes, _READ_BYTES) if len(records) else [range(0)]:
            first, stop = run.start, run.stop
            pieces = np.flatnonzero((which >= first) & (which < stop))
            rows = which[pieces] - first
            features = []
            for name, column in base.read(records[first:stop], min(density, _SPARSE)).items():
                values, offsets = _values_of(name, column)
                starts = offsets[rows] + begins[pieces]
                ends = np.where(limits[pieces] < 0, offsets[rows + 1], offsets[rows] + limits[pieces])
                ends = np.minimum(ends, starts + self._length)  # Only a truncated record is longer.
                sizes[pieces] = ends - starts
                if 2 * sizes[pieces].sum() < len(values):  # Little of some long records: let the rest go.
                    values = values[expand_ranges(starts, ends - starts)]
                    starts = offsets_of(ends - starts)[:-1]
                features.append(
                    _ReadValues(values.astype(self._paddings[name].dtype, copy=False), starts, pieces)
                )
            sources.append(features)
        return sizes, sources

    def parse(self, fetched: Sliceable) -> Batch:
        held: dict[str, Any] = super().parse(fetched)
        batch = {name: held[f"values/{name}"] for name in self.base.schema}
        pieces = held["pieces"]
        for name in self.schema:
            if name not in batch:
                numbers = _core.number_pieces(pieces.values, pieces.offsets, self._length)
                for part, data in zip(_NUMBERINGS, numbers, strict=True):
                    batch[f"{name.rpartition('/')[0]}/{part}"] = data.view(np.int32).reshape(-1, self._length)
        return {name: batch[name] for name in self.schema}
