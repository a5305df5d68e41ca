"""Reading an array that is stored in chunks, as HDF5 and Zarr have them, so that each is unpacked once."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from .._base.units import MiB

# This is for all the arrays of a source together. Jobs may still hold the rows that were read before.
MOST_CHUNK_BYTES = 256 * MiB


def chunk_rows_of(array: Any) -> int:
    """Give the rows in one of an array's chunks, or 1 if it has none or does not say."""
    chunks = getattr(array, "chunks", None)
    return max(chunks[0], 1) if isinstance(chunks, tuple) and chunks and isinstance(chunks[0], int) else 1


class ChunkReader:
    """A reader that goes on to the end of the chunks that it touches, and keeps the rest for the next read.

    With chunks of 100 rows, `read(0, 30)` reads rows 0 to 100 and holds them, and `read(30, 60)` reads nothing. One
    thread at a time may use it.
    """

    def __init__(self, array: Any) -> None:
        self._array, self._rows = array, int(array.shape[0])
        self._chunk_rows = self._step = max(min(chunk_rows_of(array), self._rows), 1)
        self._held: Any = ()
        self._first = 0  # The row that `_held` starts with.

    def hold_at_most(self, rows: int) -> None:
        """Limit the rows that are held. A longer chunk is read in equal steps, and is then unpacked once for each."""
        reads = -(-self._chunk_rows // max(rows, 1))
        self._step = -(-self._chunk_rows // reads)

    def read(self, start: int, stop: int) -> Any:
        kept = self._held[start - self._first : stop - self._first] if start >= self._first else ()
        if len(kept) == stop - start:
            rows = kept
        else:
            # The copy lets the old chunks go before the new ones come.
            kept = copy.copy(kept)
            self._held = ()
            self._first = start + len(kept)
            self._held = self._array[self._first : self._end_of_read(stop)]
            rows = self._held[: stop - self._first]
            if len(kept):
                numpy = np.ma if isinstance(rows, np.ma.MaskedArray) else np
                rows = numpy.concatenate([kept, rows])
        if stop == self._first + len(self._held):
            self._held = ()  # An array that has been read to its end holds nothing.
        return rows

    def _end_of_read(self, stop: int) -> int:
        """Round `stop` up to the end of a step, counting from the start of its chunk."""
        chunk_start = (stop - 1) // self._chunk_rows * self._chunk_rows
        steps = -(-(stop - chunk_start) // self._step)
        return min(chunk_start + min(steps * self._step, self._chunk_rows), self._rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": ()}
