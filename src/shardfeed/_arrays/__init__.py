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


def column_bytes(column: Column) -> int:
    """About what its rows take in memory, or once encoded."""
    if isinstance(column, np.ndarray):
        return column.nbytes + 16 * len(column) if column.ndim else column.nbytes
    return column.offsets.nbytes + (
        len(column.data) if isinstance(column, BytesArray) else column_bytes(column.values)
    )
