"""The columns of a batch that NumPy has no type for: flat buffers plus offsets, as in Arrow."""

from typing import TypeAlias

import numpy as np

from .base import Array, arrow_column, as_bytes, expand_ranges, first_true, offsets_of, row_of
from .ragged import RaggedArray, as_lists, dense_if_uniform, row_shape, row_shapes, shaped_rows
from .sparse import SparseArray
from .strings import BytesArray

__all__ = [
    "Array", "BytesArray", "RaggedArray", "SparseArray", "arrow_column", "as_bytes", "as_lists",
    "dense_if_uniform", "expand_ranges", "first_true", "offsets_of", "row_of", "row_shape", "row_shapes",
    "shaped_rows",
]  # fmt: skip

Column: TypeAlias = Array | BytesArray | RaggedArray | SparseArray
Batch: TypeAlias = dict[str, Column]

_ROW_OVERHEAD_BYTES = 16  # About what the framing adds to each row once it is encoded.


def column_bytes(column: Column) -> int:
    """Estimate the bytes that a column's rows take in memory, or once encoded."""
    if isinstance(column, np.ndarray):
        rows = len(column) if column.ndim else 0
        return column.nbytes + _ROW_OVERHEAD_BYTES * rows
    if isinstance(column, BytesArray):
        return column.offsets.nbytes + len(column.data)
    return column.offsets.nbytes + column_bytes(column.values)
