"""Taking rows by number from an Arrow table that lies in many batches, and may be larger than memory.

Arrow's own `take` would first join all the batches.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._arrays import Array, offsets_of
from .features import STRING_TYPES, ArrowData, string_buffers

_OFFSET_BYTES = 8


class BatchedTable:
    """An Arrow table as its batches, from which rows are taken one batch at a time."""

    def __init__(self, table: ArrowData) -> None:
        self._batches = [batch for batch in table.to_batches() if len(batch)]
        self._first_rows = offsets_of([len(batch) for batch in self._batches])

    def row_bytes(self, rows: Array) -> Array:
        """Estimate what each of these rows takes, once it is taken. Only offsets are read for that."""
        sizes = np.zeros(len(rows), np.int64)
        for batch, places, own_rows in self._by_batch(rows):
            sizes[places] = sum(_bytes_between(column, own_rows, own_rows + 1) for column in batch.columns)
        return sizes

    def take(self, rows: Array, bounds: Sequence[int]) -> Iterator[ArrowData]:
        """Give a table of `rows[start:stop]` for each two neighbouring bounds. There must be at least one row."""
        spans = itertools.pairwise(bounds)
        try:
            table, order = self._in_stored_order(rows)
        except pa.ArrowNotImplementedError:  # For a few types, such as views of strings.
            return (self._sliced(rows[start:stop]) for start, stop in spans)
        if (order[1:] > order[:-1]).all():
            return (table[start:stop] for start, stop in spans)
        table = table.combine_chunks()
        return (table.take(order[start:stop]) for start, stop in spans)

    def _in_stored_order(self, rows: Array) -> tuple[ArrowData, Array]:
        """Give the rows as the batches give them, and where among those each of `rows` is."""
        taken = []
        order = np.empty(len(rows), np.int64)
        count = 0
        for batch, places, own_rows in self._by_batch(rows):
            # The method `take` spends longer on its options than on a few rows.
            taken.append(pc.call_function("take", [batch, pa.array(own_rows)]))
            order[places] = np.arange(count, count + len(places))
            count += len(places)
        return pa.Table.from_batches(taken), order

    def _sliced(self, rows: Array) -> ArrowData:
        numbers = self._batch_numbers(rows)
        pairs = zip(numbers.tolist(), (rows - self._first_rows[numbers]).tolist(), strict=True)
        return pa.Table.from_batches([self._batches[number].slice(row, 1) for number, row in pairs])

    def _batch_numbers(self, rows: Array) -> Array:
        return np.searchsorted(self._first_rows, rows, "right") - 1

    def _by_batch(self, rows: Array) -> Iterator[tuple[ArrowData, Array, Array]]:
        """Give each batch that has some of the rows, their places in `rows`, and their numbers in that batch."""
        numbers = self._batch_numbers(rows)
        # NumPy sorts integers of up to 16 bits in linear time.
        places = np.argsort(numbers.astype(np.min_scalar_type(len(self._batches))), kind="stable")
        own_rows = (rows - self._first_rows[numbers])[places]
        bounds = offsets_of(np.bincount(numbers, minlength=len(self._batches))).tolist()
        for batch, (start, stop) in zip(self._batches, itertools.pairwise(bounds), strict=True):
            if start < stop:
                yield batch, places[start:stop], own_rows[start:stop]


def _bytes_between(array: ArrowData, starts: Array, stops: Array) -> Array:
    """Estimate the bytes of an array's items from each of `starts` to the matching one of `stops`."""
    kind = array.type
    counts: Array = stops - starts
    if not len(array):
        return counts
    if isinstance(kind, pa.BaseExtensionType):
        return _bytes_between(array.storage, starts, stops)
    if kind in STRING_TYPES:
        offsets = string_buffers(array)[1]
        return np.asarray(_OFFSET_BYTES * counts + (offsets[stops] - offsets[starts]))
    if isinstance(kind, pa.ListType | pa.LargeListType):
        offsets = array.offsets.to_numpy().astype(np.int64)
        items = _bytes_between(array.values, offsets[starts], offsets[stops])
        return np.asarray(_OFFSET_BYTES * counts + items)
    if isinstance(kind, pa.FixedSizeListType):
        starts, stops = (kind.list_size * (rows + array.offset) for rows in (starts, stops))
        return _bytes_between(array.values, starts, stops)
    if isinstance(kind, pa.StructType):
        fields = (_bytes_between(array.field(at), starts, stops) for at in range(kind.num_fields))
        return np.asarray(sum(fields, counts))
    return np.asarray(counts * math.ceil(array.nbytes / len(array)))
