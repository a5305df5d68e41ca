"""SciPy's sparse matrices, and the .npz files that they are saved as."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import Array, SparseArray
from .._base.errors import SourceError, require
from .._base.units import MiB, format_bytes
from .._storage.files import File
from .npy import NpyArray
from .values import array_column

# Any layout but CSR has to be loaded to be cut into rows, which takes about three times its size.
_MOST_LOADED_BYTES = 200 * MiB


class CsrRows:
    """Gives rows as a `SparseArray` when sliced. The three arrays may be on disk."""

    def __init__(self, indptr: Any, indices: Any, data: Any, shape: tuple[int, int], label: str) -> None:
        self._parts, self.shape, self.dtype, self._label = (indptr, indices, data), shape, data.dtype, label
        self.row_bytes = 8 + (8 + data.dtype.itemsize) * int(indices.shape[0]) // max(shape[0], 1)
        self.seekable = self.thread_safe = all(getattr(part, "seekable", True) for part in self._parts)
        self._held = 0, np.zeros(0, np.int64)  # Of a compressed `indptr`, which is never read backwards.
        if indptr.shape != (shape[0] + 1,) or indices.shape != data.shape:
            raise self._inconsistent()

    @classmethod
    def from_matrix(cls, matrix: Any, label: str) -> CsrRows:
        if matrix.ndim != 2:
            raise SourceError(
                f"{label} is a sparse array of shape {matrix.shape}. Reshape it to rows and columns."
            )
        rows = matrix.tocsr()
        return cls(rows.indptr, rows.indices[: rows.nnz], rows.data[: rows.nnz], rows.shape, label)

    def _inconsistent(self) -> SourceError:
        return SourceError(f"{self._label} is not a valid CSR matrix of shape {self.shape}. Save it again.")

    def _offsets(self, start: int, stop: int) -> Array:
        indptr, (first, held) = self._parts[0], self._held
        if self.seekable:
            return np.asarray(indptr[start : stop + 1], np.int64)
        held = held[start - first :] if start >= first else held[:0]
        if start + len(held) <= stop:
            held = np.concatenate([held, indptr[start + len(held) : stop + 1].astype(np.int64)])
        self._held = start, held
        return held[: stop + 1 - start]

    def size(self, start: int, stop: int) -> int:
        offsets = self._offsets(start, stop)
        return int(offsets[-1] - offsets[0]) * (8 + int(self.dtype.itemsize))

    def __getitem__(self, rows: slice) -> SparseArray:
        _, indices, data = self._parts
        offsets = self._offsets(rows.start, rows.stop)
        first, end = int(offsets[0]), int(offsets[-1])
        if first < 0 or end > indices.shape[0] or (np.diff(offsets) < 0).any():
            raise self._inconsistent()
        columns = indices[first:end].astype(np.int64)
        if len(columns) and not 0 <= columns.min() <= columns.max() < self.shape[1]:
            raise self._inconsistent()
        return SparseArray(columns, array_column(data[first:end]), offsets - first, self.shape[1])

    def check(self) -> None:
        for part in self._parts:
            if isinstance(part, NpyArray):
                part.check()


def is_sparse_npz(members: Mapping[str, NpyArray]) -> bool:
    return {"format", "shape", "data"} <= members.keys() and members["format"].shape == ()


def sparse_from_npz(file: File, members: Mapping[str, NpyArray]) -> CsrRows:
    for member in members.values():
        member.expect_readable()
    layout = members["format"][0:1].astype(str)[0]
    shape = members["shape"][0 : members["shape"].shape[0]].tolist()
    if layout == "csr" and len(shape) == 2:
        return CsrRows(
            members["indptr"], members["indices"], members["data"], (shape[0], shape[1]), file.path
        )
    size = sum(math.prod(member.shape) * member.dtype.itemsize for member in members.values())
    if size > _MOST_LOADED_BYTES:
        raise SourceError(
            f"{file.path} holds {format_bytes(size)} in the {layout} layout, which cannot be read row by row. "
            "Save matrix.tocsr() instead, or load it yourself and pass it to sf.convert."
        )
    with file.open() as stream:
        return CsrRows.from_matrix(
            require("scipy.sparse", "sparse", f"Reading {file.path}").load_npz(stream), file.path
        )
