"""SciPy's sparse matrices, and the .npz files that they are saved as."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import Array, SparseArray
from .._base.errors import SourceError, require
from .._base.units import MiB, format_bytes
from .._schema.dtypes import as_dtype
from .._schema.specs import sparse_spec
from .._storage.files import File
from .base import ArraySegment, SourceRows, reading
from .npy import NpyArray
from .values import array_column

# Any layout but CSR has to be loaded to be cut into rows, which takes about three times its size.
_MOST_LOADED_BYTES = 200 * MiB


class CsrRows(ArraySegment):
    """A matrix in the CSR layout, from its arrays `indptr`, `indices` and `data`. They may be on disk."""

    def __init__(self, name: str, arrays: tuple[Any, Any, Any], shape: tuple[int, int], where: str) -> None:
        self._name, self._arrays, self.where = name, arrays, where
        self.rows, self._size = shape
        indptr, indices, data = arrays
        if indptr.shape != (self.rows + 1,) or indices.shape != data.shape or len(data.shape) != 1:
            raise self._inconsistent()
        self.schema = {name: sparse_spec(name, as_dtype(data.dtype), self._size)}
        self._value_bytes = 8 + int(data.dtype.itemsize)
        self.row_bytes = 8 + self._value_bytes * int(data.shape[0]) // max(self.rows, 1)
        self.seekable = self.thread_safe = all(getattr(array, "seekable", True) for array in arrays)
        # A compressed `indptr` is never read backwards, so this keeps a row, and the offsets from that row on.
        self._held = 0, np.zeros(0, np.int64)

    @classmethod
    def from_matrix(cls, name: str, matrix: Any, where: str) -> CsrRows:
        if matrix.ndim != 2:
            problem = f"{where} is a sparse array of shape {matrix.shape}."
            raise SourceError(problem, "Reshape it to rows and columns.")
        rows = matrix.tocsr()
        return cls(name, (rows.indptr, rows.indices[: rows.nnz], rows.data[: rows.nnz]), rows.shape, where)

    def _inconsistent(self) -> SourceError:
        problem = f"{self.where} is not a valid CSR matrix of shape {(self.rows, self._size)}."
        return SourceError(problem, "Save it again.")

    def _offsets(self, start: int, stop: int) -> Array:
        indptr = self._arrays[0]
        first, held = self._held
        if self.seekable:
            return np.asarray(indptr[start : stop + 1], np.int64)
        held = held[start - first :] if start >= first else held[:0]
        if start + len(held) <= stop:
            held = np.concatenate([held, indptr[start + len(held) : stop + 1].astype(np.int64)])
        self._held = start, held
        return held[: stop + 1 - start]

    def size(self, start: int, stop: int) -> int:
        offsets = self._offsets(start, stop)
        return int(offsets[-1] - offsets[0]) * self._value_bytes

    def fetch(self, start: int, stop: int) -> SparseArray:
        _, indices, data = self._arrays
        offsets = self._offsets(start, stop)
        first, end = int(offsets[0]), int(offsets[-1])
        if first < 0 or end > indices.shape[0] or (np.diff(offsets) < 0).any():
            raise self._inconsistent()
        columns = indices[first:end].astype(np.int64)
        if len(columns) and not 0 <= columns.min() <= columns.max() < self._size:
            raise self._inconsistent()
        return SparseArray(columns, array_column(data[first:end]), offsets - first, self._size)

    def columns(self, fetched: SparseArray) -> SourceRows:
        return SourceRows({self._name: fetched})

    def check(self) -> None:
        for array in self._arrays:
            if isinstance(array, NpyArray):
                array.check()


def is_sparse_npz(members: Mapping[str, NpyArray]) -> bool:
    return {"format", "shape", "data"} <= members.keys() and members["format"].shape == ()


def sparse_from_npz(name: str, file: File, members: Mapping[str, NpyArray]) -> CsrRows:
    for member in members.values():
        member.expect_readable()
    with reading(file.path):
        layout = members["format"][0:1].astype(str)[0]
        shape = members["shape"][0 : members["shape"].shape[0]].tolist()
        if layout == "csr" and len(shape) == 2:
            return CsrRows(name, (members["indptr"], members["indices"], members["data"]), shape, file.path)
        size = sum(math.prod(member.shape) * member.dtype.itemsize for member in members.values())
        if size > _MOST_LOADED_BYTES:
            raise SourceError(
                f"{file.path} holds {format_bytes(size)} in the {layout} layout, which cannot be read row by row.",
                "Save matrix.tocsr() instead, or load it yourself and pass it to sf.convert.",
            )
        with file.open() as stream:
            matrix = require("scipy.sparse", "sparse", f"Reading {file.path}").load_npz(stream)
        return CsrRows.from_matrix(name, matrix, file.path)
