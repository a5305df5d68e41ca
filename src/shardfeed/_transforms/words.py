"""Transforms that turn words into ids."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray
from .._base.errors import SchemaError, UsageError, warn
from .._schema.specs import Hashed
from .base import OPTIONAL, BatchTransform, Describable, expect_kind, with_its_padding_mark


@dataclass(frozen=True, repr=False)
class Lookup(BatchTransform):
    """Each string or integer as its place in `words`, as int64.

    An unknown one is an error, or with `on_unknown="extra"` gets the id `len(words)`.
    """

    words: Any
    _: KW_ONLY
    on_unknown: str = "raise"

    by_row = True

    def _check_options(self) -> None:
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
        self._set(words=words)
        _, keys, ids = self._table
        if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
            first, second = (words[at] for at in ids[repeats[0] : repeats[0] + 2])
            raise UsageError(f"words has both {first!r} and {second!r}, which cannot be told apart.")

    @classmethod
    def fit(
        cls, dataset: Describable, feature: str, *, top: int | None = None, on_unknown: str = "raise"
    ) -> Self:
        """From one pass over a dataset: all its words, or the `top` commonest, with the commonest first."""
        facts = with_its_padding_mark(dataset, feature).describe(top=top)[feature]
        if not facts.get("top"):
            raise SchemaError(f"Lookup needs strings or integers, which {feature!r} does not hold.")
        if not facts["exact"]:
            problem = f"{feature!r} has too many different words, or too long ones, to count them exactly"
            if top is None:
                raise SchemaError(f"{problem}. Pass top= to keep the commonest, or use Hash.")
            warn(f"{problem}, so Lookup may miss some of the commonest.")
        return cls(feature, [_original(word) for word, _ in facts["top"]], on_unknown=on_unknown)

    @property
    def size(self) -> int:
        """The number of ids, which is the size of an embedding table or of a one-hot row."""
        return len(self.words) + (self.on_unknown == "extra")

    def __repr__(self) -> str:
        return f"Lookup({self.features}, {len(self.words):,} words, on_unknown={self.on_unknown!r})"

    @cached_property
    def _table(self) -> tuple[BytesArray | None, Array, Array]:
        """The words if they are strings, each one's key in rising order, and the id for each key."""
        strings = None if isinstance(self.words[0], int) else BytesArray.from_list(self.words)
        keys = np.array(self.words, np.int64) if strings is None else _hashes(strings)
        ids = keys.argsort(kind="stable")
        return strings, keys[ids], ids

    def _values(self, values: Any) -> Array:
        if not math.prod(values.shape):
            return np.zeros(values.shape, np.int64)
        strings, known_keys, known_ids = self._table
        if strings is None:
            expect_kind(values, "iub", "integers, as its words are", "")
        else:
            expect_kind(values, "S", "strings, as its words are", "")
        flat = values.reshape((-1,))
        keys = flat.astype(np.int64) if strings is None else _hashes(flat)
        places = known_keys.searchsorted(keys).clip(max=len(known_keys) - 1)
        ids, known = known_ids[places], known_keys[places] == keys
        if strings is None:
            known &= (keys < 0) == (flat < 0)  # A large uint64 has the bits of a negative word.
        else:
            known[known] = _same_strings(flat[known], strings[ids[known]])
        if self.on_unknown == "raise" and not known.all():
            raise SchemaError(
                f"{flat[~known][:1].tolist()[0]!r:.80} is not among its {len(self.words):,} words. "
                "Pass on_unknown='extra' to give such words one more id."
            )
        return np.where(known, ids, len(self.words)).reshape(values.shape)


@dataclass(frozen=True)
class Hash(BatchTransform):
    """Each string or integer as the bucket that `sf.Hashed` gives it with the same options."""

    buckets: int
    _: KW_ONLY
    method: str | None = field(default=None, metadata=OPTIONAL)

    by_row = True

    def _check_options(self) -> None:
        spec = Hashed(self.buckets, method=self.method)
        self._set(buckets=spec.buckets, method=spec.method)

    def _values(self, values: Any) -> Array:
        expect_kind(values, "Siu", "strings or integers", " To hash other values, make them text first.")
        options = self.buckets, self.method == "tensorflow"
        if isinstance(values, BytesArray):
            return _core.bucket_strings(*_parts(values), *options).reshape(values.shape)
        flat = np.ascontiguousarray(values.ravel(), np.int64)
        return _core.bucket_integers(flat, values.dtype.kind == "u", *options).reshape(values.shape)


def _original(word: Any) -> Any:
    """`describe` gives bytes that are not UTF-8 as text with surrogates."""
    if isinstance(word, str) and word.encode(errors="ignore").decode() != word:
        return word.encode(errors="surrogateescape")
    return word


def _parts(strings: BytesArray) -> tuple[Array, Array]:
    return np.ascontiguousarray(strings.data), np.ascontiguousarray(strings.offsets, np.int64)


def _hashes(strings: BytesArray) -> Array:
    return _core.hash_strings(*_parts(strings))


def _same_strings(left: BytesArray, right: BytesArray) -> Array:
    """For each pair. Equal hashes make it all but certain, so the usual answer takes one comparison."""
    if np.array_equal(left.offsets, right.offsets) and np.array_equal(left.data, right.data):
        return np.ones(len(left), bool)
    return np.array([np.array_equal(left[i : i + 1].data, right[i : i + 1].data) for i in range(len(left))])
