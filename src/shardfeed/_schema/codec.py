"""A codec is all that the library knows of one kind of spec. It stands beside that spec, in `specs/`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, row_shapes
from .._base.errors import RowError
from .dtypes import BYTES, INT64, KIND_DTYPES, DType, key_bytes, tensorflow_type
from .lists import Lists
from .spec import SPEC_TYPES, Default, Shape, Spec

S = TypeVar("S", bound=Spec)
AnyCodec: TypeAlias = "Codec[Any]"

_CODECS: dict[type[Spec], type[AnyCodec]] = {}


class Request(NamedTuple):
    """What the native parser is asked for."""

    key: bytes
    kind: int
    is_list: bool = False
    utf8: bool = False
    buckets: int = 0
    as_tensorflow: bool = False  # Which hash picks the buckets.
    absent_is_empty: bool = False  # Saves listing the absent rows.


class Misfit(RowError):
    """A row that the spec `better` would read."""

    def __init__(self, row: int, problem: str, better: Spec) -> None:
        super().__init__(row, problem)
        self.better = better


class Codec(Generic[S]):
    """`class NameCodec(Codec[Name], of=Name)` registers one. Its `__init__` sets what differs from these."""

    # Stored.
    kind = BYTES  # Of the list that holds the values.
    shape_keys: tuple[str, ...] = ()  # The features that hold a record's shape.
    stored_shape: tuple[int, ...] | None = ()  # Of that list, or None if its length varies.
    default: Default = None
    is_item = False  # A value is one string and needs no other key, so a `VarLen` can hold a list of them.
    inner: AnyCodec | None = None  # For a list of items or steps: the codec of one.
    noun = "step"  # What that one is called.
    # Parsed.
    brief = False  # The column holds no offsets, so the parser need not make any.
    bulk_bytes = 0  # If a row is just so many stored bytes, which can be read straight into a batch.
    # Decoded and shaped.
    media: Literal["picture", "mask", "sound"] | None = None  # If parsing leaves it encoded.
    dtype: DType = bytes
    shape: Shape | None = ()  # Of one row, or None if even the rank is unknown.
    layout: Literal["dense", "ragged", "sparse", "open"] = (
        "dense"  # Open is dense if a batch's rows are alike.
    )

    def __init_subclass__(cls, of: type[Spec], exported: bool = True) -> None:
        if exported:
            of.__module__ = "shardfeed"
        _CODECS[of], SPEC_TYPES[of.__name__] = cls, of

    def __init__(self, spec: S) -> None:
        self.spec = spec

    @property
    def item(self) -> AnyCodec:
        """The innermost codec, which is this one unless it is a list of others."""
        return self if self.inner is None else self.inner.item

    def keys(self, name: str) -> tuple[str, ...]:
        """The keys in a record that the feature `name` is read from."""
        return (name, *self.shape_keys)

    def store(self, name: str, column: Column) -> Iterator[tuple[str, int, Array | BytesArray | RaggedArray]]:
        """For each key: its kind of list, and its values. Pictures and sound come encoded."""
        assert isinstance(column, np.ndarray | BytesArray | RaggedArray)
        yield name, self.kind, column
        for key in self.shape_keys:
            yield key, INT64, row_shapes(column)

    def requests(self, name: str, known: Mapping[str, Spec]) -> list[Request]:
        """One for each key. `known` holds the dataset's other features."""
        raw = [key for key in self.shape_keys if key in known and codec_of(known[key]).kind == BYTES]
        shapes = (Request(key_bytes(key), BYTES if key in raw else INT64) for key in self.shape_keys)
        any_length = self.stored_shape is None
        return [
            Request(key_bytes(name), self.kind, utf8=self.dtype is str, absent_is_empty=any_length),
            *shapes,
        ]

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        """From the answers to the first request and to the rest. Raises `RowError`."""
        raise NotImplementedError

    def retyped(self, key: str, dtype: DType) -> Spec | None:
        """The spec to suggest where `key` turns out to hold `dtype`, if there is a better than `VarLen`."""
        return None

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        """For `media`: a row for each of these flat strings. Raises `RowError`."""
        raise NotImplementedError

    def preview(self, data: bytes) -> Array | None:
        """For `media`: (height, width, 1, 3 or 4 channels) to show for one string, if it can be drawn."""
        return None

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        """An expression that makes its values from what TensorFlow parsed. `seen` is their shape in a sample."""
        as_stored = self.kind == BYTES or self.dtype == KIND_DTYPES[self.kind]
        return stored if as_stored else f"tf.cast({stored}, {tensorflow_type(self.dtype)})"


def codec_of(spec: Spec) -> AnyCodec:
    return next(_CODECS[kind] for kind in type(spec).__mro__ if kind in _CODECS)(spec)
