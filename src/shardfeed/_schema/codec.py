"""A codec is all that the library knows of one kind of spec. Each is defined beside its spec, in `specs/`.

A spec only says what a feature is. Its codec moves the values through these stages:

    writing   column --store--> lists under keys --the core--> an Example
    reading   requests --the core--> Lists --build--> column --decode--> the column of a batch

Only pictures, sound and JSON need `decode`.
"""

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
# An "open" layout is dense in a batch whose rows have one shape, and ragged in any other.
Layout: TypeAlias = Literal["dense", "ragged", "sparse", "open"]

_CODECS: dict[type[Spec], type[AnyCodec]] = {}


class Request(NamedTuple):
    """Asks the native parser for the values under one key."""

    key: bytes
    kind: int  # BYTES, FLOAT or INT64.
    is_list: bool = False  # The key is a feature list of a SequenceExample.
    utf8: bool = False  # The strings must be valid UTF-8.
    buckets: int = 0  # If not 0, the values are hashed into this many buckets.
    as_tensorflow: bool = False  # Which hash picks the buckets.
    absent_is_empty: bool = False  # Absent rows count as empty, which saves listing them.
    only_strings: bool = False  # With `buckets`, integers are refused and not hashed.


class Misfit(RowError):
    """A row does not fit its spec, but the spec `better` would read it."""

    def __init__(self, row: int, problem: str, better: Spec) -> None:
        super().__init__(row, problem)
        self.better = better


class Misread(ShardfeedError):
    """The wanted spec would misread the stored values. The caller puts the feature's name before `problem`."""


class Codec(Generic[S]):
    """The base of all codecs, with the facts that most of them share.

    Declaring `class NameCodec(Codec[Name], of=Name)` registers a codec for the spec `Name`. It then overrides
    the facts that differ, in its class or its `__init__`.
    """

    # How it is stored.
    kind = BYTES  # The kind of the list that holds the values.
    form: Form | None = None
    shape_keys: tuple[str, ...] = ()  # The features that hold a record's shape.
    stored_shape: tuple[int, ...] | None = ()  # The shape of that list, or None if its length varies.
    default: Default = None
    is_item = False  # A value is one string and needs no other key, so a `VarLen` can hold a list of them.
    inner: AnyCodec | None = None  # For a list of items or steps: the codec of one.
    noun = "step"  # What errors call one of those.
    # How it is parsed.
    bulk_bytes = 0  # If not 0, a row is just this many stored bytes, which can be read straight into a batch.
    inflates = False  # Parsing makes it larger, by a factor that nothing stored tells.
    # How it is decoded and shaped.
    media: Literal["picture", "mask", "sound"] | None = (
        None  # What it holds, if parsing leaves it an encoded file.
    )
    is_json = False  # Parsing leaves it as text.
    dtype: DType = bytes
    shape: Shape | None = ()  # The shape of one row, or None if even the rank is unknown.
    layout: Layout = "dense"

    def __init_subclass__(cls, of: type[Spec] | None = None, exported: bool = True) -> None:
        if of is not None:
            _CODECS[of] = cls
            SPEC_TYPES[of.__name__] = of
            if exported:
                of.__module__ = "shardfeed"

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
        """The bytes of a row, if it is a fixed count of plain numbers. Otherwise infinity."""
        is_numbers = not isinstance(self.dtype, type) and self.dtype.kind in "biuf"
        if self.layout != "dense" or self.item.media or not is_numbers:
            return math.inf
        return int(np.dtype(self.dtype).itemsize * math.prod(known_sizes(self.shape or ())))

    @property
    def plain(self) -> bool:
        """Whether it is an array that only its type and shape describe."""
        return self.form in ("values", "raw")

    def keys(self, name: str) -> tuple[str, ...]:
        """Return the keys in a record that the feature `name` is read from."""
        return tuple(key_name(request.key) for request in self.requests(name, {}))

    def store(self, name: str, column: Column) -> Iterator[Stored]:
        """Yield what is stored under each of the feature's keys. Pictures and sound must be encoded already."""
        assert isinstance(column, np.ndarray | BytesArray | RaggedArray)
        yield name, self.kind, column
        for key in self.shape_keys:
            yield key, INT64, row_shapes(column)

    def requests(self, name: str, known: Schema) -> list[Request]:
        """Return a request for each of the feature's keys. `known` holds the dataset's other features."""
        raw = [key for key in self.shape_keys if key in known and codec_of(known[key]).kind == BYTES]
        shapes = (Request(key_bytes(key), BYTES if key in raw else INT64) for key in self.shape_keys)
        values = Request(key_bytes(name), self.kind, utf8=self.dtype is str)
        return [values._replace(absent_is_empty=self.stored_shape is None), *shapes]

    def build(self, lists: Lists, *others: Lists) -> Column:
        """Make the column from the answers to `requests`, in their order. Bad data raises `RowError`."""
        raise NotImplementedError

    def retyped(self, key: str, dtype: DType) -> Spec | None:
        """Return the spec to suggest where `key` turns out to hold `dtype`, or None to suggest a `VarLen`."""
        return None

    def read_as(self, wanted: Spec) -> Spec:
        """Return the spec that reads this one's values where the user asks for `wanted`, or raise `Misread`."""
        return wanted

    def reading(self, stored: Spec) -> Spec:
        """Return this spec, with whatever it leaves open taken from `stored`, the spec that the feature has."""
        return self.spec

    def resized(self, size: tuple[int, int] | None) -> Spec:
        """Return the spec that gives its pictures, if any, this height and width. None leaves each its own size."""
        return changed(self.spec, lambda one: codec_of(one).at_size(size))

    def at_size(self, size: tuple[int, int] | None) -> Spec:
        """Do as `resized` does, for this spec alone and not for those inside it."""
        return self.spec

    def with_role(self, plain: Spec) -> Spec:
        """Add this spec's role, if it has one, to a spec for the same values in another shape or type."""
        return plain

    def pending(self, name: str, column: Column) -> Pending | None:
        """Wrap a parsed column so that decoding waits until it is known which pixels are wanted, if it can wait."""
        return None

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        """Decode a row from each of these flat strings, if this `is_encoded`. Bad data raises `RowError`."""
        raise NotImplementedError

    def preview(self, data: bytes) -> Array | None:
        """Return (height, width, 1, 3 or 4 channels) to show for one string of `media`, if it can be drawn."""
        return None

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        """Return code that makes the values from `stored`, which TensorFlow parsed. `seen` is a sample's shape."""
        as_stored = self.kind == BYTES or self.dtype == KIND_DTYPES[self.kind]
        return stored if as_stored else f"tf.cast({stored}, {tensorflow_type(self.dtype)})"


def codec_of(spec: Spec) -> AnyCodec:
    return next(_CODECS[kind] for kind in type(spec).__mro__ if kind in _CODECS)(spec)
