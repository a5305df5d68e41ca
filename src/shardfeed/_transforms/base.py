"""What every transform does with a batch, and with ragged columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._arrays import Batch, BytesArray, RaggedArray
from .._arrays.plain import as_column
from .._base.errors import SchemaError, UsageError, no_such_feature


class Describable(Protocol):
    """What fitting needs of a Dataset."""

    def select(self, name: str, /) -> Describable: ...
    def describe(self, *, top: int | None = ...) -> Mapping[str, Mapping[str, Any]]: ...


@dataclass(frozen=True)
class BatchTransform:
    features: Any

    def __post_init__(self) -> None:
        given = self.features
        names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
        if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise UsageError(f"Expected a feature's name, or a list of different names, not {given!r:.80}.")
        self._set(features=names)
        self._check_options()

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _check_options(self) -> None:
        """Check the fields, and make them hashable values that JSON can hold."""

    def __call__(self, batch: Mapping[str, Any], rng: np.random.Generator | None = None) -> Batch:
        if not isinstance(batch, Mapping):
            raise UsageError(f"A transform takes a dict of features, not a {type(batch).__name__}.")
        result, shared = dict(batch), dict[str, Any]()
        for name in self.features:
            if name not in batch:
                raise no_such_feature(name, batch, "the batch")
            try:
                result[name] = self._column(as_column(batch[name]), rng, shared)
            except SchemaError as error:
                raise SchemaError(
                    f"{type(self).__name__} of {name!r}: {error.problem}", error.advice
                ) from None
        return result

    def _column(self, column: Any, rng: np.random.Generator | None, shared: dict[str, Any]) -> Any:
        """`shared` carries random choices from one feature of a batch to the next."""
        if isinstance(column, RaggedArray):
            return RaggedArray(self._column(column.values, rng, shared), column.offsets, column.shapes)
        return self._values(column)

    def _values(self, values: Any) -> Any:
        raise NotImplementedError


def expect_kind(values: Any, kinds: str, expected: str, advice: str) -> None:
    """`kinds` are NumPy's, with S for strings. Empty lists have no type, so they are of every kind."""
    text = isinstance(values, BytesArray)
    if ("S" if text else values.dtype.kind) not in kinds and math.prod(values.shape):
        raise SchemaError(f"expected {expected}, but found {'strings' if text else values.dtype}.{advice}")


def apply(
    transforms: Iterable[Callable[[Any, Any], Batch]],
    batch: Mapping[str, Any],
    rng: np.random.Generator | None = None,
) -> Batch:
    """Run transforms one after another, as a loader does."""
    for transform in transforms:
        batch = transform(batch, rng)
    return dict(batch)
