"""Specs that read plain numbers as another spec does, and add what those numbers mean."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace

from ..._arrays import Column
from ..._base.errors import SchemaError
from ..codec import AnyCodec, Codec, Request, S, Stored, codec_of
from ..dtypes import DType
from ..lists import Lists
from ..spec import Schema, Shape, Spec
from .media import Mask

_AS_THE_NUMBERS = (
    "kind", "form", "shape_keys", "stored_shape", "default", "inner", "noun", "inflates", "dtype", "shape", "layout",
)  # fmt: skip


class MarkedCodec(Codec[S]):
    """The base of codecs that only add a role. They leave all the work to the codec of their numbers."""

    def __init__(self, spec: S, numbers: Spec) -> None:
        self.spec = spec
        self.numbers: AnyCodec = codec_of(numbers)
        for fact in _AS_THE_NUMBERS:
            setattr(self, fact, getattr(self.numbers, fact))

    def store(self, name: str, column: Column) -> Iterator[Stored]:
        return self.numbers.store(name, column)

    def requests(self, name: str, known: Schema) -> list[Request]:
        return self.numbers.requests(name, known)

    def build(self, lists: Lists, *others: Lists) -> Column:
        return self.numbers.build(lists, *others)

    def retyped(self, key: str, dtype: DType) -> Spec | None:
        return self.numbers.retyped(key, dtype)

    def read_as(self, wanted: Spec) -> Spec:
        return self.numbers.read_as(wanted)

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        return self.numbers.tensorflow_code(stored, seen)


class PaddingMark(Spec):
    """A list that is false or 0 where the feature `of` is padded.

    `NAME/mask` and `NAME/segment` say so by their names. Only one that is renamed apart from `NAME` needs this.
    """

    stored: Spec
    _: KW_ONLY
    of: str

    def __init__(self, stored: Spec, *, of: str) -> None:
        self._set(stored=stored, of=of)

    # The values are those of the plain list, so datasets that differ in the mark can be joined.
    def _comparable(self) -> Spec:
        return self.stored


class PaddingMarkCodec(MarkedCodec[PaddingMark], of=PaddingMark, exported=False):
    """Reads a padding mark as the plain list that it is stored as."""

    def __init__(self, spec: PaddingMark) -> None:
        super().__init__(spec, spec.stored)

    def with_role(self, plain: Spec) -> Spec:
        return replace(self.spec, stored=plain)


class MaskArray(Mask):
    """A mask whose ids are plain numbers and no file, as after `map`. It follows its picture through transforms."""

    stored: Spec | None = None

    def __init__(
        self, stored: Spec, size: None = None, *, of: str | None = None, upright: bool | None = None
    ) -> None:
        self._set(stored=stored, size=None, of=of, upright=None)


class MaskArrayCodec(MarkedCodec[MaskArray], of=MaskArray, exported=False):
    """Reads a mask of plain numbers, which cannot be resized while it is read."""

    def __init__(self, spec: MaskArray) -> None:
        assert spec.stored is not None
        super().__init__(spec, spec.stored)

    def with_role(self, plain: Spec) -> Spec:
        return replace(self.spec, stored=plain)

    def at_size(self, size: tuple[int, int] | None) -> Spec:
        if size is not None:
            raise SchemaError(
                f"A mask that is stored as numbers cannot be read at the size {size} of its picture.",
                "Open the picture without a size, and resize both with T.Resize.",
            )
        return self.spec
