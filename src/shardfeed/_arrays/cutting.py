"""Cuts the columns of a chunk into its batches."""

from __future__ import annotations

from collections.abc import Mapping

from .. import _core
from . import Array, Batch, BytesArray, Column, RaggedArray, SparseArray

_cutter = _core.Cutter(RaggedArray, BytesArray, SparseArray)


def cut_batches(chunk: Mapping[str, Column | list[Array]], bounds: list[int]) -> list[Batch]:
    """Cut a chunk so that batch `i` has views of the rows from `bounds[i]` to `bounds[i + 1]`.

    A column given as a list is cut already, and has one array for each batch.
    """
    return _cutter.batches(dict(chunk), bounds)
