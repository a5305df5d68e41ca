"""`VarLen`: any number of values in a record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..._arrays import Array, Column, RaggedArray, SparseArray
from ..._base.errors import UsageError
from ..._base.units import counted
from ..codec import AnyCodec, Codec, Misfit, codec_of
from ..dtypes import (
    DType,
    as_list_dtype,
    list_kind,
)
from ..lists import Lists, faults_by_row
from ..shapes import by_shape
from ..spec import ShapeLike, Spec, checked_shape


@dataclass(frozen=True, eq=False, repr=False, init=False)
class VarLen(Spec):
    """A list of any length, or an absent one.

    `shape` groups the values into steps. `shape_from` names a feature that holds the whole shape, in the
    records that have it. `dtype` may also be an `Image`, `Raw` or `Tensor`, for a list of those.
    """

    dtype: DType | Spec
    _: KW_ONLY
    shape: tuple[int, ...] = ()
    shape_from: str | None = None

    def __init__(self, dtype: object, *, shape: ShapeLike = (), shape_from: str | None = None) -> None:
        if not isinstance(dtype, Spec):
            self._set(
                dtype=as_list_dtype(dtype), shape=checked_shape(shape, unknown=0), shape_from=shape_from
            )
        elif not codec_of(dtype).is_item:
            raise UsageError(f"VarLen takes a dtype, an Image, a Tensor or a plain Raw, not {dtype!r}.")
        elif shape or shape_from:
            raise UsageError(f"Give the shape to the {type(dtype).__name__}, not to the VarLen around it.")
        else:
            self._set(dtype=dtype)


class VarLenCodec(Codec[VarLen], of=VarLen):
    stored_shape, layout, noun = None, "ragged", "item"

    def __init__(self, spec: VarLen) -> None:
        self.spec = spec
        if isinstance(spec.dtype, Spec):
            self.inner = inner = codec_of(spec.dtype)
            self.dtype, self.shape = inner.dtype, None if inner.shape is None else (None, *inner.shape)
        else:
            self.dtype, self.kind, self.shape = spec.dtype, list_kind(spec.dtype), (None, *spec.shape)
            self.shape_keys = (spec.shape_from,) if spec.shape_from else ()

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        if self.inner is not None:
            try:
                return lists_of(self.inner, lists.in_rows(lists.total(), 1), lists.offsets(), self.noun)
            except Misfit as error:
                error.better = VarLen(error.better if codec_of(error.better).is_item else bytes)
                raise
        if not self.spec.shape and not others:
            return RaggedArray(lists.typed(self.dtype), lists.offsets())
        return by_shape(lists.typed(self.dtype), lists.offsets(), self.shape, others)


def lists_of(
    inner: AnyCodec, lists: Lists, offsets: Array, noun: str, others: Sequence[Lists] = ()
) -> RaggedArray:
    """Each row of `lists` is one item or step, and `offsets` say which belong to each record."""
    with faults_by_row(offsets, noun):
        values = inner.build(lists, others)
    assert not isinstance(values, SparseArray)
    return RaggedArray(values, offsets)


def expect_length(codec: AnyCodec, lists: Lists, length: int = 1, may_be_absent: bool = False) -> None:
    """A list of another length is one that a `VarLen` would read."""
    if lists.absent_rows is None and lists.row_offsets is None and lists.longest_row == length:
        return
    lengths = np.diff(lists.offsets())
    wrong = lengths != length
    if lists.absent_rows is not None:
        wrong[lists.absent_rows] = not may_be_absent
    if wrong.any():
        row = int(wrong.argmax())
        absent = lists.absent_rows is not None and row in lists.absent_rows
        found = "it is absent or null" if absent else counted(int(lengths[row]), "value")
        item = codec.spec if codec.is_item else bytes if codec.shape_keys else codec.dtype
        raise Misfit(row, f"{found}, but {codec.spec!r} needs {counted(length, 'value')}.", VarLen(item))
