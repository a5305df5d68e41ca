"""`BytesArray`: strings end to end."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import _core
from .base import Array, Indexed, nested, offsets_of, pick

if TYPE_CHECKING:
    import pyarrow


class BytesArray(Indexed):
    """Strings of any length. String `i`, in C order, is `data[offsets[i]:offsets[i + 1]]`.

    `dtype` is `bytes`, or `str` for UTF-8 text.

        names = sf.BytesArray.from_list(["cat", "horse"])
        names[1]  # 'horse'
        names.offsets  # array([0, 3, 8])
    """

    __module__ = "shardfeed"
    __slots__ = ("_offsets", "data", "dtype", "shape")

    def __init__(
        self,
        data: Array,
        offsets: Array | int,
        dtype: type[bytes] | type[str] = bytes,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        self.data = data
        self._offsets = offsets
        self.dtype = dtype
        self.shape = (len(self.offsets) - 1,) if shape is None else shape

    @property
    def offsets(self) -> Array:
        """Where each string starts in `data`, and where the last ends."""
        # Strings of one size keep just that size until now, since the offsets could outweigh short strings.
        offsets = self._offsets
        if isinstance(offsets, int):
            offsets = self._offsets = np.arange(math.prod(self.shape) + 1) * offsets
        return offsets

    @offsets.setter
    def offsets(self, offsets: Array) -> None:
        self._offsets = offsets

    @classmethod
    def from_list(cls, values: Iterable[bytes | str]) -> BytesArray:
        """Build an array from Python strings, as in `sf.BytesArray.from_list([b"a", b"bc"])`.

        It holds text if they are all `str`.
        """
        given = list(values)
        strings = [value.encode() if isinstance(value, str) else value for value in given]
        is_text = given and all(isinstance(value, str) for value in given)
        data = np.frombuffer(bytearray().join(strings), np.uint8)
        return cls(data, offsets_of([len(string) for string in strings]), str if is_text else bytes)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, shape: tuple[int, ...]) -> BytesArray:
        """Return the same strings in another shape, without a copy, as in `names.reshape((-1, 1))`."""
        # NumPy checks the shape and works out any -1, on an array that takes no memory.
        shape = np.broadcast_to(0, math.prod(self.shape)).reshape(shape).shape
        return BytesArray(self.data, self._offsets, self.dtype, shape)

    def _row(self, row: int) -> Any:
        if len(self.shape) > 1:
            return self._take(slice(row, row + 1)).reshape(self.shape[1:])
        value = self.data[self.offsets[row] : self.offsets[row + 1]].tobytes()
        return value.decode() if self.dtype is str else value

    def _take(self, rows: slice | Array) -> Self:
        width = math.prod(self.shape[1:])
        if isinstance(rows, slice):
            where, offsets = pick(self.offsets, slice(rows.start * width, rows.stop * width))
            return type(self)(
                self.data[where], offsets, self.dtype, (rows.stop - rows.start, *self.shape[1:])
            )
        strings = (rows[:, None] * width + np.arange(width)).ravel()
        data, offsets = _core.take_pieces(self.data, self.offsets, strings)
        return type(self)(data, offsets, self.dtype, (len(rows), *self.shape[1:]))

    def _strings(self) -> list[Any]:
        data, offsets = np.ascontiguousarray(self.data), np.ascontiguousarray(self.offsets, np.int64)
        return _core.list_of_strings(data, offsets, self.dtype is str)

    def tolist(self) -> list[Any]:
        """Return the strings as Python lists, nested as the shape is, such as `['cat', 'horse']`."""
        return self._strings() if len(self.shape) == 1 else list(self.to_numpy().tolist())

    def to_numpy(self) -> Array:
        """Return a NumPy array of Python strings, as in `names.to_numpy() == "cat"`.

        Its dtype is `object`, since NumPy's own string types would drop trailing zero bytes.
        """
        strings = np.empty(len(self.offsets) - 1, object)
        strings[:] = self._strings()
        return strings.reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.to_numpy() if dtype is None else self.to_numpy().astype(dtype)

    def to_arrow(self) -> pyarrow.Array:
        """Return an Arrow array that shares these bytes, as in `pyarrow.table({"name": names.to_arrow()})`."""
        import pyarrow as pa

        kind = pa.large_string() if self.dtype is str else pa.large_binary()
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return nested(pa.Array.from_buffers(kind, len(self.offsets) - 1, buffers), self.shape)

    def __repr__(self) -> str:
        return f"BytesArray(shape={self.shape}, dtype={self.dtype.__name__}, {len(self.data):,} bytes)"
