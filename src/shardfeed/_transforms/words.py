"""Transforms that turn words into ids."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, first_true
from .._arrays.words import word_parts
from .._base.errors import SchemaError, UsageError, whole_number
from .._schema.codec import codec_of
from .._schema.specs import Hashed
from .._schema.specs.hashed import buckets_of
from .base import OPTIONAL, EachValue, expect_kind, feature_names
from .fitting import Fitted
from .requests import Input

if TYPE_CHECKING:
    from .._inspection.fitting import Dataset

Words = Sequence[str] | Sequence[bytes] | Sequence[int] | Array

_ONCE_EACH = np.zeros(0, np.int64)  # `WordTable.add` takes no counts to mean one of each word.


def _of_words(known: Input) -> Input:
    return known._replace(needs="words") if known.shape is None and known.needs is None else known


@dataclass(frozen=True, repr=False)
class Lookup(Fitted):
    """Replace each string or integer by its place in `words`, as int64.

    An unknown one is an error, or with `on_unknown="extra"` gets the id `len(words)`. With `padding`, the last id is
    no word's, and a `Pad` after it fills with that.

        T.Lookup("city", ["Oslo", "Lima"], on_unknown="extra")
    """

    words: Words | Sequence[Words]
    _: KW_ONLY
    on_unknown: str = "raise"
    padding: bool | Sequence[bool] = field(default=False, metadata=OPTIONAL)

    by_row = True
    _found_by_fit = ("words", "padding")

    def _check_options(self) -> None:
        if self.per_feature and isinstance(self.padding, bool):
            self._set(padding=[self.padding] * len(self.features))
        super()._check_options()

    def _check_fitted(self) -> None:
        if self.on_unknown not in ("raise", "extra"):
            raise UsageError(f"on_unknown must be 'raise' or 'extra', not {self.on_unknown!r}.")
        if isinstance(self.words, str | bytes | set | frozenset | Mapping):
            raise UsageError(
                f"words must be a list in the order of their ids, not a {type(self.words).__name__}."
            )
        words = tuple(word.item() if isinstance(word, np.generic) else word for word in self.words)
        integers = all(isinstance(word, int) and -(2**63) <= word < 2**63 for word in words)
        if not words or not (integers or all(isinstance(word, str | bytes) for word in words)):
            raise UsageError(f"words must be one or more strings, or int64 values, not {words!r:.80}.")
        self._set(words=words, padding=bool(self.padding))
        if len(self._word_table) < len(words):
            ids, _ = self._word_table.find(*self._word_parts(), -1)
            repeat = first_true(ids != np.arange(len(words))) or 0
            first, second = words[ids[repeat]], words[repeat]
            raise UsageError(f"words has both {first!r} and {second!r}, which cannot be told apart.")

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        features: str | Iterable[str],
        *,
        top: int | None = None,
        on_unknown: str = "raise",
    ) -> Self:
        """Take all of a feature's words, or the `top` commonest, with the commonest first. Counts are exact.

        A list of features is read in one pass, and each gets words of its own. One that holds lists, or may
        be missing, gets an id for padding.

            T.Lookup.fit(train, ["city", "tags"], top=10_000, on_unknown="extra")
        """
        from .._inspection.fitting import commonest_words

        cls("x", [0], on_unknown=on_unknown)  # A wrong option is refused before the data is read.
        top = None if top is None else whole_number("top", top, 1)
        schema, found = commonest_words(dataset, feature_names(features), top)
        fitted = {name: (one.words, codec_of(schema[name]).shape != ()) for name, one in found.items()}
        longest = {name: one.longest_row for name, one in found.items()}
        return cls._from_fit(features, schema, longest, fitted, on_unknown=on_unknown)

    @property
    def size(self) -> int | tuple[int, ...]:
        """The number of ids, which is the size of an embedding table. With `per_feature`, it is a tuple of those."""
        if self.per_feature:
            return tuple(self._id_count_of(name) for name in self.features)
        return self._id_count_of(self.features[0])

    def _id_count_of(self, name: str) -> int:
        part = self.for_feature(name)
        return len(part.words) + int(self.on_unknown == "extra") + int(bool(part.padding))

    def padding_of(self, name: str) -> int | None:
        """Return the id that a later `Pad` fills this feature with, if there is one."""
        return self._id_count_of(name) - 1 if self.for_feature(name).padding else None

    def __repr__(self) -> str:
        parts = self._parts.values() if self.per_feature else [self]
        count = sum(len(part.words) for part in parts)
        return f"Lookup({self.features}, {count:,} words, on_unknown={self.on_unknown!r})"

    def _word_parts(self) -> tuple[Array, Array]:
        if isinstance(self.words[0], int):
            return word_parts(np.array(self.words, np.int64))
        return word_parts(BytesArray.from_list(cast("Sequence[str]", self.words)))

    @cached_property
    def _word_table(self) -> _core.WordTable:
        table = _core.WordTable()
        table.add(*self._word_parts(), _ONCE_EACH)
        return table

    def input_of(self, name: str, result: Input) -> Input:
        return _of_words(super().input_of(name, result))

    def _values(self, values: Any) -> Array:
        if isinstance(self.words[0], int):
            expect_kind(values, "iub", "integers, as its words are", "")
        elif not isinstance(values, BytesArray):
            expect_kind(values, "S", "strings, as its words are", "")
        ids, unknown = self._word_table.find(*word_parts(values), len(self.words))
        if isinstance(values, np.ndarray) and values.dtype == np.uint64:
            ids[values.ravel() >= 2**63] = len(self.words)  # These have the bits of negative words.
            unknown = int(ids.argmax()) if (ids == len(self.words)).any() else -1
        if unknown >= 0 and self.on_unknown == "raise":
            word = values.reshape((len(ids),))[unknown : unknown + 1].tolist()[0]
            raise SchemaError(
                f"{word!r:.80} is not among its {len(self.words):,} words. "
                "Pass on_unknown='extra' to give such words one more id."
            )
        return ids if len(values.shape) == 1 else ids.reshape(values.shape)


@dataclass(frozen=True)
class Hash(EachValue):
    """Replace each string or integer by the bucket that `sf.Hashed` gives it with the same options.

    For example:

        T.Hash(["city", "tags"], 1000)
    """

    buckets: int
    _: KW_ONLY
    method: str | None = field(default=None, metadata=OPTIONAL)

    by_row = True

    def _check_options(self) -> None:
        self._set(buckets=self.as_spec.buckets, method=self.as_spec.method)

    @cached_property
    def as_spec(self) -> Hashed:
        """The spec that gives the same buckets while parsing."""
        return Hashed(self.buckets, method=self.method)

    def input_of(self, name: str, result: Input) -> Input:
        return _of_words(super().input_of(name, result))

    def _values(self, values: Any) -> Array:
        expect_kind(values, "Siu", "strings or integers", " To hash other values, make them text first.")
        return buckets_of(values, self.as_spec)
