"""`SparseArray`: the rows of a sparse matrix."""

from __future__ import annotations

import itertools
from typing import Any, Self

import numpy as np

from .._base.errors import require
from .base import Array, Indexed, pick
from .ragged import RaggedArray
from .strings import BytesArray


class SparseArray(Indexed):
    """A matrix of `size` columns in CSR form, with each row's entries in the order they were stored.

    Row `i` has `values[offsets[i]:offsets[i + 1]]` at the same stretch of `indices`. Entries that share an
    index add up, as in SciPy. An integer index gives a matrix of one row.
    """

    __module__ = "shardfeed"
    __slots__ = ("indices", "offsets", "size", "values")

    def __init__(self, indices: Array, values: Array | BytesArray, offsets: Array, size: int) -> None:
        self.indices = indices
        self.values = values
        self.offsets = offsets
        self.size = size

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.size

    @property
    def dtype(self) -> np.dtype[Any] | type[bytes] | type[str]:
        return self.values.dtype

    def _row(self, row: int) -> Self:
        return self._take(slice(row, row + 1))

    def _take(self, rows: slice | Array) -> Self:
        where, offsets = pick(self.offsets, rows)
        return type(self)(self.indices[where], self.values[where], offsets, self.size)

    def tolist(self) -> list[list[tuple[int, Any]]]:
        """Each row as a list of (index, value) pairs."""
        pairs = list(zip(self.indices.tolist(), self.values.tolist(), strict=True))
        return [pairs[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def to_dense(self) -> Array:
        values = np.asarray(self.values)
        dtype = self.dtype
        dense = (
            np.full(self.shape, dtype(), object) if isinstance(dtype, type) else np.zeros(self.shape, dtype)
        )
        np.add.at(dense, (np.repeat(np.arange(len(self)), np.diff(self.offsets)), self.indices), values)
        return dense

    def to_scipy(self) -> Any:
        sparse = require("scipy.sparse", "sparse", "SparseArray.to_scipy")
        # SciPy sorts indices in place, which must not disturb this array.
        return sparse.csr_matrix((self.values, self.indices, self.offsets), shape=self.shape, copy=True)

    def to_arrow(self) -> Any:
        import pyarrow as pa

        lists = [RaggedArray(part, self.offsets).to_arrow() for part in (self.indices, self.values)]
        return pa.StructArray.from_arrays(lists, names=["indices", "values"])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("A SparseArray is not dense. Call .to_dense() or .to_scipy().")

    def __repr__(self) -> str:
        name = getattr(self.dtype, "__name__", self.dtype)
        return f"SparseArray(shape={self.shape}, dtype={name}, {len(self.indices):,} values)"
