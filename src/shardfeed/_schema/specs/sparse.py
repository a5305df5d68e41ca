"""`Sparse`: parallel lists of indices and values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY

import numpy as np

from ..._arrays import Array, BytesArray, Column, RaggedArray, SparseArray, first_true, row_of
from ..._base.errors import RowError, UsageError, whole_number
from ..._base.units import counted
from ..codec import Codec, Request, Stored
from ..dtypes import BYTES, INT64, DType, DTypeLike, as_list_dtype, key_bytes, list_kind
from ..lists import Lists
from ..spec import Schema, ShapeLike, Spec
from .plain import Raw


class Sparse(Spec):
    """Parallel lists of indices and values: one row of a matrix with `size` columns. A batch holds a `SparseArray`.

        ds = sf.open("data/", features={"counts": sf.Sparse("word_ids", "word_counts", "float32", 50_000)})

    With `raw`, the values are one string of little-endian bytes, as float64 needs.
    """

    index_key: str
    value_key: str
    dtype: DType
    size: int
    _: KW_ONLY
    raw: bool = False

    def __init__(
        self, index_key: str, value_key: str, dtype: DTypeLike, size: ShapeLike, *, raw: bool = False
    ) -> None:
        if not isinstance(index_key, str) or not isinstance(value_key, str):
            raise UsageError("Sparse takes one index key and one value key, each a string.")
        columns = size[0] if isinstance(size, list | tuple) and len(size) == 1 else size
        self._set(index_key=index_key, value_key=value_key, size=whole_number("size", columns, 0), raw=raw)
        self._set(dtype=Raw(dtype).dtype if raw else as_list_dtype(dtype))


class SparseCodec(Codec[Sparse], of=Sparse):
    """Reads the two lists, and checks that they pair up and that the indices are in range."""

    stored_shape = None
    layout = "sparse"

    def __init__(self, spec: Sparse) -> None:
        self.spec = spec
        self.dtype = spec.dtype
        self.shape = (spec.size,)
        self.kind = BYTES if spec.raw else list_kind(spec.dtype)

    def store(self, name: str, column: Column) -> Iterator[Stored]:
        assert isinstance(column, SparseArray)
        yield self.spec.index_key, INT64, RaggedArray(column.indices, column.offsets)
        yield self.spec.value_key, self.kind, RaggedArray(column.values, column.offsets)

    def requests(self, name: str, known: Schema) -> list[Request]:
        return [Request(key_bytes(self.spec.index_key), INT64), *super().requests(self.spec.value_key, known)]

    def build(self, lists: Lists, *others: Lists) -> Column:
        spec = self.spec
        indices = lists.values
        offsets = lists.offsets()
        values: Array | BytesArray
        if spec.raw:
            values, value_offsets = others[0].raw(np.dtype(spec.dtype))
        else:
            values, value_offsets = others[0].typed(spec.dtype), others[0].offsets()
        if (row := first_true(offsets[1:] != value_offsets[1:])) is not None:
            raise RowError(
                row,
                f"{spec.index_key!r} has {counted(offsets[row + 1] - offsets[row], 'value')} and "
                f"{spec.value_key!r} has {value_offsets[row + 1] - value_offsets[row]:,}, but they must pair up.",
                "To see both, read each as a VarLen.",
            )
        # Seen as unsigned, a negative index is a huge one.
        if (
            not lists.are_below(spec.size)
            and len(indices)
            and int(indices.view(np.uint64).max()) >= spec.size
        ):
            first = int(((indices < 0) | (indices >= spec.size)).argmax())
            problem = f"the index {indices[first]} is outside 0 to {spec.size - 1}."
            advice = "Check the size, and whether the indices count from 1."
            raise RowError(row_of(offsets, first), problem, advice)
        return SparseArray(indices, values, offsets, spec.size)

    def retyped(self, key: str, dtype: DType) -> Spec | None:
        return Sparse(self.spec.index_key, key, dtype, self.spec.size) if key == self.spec.value_key else None
