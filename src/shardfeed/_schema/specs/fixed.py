"""`Fixed`: the same number of values in every record."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..._arrays import Column
from ..codec import Codec
from ..dtypes import (
    DType,
    as_list_dtype,
    is_string,
    list_kind,
)
from ..lists import Lists
from ..spec import Default, ShapeLike, Spec, checked_default, checked_shape
from .raw import Raw
from .varlen import expect_length


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Fixed(Spec):
    """A list with the same number of values in every record. `default` stands in where it is absent."""

    dtype: DType
    shape: tuple[int, ...] = ()
    default: Default = None

    def __init__(self, dtype: object, shape: ShapeLike = (), default: object = None) -> None:
        self._set(dtype=as_list_dtype(dtype), shape=checked_shape(shape, unknown=0))
        self._set(default=checked_default(default, self.dtype, self.shape))


class FixedCodec(Codec[Fixed], of=Fixed):
    brief = True

    def __init__(self, spec: Fixed) -> None:
        self.spec, self.dtype, self.kind, self.default = spec, spec.dtype, list_kind(spec.dtype), spec.default
        self.shape = self.stored_shape = spec.shape
        self._length = math.prod(spec.shape)
        self.bulk_bytes = 4 * self._length if spec.dtype == "float32" else 0

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        expect_length(self, lists, self._length, self.default is not None)
        return lists.dense(lists.typed(self.dtype), self.spec.shape, self.default)

    def retyped(self, key: str, dtype: DType) -> Spec:
        if dtype is bytes and not is_string(self.dtype) and self.shape:
            return Raw(self.dtype, self.shape)
        return Fixed(dtype, self.spec.shape)
