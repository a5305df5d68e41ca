"""Specs for the forms of TensorFlow Datasets that no public spec reads. Only opening a TFDS folder makes them."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Iterator
from typing import Literal

import numpy as np

from ..._arrays import Array, BytesArray, Column, RaggedArray, first_true, offsets_of, shaped_rows
from ..._base.errors import RowError, UsageError
from ..._base.units import GiB, KiB, MiB
from ..codec import AnyCodec, Codec, Request, S, Stored, codec_of
from ..dtypes import INT64, DType, NumberType, as_dtype, key_bytes, list_kind
from ..lists import Lists, by_shape
from ..spec import Schema, Shape, Spec, checked_shape, known_sizes
from .media import FileCodec, Mask, MaskCodec
from .plain import Fixed, Raw, VarLen, expect_length, layout_of, lists_of

_MOST_INFLATED_BYTES = 2 * GiB
_TRUSTED_BYTES = 64 * MiB  # A larger tensor is measured before it is held.


class _ReadOnly(Codec[S]):
    """The base of codecs for forms that we read but never write."""

    def store(self, name: str, column: Column) -> Iterator[Stored]:
        problem = f"{name!r} is in a form of TFDS's that is only read."
        raise UsageError(problem, "Give it another spec to write it.")


class TfdsTensor(Spec):
    """A TFDS tensor, whose `encoding` is a list ("none"), raw "bytes", or raw bytes under "zlib".

    With several unknown dimensions it has two keys, `NAME/value` and `NAME/shape`.
    """

    dtype: DType
    shape: Shape
    encoding: Literal["none", "bytes", "zlib"]

    def __init__(self, dtype: object, shape: Shape, encoding: str) -> None:
        unknown = 1 if encoding == "none" else None
        self._set(dtype=as_dtype(dtype), shape=checked_shape(shape, unknown), encoding=encoding)


class TfdsTensorCodec(_ReadOnly[TfdsTensor], of=TfdsTensor, exported=False):
    """Reads a TFDS tensor in any of its encodings."""

    shape: Shape

    def __init__(self, spec: TfdsTensor) -> None:
        self.spec = spec
        self.dtype = spec.dtype
        self.shape = spec.shape
        self.layout = layout_of(spec.shape)
        self.inflates = spec.encoding == "zlib"
        if spec.encoding == "none":
            self.kind = list_kind(spec.dtype)
            self.stored_shape = None
        else:
            self.is_item = spec.shape.count(None) < 2
            self._raw = codec_of(Raw(spec.dtype, spec.shape if self.is_item else None))

    def requests(self, name: str, known: Schema) -> list[Request]:
        key = key_bytes(name)
        if self.spec.shape.count(None) < 2:
            return [Request(key, self.kind)]
        return [Request(key + b"/value", self.kind), Request(key + b"/shape", INT64)]

    def build(self, lists: Lists, *others: Lists) -> Column:
        if self.spec.encoding == "none":
            return by_shape(lists.typed(self.dtype), lists.offsets(), self.shape, ())
        expect_length(self._raw, lists)
        if self.inflates:
            lists = _inflated(lists, self._raw.bulk_bytes or _MOST_INFLATED_BYTES)
        if self.is_item:
            return self._raw.build(lists)
        return by_shape(*lists.raw(np.dtype(self.dtype)), self.shape, others)

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        if self.is_item:
            return self._raw.tensorflow_code(f"tf.io.decode_compressed({stored}, 'ZLIB')", seen)
        return super().tensorflow_code(stored, seen)


def _inflated(lists: Lists, most_bytes: int) -> Lists:
    strings = []
    for row, string in enumerate(BytesArray(lists.values, lists.strings())):
        try:
            stream = zlib.decompressobj()
            data = stream.decompress(string, min(most_bytes, _TRUSTED_BYTES) + 1)
            if _TRUSTED_BYTES < len(data) <= most_bytes and _ends_within(string, most_bytes):
                data += stream.decompress(stream.unconsumed_tail)
        except zlib.error:
            raise RowError(row, "it is not intact zlib data.") from None
        if len(data) > most_bytes or not stream.eof:
            raise RowError(row, f"its zlib data is cut short, or holds over {most_bytes:,} bytes.")
        strings.append(data)
    joined = BytesArray.from_list(strings)
    return lists._replace(values=joined.data, string_offsets=joined.offsets)


def _ends_within(string: bytes, most_bytes: int) -> bool:
    """Whether zlib data inflates to at most `most_bytes`. Nothing is kept, so that a refusal takes no memory."""
    from isal import isal_zlib

    stream = isal_zlib.decompressobj()
    size = 0
    with contextlib.suppress(isal_zlib.error):  # The caller meets that damage too.
        for start in range(0, len(string), KiB):
            size += len(stream.decompress(string[start : start + KiB]))
            if size > most_bytes or stream.eof:
                break
    return size <= most_bytes


class TfdsFile(Spec):
    """A TFDS picture of any depth and channels, or a sound as its integers. A float32 pixel is four 8-bit channels."""

    dtype: NumberType
    shape: Shape
    holds: Literal["picture", "sound"]

    def __init__(self, dtype: object, shape: Shape, holds: str) -> None:
        self._set(dtype=as_dtype(dtype), shape=checked_shape(shape), holds=holds)


class TfdsFileCodec(FileCodec[TfdsFile], of=TfdsFile, exported=False):
    """Decodes TFDS pictures and sounds to the type and shape that features.json gives."""

    shape: Shape

    def __init__(self, spec: TfdsFile) -> None:
        self.spec = spec
        self.dtype = spec.dtype
        self.shape = spec.shape
        self.media = spec.holds
        self.layout = layout_of(spec.shape)
        if self.layout == "ragged" and spec.holds == "picture":
            self.layout = "open"

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        arrays = list(self._pictures(strings) if self.media == "picture" else self._sounds(strings))
        for row, array in enumerate(arrays):
            if any(size not in (None, found) for size, found in zip(self.shape, array.shape, strict=True)):
                raise RowError(row, f"its shape is {array.shape}, but features.json says {self.shape}.")
        flat = np.concatenate([np.empty(0), *map(np.ravel, arrays)], dtype=self.dtype, casting="unsafe")
        if self.layout == "dense":
            return flat.reshape(len(arrays), *known_sizes(self.shape))
        return shaped_rows(flat, np.array([a.shape for a in arrays], np.int64).reshape(-1, len(self.shape)))

    def _sounds(self, strings: BytesArray) -> Iterator[Array]:
        from ..._media.sound import decode_sounds

        channels = self.shape[1] if len(self.shape) > 1 else 1
        sounds = decode_sounds(strings, channels=channels, whole=True)
        return iter(sounds) if len(self.shape) > 1 else map(np.ravel, sounds)

    def _pictures(self, strings: BytesArray) -> Iterator[Array]:
        from ..._media import BadImage, decode_image

        for row, data in enumerate(strings):
            try:
                pixels = decode_image(data, mode="stored")
            except BadImage as error:
                raise RowError(row, f"{error}.") from None
            if self.dtype == "float32" and pixels.shape[2] * pixels.itemsize == 4:
                yield np.ascontiguousarray(pixels).view("<f4")
                continue
            if self.dtype == "float32" and pixels.any():  # The black that pads a window is all right.
                raise RowError(row, "the picture is not the four 8-bit channels of a float32.")
            if pixels.dtype == "uint8" and self.dtype == "uint16":
                pixels = pixels * np.uint16(257)  # This makes 255 into 65,535.
            elif pixels.dtype == "uint16" and self.dtype == "uint8":
                pixels = pixels >> 8
            yield pixels.repeat(self.shape[2] or 1, axis=2) if pixels.shape[2] == 1 else pixels

    def preview(self, data: bytes) -> Array | None:
        with contextlib.suppress(RowError):
            if self.media == "picture":
                pixels = next(self._pictures(BytesArray.from_list([data])))
                return pixels[..., :1] if pixels.shape[2] == 2 else pixels
        return None

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        if self.media == "sound":
            return stored
        if self.dtype == "float32":
            return f"tf.bitcast(tf.io.decode_png({stored}, 4), tf.float32)[..., None]"
        return f"tf.io.decode_image({stored}, {self.shape[2] or 0}, tf.{self.dtype}, expand_animations=False)"


class TfdsMask(Mask):
    """A mask that keeps its axis of one channel, as in TFDS."""


class TfdsMaskCodec(MaskCodec, of=TfdsMask, exported=False):
    """Decodes a mask, and adds its axis of one channel."""

    def __init__(self, spec: TfdsMask) -> None:
        super().__init__(spec)
        self.shape = (*(spec.size or (None, None)), 1)

    def pending(self, name: str, column: Column) -> None:
        return None

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        ids = super().decode(strings)
        if isinstance(ids, np.ndarray):
            return ids[..., None]
        assert ids.shapes is not None
        return RaggedArray(
            ids.values, ids.offsets, np.column_stack([ids.shapes, np.ones(len(ids), np.int64)])
        )


class TfdsLists(Spec):
    """Lists of `spec`, nested `depth` deep.

    Each of its keys is flat, with a key for the lengths at each inner level.
    """

    spec: Spec
    depth: int

    def __init__(self, spec: Spec, depth: int) -> None:
        self._set(spec=spec, depth=depth)


def lists_spec(item: Spec, depth: int) -> Spec:
    """Return the spec for lists of `item` nested `depth` deep. It is a `VarLen` where one can read them."""
    if depth == 1 and isinstance(item, Fixed):
        return VarLen(item.dtype, shape=item.shape)
    if depth == 1 and codec_of(item).is_item:
        return VarLen(item)
    if depth and codec_of(item).stored_shape is None:
        raise UsageError("The lengths of a list's items are not stored.")
    return TfdsLists(item, depth) if depth else item


class TfdsListsCodec(_ReadOnly[TfdsLists], of=TfdsLists, exported=False):
    """Reads the flat values and the lengths of nested lists, and checks that they agree."""

    inner: AnyCodec
    stored_shape = None
    layout = "ragged"
    noun = "item"

    def __init__(self, spec: TfdsLists) -> None:
        self.spec = spec
        self._leaf = codec_of(spec.spec)
        self.inner = codec_of(lists_spec(spec.spec, spec.depth - 1))
        self.kind = self._leaf.kind
        self.dtype = self._leaf.dtype
        self.shape = (None, *(self.inner.shape or ()))

    def requests(self, name: str, known: Schema) -> list[Request]:
        leaves = self._leaf.requests(name, known)
        levels = range(self.spec.depth - 1)
        flat = [leaf._replace(key=leaf.key + b"/ragged_flat_values") for leaf in leaves] if levels else leaves
        keys = [b"%b/ragged_row_lengths_%d" % (leaf.key, level) for leaf in leaves for level in levels]
        return flat + [Request(key, INT64) for key in keys]

    def build(self, lists: Lists, *others: Lists) -> Column:
        leaf = self._leaf
        # These are the leaf's values, its shapes if it has them, and then the lengths.
        parts = [
            lists,
            *others,
        ]
        # A width is how many entries one leaf has in a key.
        widths = [math.prod(leaf.stored_shape or ())]
        if len(leaf.keys("")) > 1:
            widths.append(len(leaf.shape or ()))
        offsets = lists.offsets() // max(widths[0], 1)
        items = []
        for part, width in zip(parts, widths, strict=False):
            _expect_same(part.offsets(), offsets * width)
            items.append(part.in_rows(int(offsets[-1]), width))
        column = lists_of(leaf, items[0], offsets, self.noun, *items[1:])
        for level in reversed(parts[len(widths) :][: self.spec.depth - 1]):
            # A length that is out of range must not wrap round, or cancel another.
            lengths = np.minimum(level.values.view(np.uint64), len(column.values) + 1)
            inner = offsets_of(lengths.astype(np.int64))
            _expect_same(inner[level.offsets()], column.offsets)
            column = RaggedArray(RaggedArray(column.values, inner), level.offsets())
        return column


def _expect_same(found: Array, expected: Array) -> None:
    if (row := first_true(found[1:] != expected[1:])) is not None:
        raise RowError(row, "its values do not fill the lengths stored for them.")
