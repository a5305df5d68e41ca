"""`SparseArray`: the rows of a sparse matrix."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._base.errors import require
from .base import Array, Indexed, pick
from .ragged import RaggedArray
from .strings import BytesArray

if TYPE_CHECKING:
    import pyarrow
    import scipy.sparse


class SparseArray(Indexed):
    """A matrix of `size` columns in CSR form, with each row's entries in the order they were stored.

    Row `i` has `values[offsets[i]:offsets[i + 1]]` at the same slice of `indices`. Entries that share an
    index add up, as in SciPy. An integer index gives a matrix of one row.

        counts = sf.SparseArray(np.array([2, 0]), np.array([5, 7]), np.array([0, 1, 2]), size=3)
        counts.to_dense()  # array([[0, 0, 5], [7, 0, 0]])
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
        """The matrix's number of rows and of columns."""
        return len(self), self.size

    @property
    def dtype(self) -> np.dtype[Any] | type[bytes] | type[str]:
        """The type of the values: a NumPy dtype, `bytes` or `str`."""
        return self.values.dtype

    def _row(self, row: int) -> Self:
        return self._take(slice(row, row + 1))

    def _take(self, rows: slice | Array) -> Self:
        where, offsets = pick(self.offsets, rows)
        return type(self)(self.indices[where], self.values[where], offsets, self.size)

    def tolist(self) -> list[list[tuple[int, Any]]]:
        """Return each row as a list of (index, value) pairs, such as `[[(2, 5)], [(0, 7)]]`."""
        pairs = list(zip(self.indices.tolist(), self.values.tolist(), strict=True))
        return [pairs[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def to_dense(self) -> Array:
        """Return a NumPy array of (rows, size), as in `model(counts.to_dense())`. Absent entries are zero or empty."""
        values = np.asarray(self.values)
        dtype = self.dtype
        dense = (
            np.full(self.shape, dtype(), object) if isinstance(dtype, type) else np.zeros(self.shape, dtype)
        )
        rows = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        np.add.at(dense, (rows, self.indices), values)
        return dense

    def to_scipy(self) -> scipy.sparse.csr_matrix:
        """Return a copy as SciPy's CSR matrix, as in `classifier.predict(counts.to_scipy())`."""
        sparse = require("scipy.sparse", "sparse", "SparseArray.to_scipy")
        # SciPy sorts indices in place, which must not disturb this array.
        return sparse.csr_matrix((self.values, self.indices, self.offsets), shape=self.shape, copy=True)

    def to_arrow(self) -> pyarrow.Array:
        """Return Arrow structs of two lists, `indices` and `values`, as in `counts.to_arrow().field("values")`."""
        import pyarrow as pa

        lists = [RaggedArray(part, self.offsets).to_arrow() for part in (self.indices, self.values)]
        return pa.StructArray.from_arrays(lists, names=["indices", "values"])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("A SparseArray is not dense. Call .to_dense() or .to_scipy().")

    def __repr__(self) -> str:
        name = getattr(self.dtype, "__name__", self.dtype)
        return f"SparseArray(shape={self.shape}, dtype={name}, {len(self.indices):,} values)"
