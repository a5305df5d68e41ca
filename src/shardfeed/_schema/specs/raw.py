"""`Raw`: an array's bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..._arrays import Column, RaggedArray, row_of
from ..._base.errors import UsageError
from ..codec import Codec, Misfit
from ..dtypes import (
    NumberType,
    as_dtype,
    is_string,
    tensorflow_type,
)
from ..lists import Lists
from ..shapes import by_shape, wrong_size
from ..spec import Default, Shape, ShapeLike, Spec, checked_default, checked_shape, known_sizes
from .varlen import expect_length


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Raw(Spec):
    """An array's `tobytes()`, little-endian.

    One dimension of `shape` may be None, which makes the batch ragged. `shape_from` names a feature that
    holds each record's shape, or several that hold one dimension each. With neither, the array is flat.
    """

    dtype: NumberType
    shape: Shape | None = None
    shape_from: str | tuple[str, ...] | None = None
    _: KW_ONLY
    default: Default = None

    def __init__(
        self,
        dtype: object,
        shape: ShapeLike | None = None,
        shape_from: str | Sequence[str] | None = None,
        *,
        default: object = None,
    ) -> None:
        if is_string(numbers := as_dtype(dtype)):
            raise UsageError("Raw holds numbers.", "For strings, use Fixed('bytes') or Fixed('str').")
        if str(dtype).startswith(">"):
            advice = "Read these so, and call .byteswap() on the batch."
            raise UsageError("Raw reads little-endian bytes.", advice)
        sizes = None if shape is None else checked_shape(shape, unknown=1)
        if default is not None and (sizes is None or None in sizes or shape_from):
            raise UsageError("A Raw with a default needs a fixed shape.")
        self._set(dtype=numbers, shape=sizes, default=checked_default(default, numbers, sizes or ()))
        self._set(shape_from=tuple(shape_from) if isinstance(shape_from, list) else shape_from)


class RawCodec(Codec[Raw], of=Raw):
    brief = True

    def __init__(self, spec: Raw) -> None:
        self.spec, self.dtype, self.shape, self.default = spec, spec.dtype, spec.shape, spec.default
        keys = spec.shape_from or ()
        self.shape_keys, self.is_item = (keys,) if isinstance(keys, str) else keys, not keys
        self.layout = "open" if spec.shape is None else "ragged" if None in spec.shape else "dense"
        self._sizes = known_sizes(spec.shape or ())
        if self.layout == "dense" and not keys:
            self.bulk_bytes = spec.dtype.itemsize * math.prod(self._sizes)

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        spec = self.spec
        expect_length(self, lists, 1, self.layout == "ragged" or spec.default is not None)
        if self.layout == "dense" and not others:
            if lists.string_offsets is not None or lists.longest_string != self.bulk_bytes:
                sizes = np.diff(lists.strings())
                if (sizes != self.bulk_bytes).any():
                    first = int((sizes != self.bulk_bytes).argmax())
                    raise wrong_size(
                        row_of(lists.offsets(), first), int(sizes[first]), spec.dtype, self._sizes
                    )
            return lists.dense(lists.values.view(spec.dtype), self._sizes, spec.default)
        values, offsets = lists.raw(spec.dtype)
        if spec.shape is None and not others:
            return RaggedArray(values, offsets)
        column = by_shape(values, offsets, spec.shape, others)
        if self.layout != "dense":
            return column
        assert column.shapes is not None
        if (wrong := (column.shapes != spec.shape).any(axis=1)).any():
            problem = f"its shape is {tuple(column.shapes[wrong.argmax()].tolist())}, not {spec.shape}."
            raise Misfit(int(wrong.argmax()), problem, Raw(spec.dtype, shape_from=spec.shape_from))
        return values.reshape((lists.rows, *self._sizes))

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        wanted = tensorflow_type(self.dtype)
        values = f"tf.io.decode_raw({stored}, {wanted})"
        if wanted in ("tf.uint32", "tf.uint64"):  # decode_raw lacks these.
            values = f"tf.bitcast(tf.io.decode_raw({stored}, {wanted.replace('uint', 'int')}), {wanted})"
        stays_bytes = wanted == "tf.uint8" and self.spec.dtype.itemsize > 1
        if self.shape is None or self.shape == (None,) or self.shape_keys or stays_bytes:
            return values
        return f"tf.reshape({values}, {[-1 if size is None else size for size in self.shape]})"
