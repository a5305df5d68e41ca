"""A codec is all that the library knows of one kind of spec. It stands beside that spec, in `specs/`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, row_shapes
from .._base.errors import RowError, ShardfeedError
from .dtypes import BYTES, INT64, KIND_DTYPES, DType, key_bytes, key_name, tensorflow_type
from .lists import Lists
from .spec import SPEC_TYPES, Default, Schema, Shape, Spec, changed, known_sizes

if TYPE_CHECKING:
    from .._media.pending import Pending

S = TypeVar("S", bound=Spec)
AnyCodec: TypeAlias = "Codec[Any]"
Stored: TypeAlias = tuple[str, int, Array | BytesArray | RaggedArray]  # A key, its list's kind, its values.
# How an array lies in its key: as the list's "values", as one string of "raw" bytes or of a "tensor", as a list of
# "items" that are each read alone, or as the "steps" of a feature list.
Form: TypeAlias = Literal["values", "raw", "tensor", "items", "steps"]
Layout: TypeAlias = Literal["dense", "ragged", "sparse", "open"]  # Open is dense if a batch's rows are alike.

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
    only_strings: bool = False  # With `buckets`, integers are of the wrong kind all the same.


class Misfit(RowError):
    """A row that the spec `better` would read."""

    def __init__(self, row: int, problem: str, better: Spec) -> None:
        super().__init__(row, problem)
        self.better = better


class Misread(ShardfeedError):
    """A spec would take stored values for others. Its `problem` lacks the feature's name at the start."""


class Codec(Generic[S]):
    """`class NameCodec(Codec[Name], of=Name)` registers one. Its `__init__` sets what differs from these."""

    # Stored.
    kind = BYTES  # Of the list that holds the values.
    form: Form | None = None
    shape_keys: tuple[str, ...] = ()  # The features that hold a record's shape.
    stored_shape: tuple[int, ...] | None = ()  # Of that list, or None if its length varies.
    default: Default = None
    is_item = False  # A value is one string and needs no other key, so a `VarLen` can hold a list of them.
    inner: AnyCodec | None = None  # For a list of items or steps: the codec of one.
    noun = "step"  # What that one is called.
    # Parsed.
    bulk_bytes = 0  # If a row is just so many stored bytes, which can be read straight into a batch.
    inflates = False  # Parsing makes it larger, by a factor that nothing stored tells.
    # Decoded and shaped.
    media: Literal["picture", "mask", "sound"] | None = None  # If parsing leaves it encoded.
    is_json = False  # Parsing leaves it as text.
    dtype: DType = bytes
    shape: Shape | None = ()  # Of one row, or None if even the rank is unknown.
    layout: Layout = "dense"

    def __init_subclass__(cls, of: type[Spec] | None = None, exported: bool = True) -> None:
        if of is not None:
            _CODECS[of], SPEC_TYPES[of.__name__] = cls, of
            of.__module__ = "shardfeed" if exported else of.__module__

    def __init__(self, spec: S) -> None:
        self.spec = spec

    @property
    def item(self) -> AnyCodec:
        """The innermost codec, which is this one unless it is a list of others."""
        return self if self.inner is None else self.inner.item

    @property
    def is_encoded(self) -> bool:
        """Whether parsing gives strings, which `decode` turns into its values."""
        return self.media is not None or self.is_json

    @property
    def number_bytes(self) -> float:
        """Of a row, if it is a fixed count of plain numbers. Otherwise there is no bound."""
        is_numbers = not isinstance(self.dtype, type) and self.dtype.kind in "biuf"
        if self.layout != "dense" or self.item.media or not is_numbers:
            return math.inf
        return int(np.dtype(self.dtype).itemsize * math.prod(known_sizes(self.shape or ())))

    @property
    def plain(self) -> bool:
        """Whether it is an array that only its type and shape describe."""
        return self.form in ("values", "raw")

    def keys(self, name: str) -> tuple[str, ...]:
        """The keys in a record that the feature `name` is read from."""
        return tuple(key_name(request.key) for request in self.requests(name, {}))

    def store(self, name: str, column: Column) -> Iterator[Stored]:
        """One for each key. Pictures and sound come encoded."""
        assert isinstance(column, np.ndarray | BytesArray | RaggedArray)
        yield name, self.kind, column
        for key in self.shape_keys:
            yield key, INT64, row_shapes(column)

    def requests(self, name: str, known: Schema) -> list[Request]:
        """One for each key. `known` holds the dataset's other features."""
        raw = [key for key in self.shape_keys if key in known and codec_of(known[key]).kind == BYTES]
        shapes = (Request(key_bytes(key), BYTES if key in raw else INT64) for key in self.shape_keys)
        values = Request(key_bytes(name), self.kind, utf8=self.dtype is str)
        return [values._replace(absent_is_empty=self.stored_shape is None), *shapes]

    def build(self, lists: Lists, *others: Lists) -> Column:
        """From the answers to the first request and to the rest. Raises `RowError`."""
        raise NotImplementedError

    def retyped(self, key: str, dtype: DType) -> Spec | None:
        """The spec to suggest where `key` turns out to hold `dtype`, if there is a better than `VarLen`."""
        return None

    def read_as(self, wanted: Spec) -> Spec:
        """What reads this spec's values where the user asks for `wanted`. Raises `Misread`."""
        return wanted

    def reading(self, stored: Spec) -> Spec:
        """This spec, with what it leaves open settled by the one that the feature has."""
        return self.spec

    def resized(self, size: tuple[int, int] | None) -> Spec:
        """The spec that gives its pictures, if it has any, this height and width. None leaves each as it is."""
        return changed(self.spec, lambda one: codec_of(one).at_size(size))

    def at_size(self, size: tuple[int, int] | None) -> Spec:
        """As `resized`, for this spec alone and not those inside it."""
        return self.spec

    def with_role(self, plain: Spec) -> Spec:
        """A spec for the same values in another shape or type, given this one's role if it has one."""
        return plain

    def pending(self, name: str, column: Column) -> Pending | None:
        """A parsed column of these items, if decoding can wait until it is known which pixels are wanted."""
        return None

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        """If it `is_encoded`: a row for each of these flat strings. Raises `RowError`."""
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
