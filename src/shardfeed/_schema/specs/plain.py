"""`Fixed`, `VarLen`, `Raw` and `Sequence`: arrays, and lists of other specs. Each suggests the others in its errors."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY

import numpy as np
from numpy.typing import ArrayLike

from ..._arrays import Array, Column, RaggedArray, SparseArray, first_true, row_of
from ..._base.errors import UsageError
from ..._base.units import counted
from ..codec import AnyCodec, Codec, Layout, Misfit, Misread, Request, codec_of
from ..dtypes import (
    DType,
    DTypeLike,
    NumberType,
    as_dtype,
    as_list_dtype,
    is_string,
    list_kind,
    tensorflow_type,
)
from ..lists import Lists, by_shape, faults_by_row, wrong_size
from ..spec import Default, Schema, Shape, ShapeLike, Spec, checked_default, checked_shape, known_sizes


class Fixed(Spec):
    """A list with the same number of values in every record. `default` stands in where it is absent.

    features = {"label": sf.Fixed("int64", default=-1), "position": sf.Fixed("float32", (3,))}
    ds = sf.open("data/", features=features)
    """

    dtype: DType
    shape: tuple[int, ...] = ()
    default: Default = None

    def __init__(self, dtype: DTypeLike, shape: ShapeLike = (), default: ArrayLike | None = None) -> None:
        self._set(dtype=as_list_dtype(dtype), shape=checked_shape(shape, unknown=0))
        self._set(default=checked_default(default, self.dtype, self.shape))


class FixedCodec(Codec[Fixed], of=Fixed):
    """Reads a list of one length as a dense array."""

    form = "values"

    def __init__(self, spec: Fixed) -> None:
        self.spec = spec
        self.dtype = spec.dtype
        self.kind = list_kind(spec.dtype)
        self.default = spec.default
        self.shape = self.stored_shape = spec.shape
        self._length = math.prod(spec.shape)
        # Only floats are stored as they lie in memory. Integers are varints.
        self.bulk_bytes = 4 * self._length if spec.dtype == "float32" else 0

    def build(self, lists: Lists, *others: Lists) -> Column:
        expect_length(self, lists, self._length, self.default is not None)
        return lists.dense(lists.typed(self.dtype), self.spec.shape, self.default)

    def retyped(self, key: str, dtype: DType) -> Spec:
        if dtype is bytes and not is_string(self.dtype) and self.shape:
            return Raw(self.dtype, self.shape)
        return Fixed(dtype, self.spec.shape)


class VarLen(Spec):
    """A list of any length, or an absent one. A batch holds a `RaggedArray`.

        ds = sf.open("data/", features={"tokens": sf.VarLen("int32"), "frames": sf.VarLen(sf.Image())})

    `shape` groups the values into steps. `shape_from` names a feature that holds the whole shape, in the
    records that have it. `dtype` may also be an `Image`, `Raw` or `Tensor`, for a list of those.
    """

    dtype: DType | Spec
    _: KW_ONLY
    shape: tuple[int, ...] = ()
    shape_from: str | None = None

    def __init__(
        self, dtype: DTypeLike | Spec, *, shape: ShapeLike = (), shape_from: str | None = None
    ) -> None:
        if not isinstance(dtype, Spec):
            self._set(dtype=as_list_dtype(dtype), shape=checked_shape(shape, unknown=0))
            self._set(shape_from=shape_from)
        elif not codec_of(dtype).is_item:
            raise UsageError(f"VarLen takes a dtype, an Image, a Tensor or a plain Raw, not {dtype!r}.")
        elif shape or shape_from:
            raise UsageError(f"Give the shape to the {type(dtype).__name__}, not to the VarLen around it.")
        else:
            self._set(dtype=dtype)


class VarLenCodec(Codec[VarLen], of=VarLen):
    """Reads a list of any length, of values or of items that another codec reads."""

    stored_shape = None
    layout = "ragged"
    noun = "item"

    def __init__(self, spec: VarLen) -> None:
        self.spec = spec
        if isinstance(spec.dtype, Spec):
            self.form = "items"
            self.inner = inner = codec_of(spec.dtype)
            self.dtype = inner.dtype
            self.shape = None if inner.shape is None else (None, *inner.shape)
        else:
            self.form = "values"
            self.dtype = spec.dtype
            self.kind = list_kind(spec.dtype)
            self.shape = (None, *spec.shape)
            self.shape_keys = (spec.shape_from,) if spec.shape_from else ()

    def build(self, lists: Lists, *others: Lists) -> Column:
        if self.inner is not None:
            try:
                return lists_of(self.inner, lists.in_rows(lists.total(), 1), lists.offsets(), self.noun)
            except Misfit as error:
                error.better = VarLen(error.better if codec_of(error.better).is_item else bytes)
                raise
        if not self.spec.shape and not others:
            return RaggedArray(lists.typed(self.dtype), lists.offsets())
        return by_shape(lists.typed(self.dtype), lists.offsets(), self.shape, others)

    def reading(self, stored: Spec) -> Spec:
        return self.spec if self.inner is None else VarLen(self.inner.reading(codec_of(stored).item.spec))


class Raw(Spec):
    """An array stored as its `tobytes()`, little-endian.

        ds = sf.open("mnist/", features={"image_raw": sf.Raw("uint8", (28, 28))})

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
        dtype: DTypeLike,
        shape: ShapeLike | None = None,
        shape_from: str | tuple[str, ...] | list[str] | None = None,
        *,
        default: ArrayLike | None = None,
    ) -> None:
        numbers = as_dtype(dtype)
        if is_string(numbers):
            raise UsageError("Raw holds numbers.", "For strings, use Fixed('bytes') or Fixed('str').")
        if str(dtype).startswith(">"):
            advice = "Read these so, and call .byteswap() on the batch."
            raise UsageError("Raw reads little-endian bytes.", advice)
        sizes = None if shape is None else checked_shape(shape, unknown=1)
        if default is not None and (sizes is None or None in sizes or shape_from):
            raise UsageError("A Raw with a default needs a fixed shape.")
        self._set(dtype=numbers, shape=sizes, default=checked_default(default, numbers, sizes or ()))
        self._set(shape_from=tuple(shape_from) if isinstance(shape_from, list) else shape_from)


def layout_of(shape: Shape | None) -> Layout:
    """Return the layout of rows that have this shape, where None is a shape of unknown rank."""
    if shape is None:
        return "open"
    return "ragged" if None in shape else "dense"


class RawCodec(Codec[Raw], of=Raw):
    """Reads one string of bytes as an array, without a copy."""

    form = "raw"

    def __init__(self, spec: Raw) -> None:
        self.spec = spec
        self.dtype = spec.dtype
        self.shape = spec.shape
        self.default = spec.default
        keys = spec.shape_from or ()
        self.shape_keys = (keys,) if isinstance(keys, str) else keys
        self.is_item = not keys
        self.layout = layout_of(spec.shape)
        self._sizes = known_sizes(spec.shape or ())
        if self.layout == "dense" and not keys:
            self.bulk_bytes = spec.dtype.itemsize * math.prod(self._sizes)

    def build(self, lists: Lists, *others: Lists) -> Column:
        spec = self.spec
        expect_length(self, lists, 1, self.layout == "ragged" or spec.default is not None)
        if self.layout == "dense" and not others:
            if lists.string_offsets is not None or lists.longest_string != self.bulk_bytes:
                sizes = np.diff(lists.strings())
                if (first := first_true(sizes != self.bulk_bytes)) is not None:
                    row = row_of(lists.offsets(), first)
                    raise wrong_size(row, int(sizes[first]), spec.dtype, self._sizes)
            return lists.dense(lists.values.view(spec.dtype), self._sizes, spec.default)
        values, offsets = lists.raw(spec.dtype)
        if spec.shape is None and not others:
            return RaggedArray(values, offsets)
        column = by_shape(values, offsets, spec.shape, others)
        if self.layout != "dense":
            return column
        assert column.shapes is not None
        if (wrong := first_true((column.shapes != spec.shape).any(axis=1))) is not None:
            problem = f"its shape is {tuple(column.shapes[wrong].tolist())}, not {spec.shape}."
            raise Misfit(wrong, problem, Raw(spec.dtype, shape_from=spec.shape_from))
        return values.reshape((lists.rows, *self._sizes))

    def read_as(self, wanted: Spec) -> Spec:
        other = codec_of(wanted)
        dtype = self.spec.dtype
        if not other.plain or is_string(other.dtype):
            return wanted
        if other.dtype == dtype:
            # That such values are raw bytes is our own choice, which the user need not know of.
            if other.form == "raw":
                return wanted
            return other.with_role(Raw(dtype, other.shape, default=other.default))
        # A fixed size that differs gets the reader's own message.
        sized = other.form == "raw" and other.layout == "dense" and other.shape == self.shape
        if dtype.kind == "V" or (sized and other.dtype.itemsize != dtype.itemsize):
            return wanted
        problem = f"was written as {self.spec!r}, so it cannot be read as {other.dtype}."
        raise Misread(problem, "Read it as it is, and call .astype() on the batch.")

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        wanted = tensorflow_type(self.dtype)
        values = f"tf.io.decode_raw({stored}, {wanted})"
        if wanted in ("tf.uint32", "tf.uint64"):  # decode_raw lacks these.
            values = f"tf.bitcast(tf.io.decode_raw({stored}, {wanted.replace('uint', 'int')}), {wanted})"
        stays_bytes = wanted == "tf.uint8" and self.spec.dtype.itemsize > 1
        if self.shape is None or self.shape == (None,) or self.shape_keys or stays_bytes:
            return values
        return f"tf.reshape({values}, {[-1 if size is None else size for size in self.shape]})"


class Sequence(Spec):
    """A feature list of a SequenceExample, whose every step is read by `spec`. A batch holds a `RaggedArray`.

    ds = sf.open("videos/", features={"frames": sf.Sequence(sf.Image((64, 64)))})
    """

    spec: Spec

    def __init__(self, spec: Spec) -> None:
        if not isinstance(spec, Spec) or isinstance(spec, Sequence) or len(codec_of(spec).keys("")) > 1:
            raise UsageError(f"A Sequence's steps need a spec that reads one feature, not {spec!r}.")
        self._set(spec=spec)


class SequenceCodec(Codec[Sequence], of=Sequence):
    """Reads a feature list, with another codec for its steps."""

    inner: AnyCodec
    form = "steps"
    stored_shape = None
    layout = "ragged"

    def __init__(self, spec: Sequence) -> None:
        self.spec = spec
        self.inner = codec_of(spec.spec)
        self.kind = self.inner.kind
        self.dtype = self.inner.dtype
        self.shape = None if self.inner.shape is None else (None, *self.inner.shape)

    def requests(self, name: str, known: Schema) -> list[Request]:
        return [request._replace(is_list=True) for request in self.inner.requests(name, known)]

    def build(self, lists: Lists, *others: Lists) -> Column:
        assert lists.step_offsets is not None
        try:
            return lists_of(self.inner, lists, lists.step_offsets, self.noun)
        except Misfit as error:
            error.better = Sequence(error.better)
            raise

    def retyped(self, key: str, dtype: DType) -> Spec:
        return Sequence(VarLen(dtype))

    def reading(self, stored: Spec) -> Spec:
        return Sequence(self.inner.reading(stored.spec)) if isinstance(stored, Sequence) else self.spec


def lists_of(inner: AnyCodec, lists: Lists, offsets: Array, noun: str, *others: Lists) -> RaggedArray:
    """Build each row of `lists` as one item or step, and group those into records by `offsets`."""
    with faults_by_row(offsets, noun):
        values = inner.build(lists, *others)
    assert not isinstance(values, SparseArray)
    return RaggedArray(values, offsets)


def expect_length(codec: AnyCodec, lists: Lists, length: int = 1, may_be_absent: bool = False) -> None:
    """Raise `Misfit` for a row that has another number of values, and suggest the `VarLen` that would read it."""
    if lists.absent_rows is None and lists.row_offsets is None and lists.longest_row == length:
        return
    lengths = np.diff(lists.offsets())
    wrong = lengths != length
    if lists.absent_rows is not None:
        wrong[lists.absent_rows] = not may_be_absent
    if (row := first_true(wrong)) is not None:
        absent = lists.absent_rows is not None and row in lists.absent_rows
        found = "it is absent or null" if absent else counted(int(lengths[row]), "value")
        item: DType | Spec = codec.dtype
        if codec.is_item:
            item = codec.spec
        elif codec.shape_keys:
            item = bytes
        raise Misfit(row, f"{found}, but {codec.spec!r} needs {counted(length, 'value')}.", VarLen(item))
