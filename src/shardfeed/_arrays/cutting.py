"""From the columns of a chunk to its batches."""

from __future__ import annotations

from collections.abc import Mapping

from .. import _core
from . import Array, Batch, BytesArray, Column, RaggedArray, SparseArray

_cutter = _core.Cutter(RaggedArray, BytesArray, SparseArray)


def cut_batches(chunk: Mapping[str, Column | list[Array]], bounds: list[int]) -> list[Batch]:
    """Batch `i` has the rows from `bounds[i]` to `bounds[i + 1]`, as views. A list is a column that is cut already."""
    return _cutter.batches(dict(chunk), bounds)
