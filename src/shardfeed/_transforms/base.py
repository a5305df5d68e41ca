"""What every transform does with a batch, and with ragged columns."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

import numpy as np

from .._arrays import Array, Batch, BytesArray, Column, RaggedArray
from .._arrays.plain import as_column
from .._base.errors import SchemaError, UsageError, no_such_feature
from .._media.pending import Draft, Pending, drafted, finished, in_the_batch
from .._media.stack import are_channels_first
from .._schema.binding import bound
from .._schema.roles import padding_marks
from .._schema.specs import Spec

T = TypeVar("T")
Rng: TypeAlias = "np.random.Generator | None"

# For a field that is stored only where it is not the default, so that releases without it can read the rest.
OPTIONAL = {"optional": True}


class Describable(Protocol):
    """What fitting needs of a Dataset."""

    @property
    def schema(self) -> dict[str, Spec]: ...
    def select(self, *names: str) -> Describable: ...
    def describe(
        self, *, top: int | None = ..., quantiles: Iterable[float] = ...
    ) -> Mapping[str, Mapping[str, Any]]: ...


def with_its_padding_mark(dataset: Describable, feature: str) -> Describable:
    """Only this feature, and what `describe` needs to leave out its padding."""
    mark = padding_marks(dataset.schema).get(feature) if isinstance(feature, str) else None
    return dataset.select(feature) if mark is None else dataset.select(feature, mark)


class BuiltInTransform:
    """It works on drafts, in which pictures may be `Pending`. A run of these then makes one pass over them."""

    # Whether each row's result depends on that row and its draws alone. A loader then runs it once for many batches.
    by_row: ClassVar[bool] = False

    @property
    def built_in(self) -> bool:
        """Not a subclass that does something else when it is called."""
        return type(self).__call__ is BuiltInTransform.__call__

    @property
    def takes_pending(self) -> tuple[str, ...]:
        return ()

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        raise NotImplementedError

    def __call__(self, batch: Mapping[str, Any], rng: Rng = None) -> Batch:
        if not isinstance(batch, Mapping):
            raise UsageError(f"A transform takes a dict of features, not a {type(batch).__name__}.")
        with in_the_batch():
            return finished(self.in_callers_schema().draft(batch, rng))

    def in_callers_schema(self) -> BuiltInTransform:
        """For a call from a user's function that a loader runs."""
        return self

    @contextlib.contextmanager
    def _reading(self, batch: Mapping[str, T], name: str) -> Iterator[T]:
        """A feature, which errors then name."""
        if name not in batch:
            raise no_such_feature(name, batch, "the batch")
        try:
            yield batch[name]
        except SchemaError as error:
            raise SchemaError(f"{type(self).__name__} of {name!r}: {error.problem}", error.advice) from None


@dataclass(frozen=True)
class BatchTransform(BuiltInTransform):
    features: Any

    _takes_pictures: ClassVar[bool] = False  # So that they can stay `Pending`.

    def __post_init__(self) -> None:
        self._set(features=feature_names(self.features))
        self._check_options()

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _check_options(self) -> None:
        """Check the fields, and make them hashable values that JSON can hold."""

    @property
    def takes_pending(self) -> tuple[str, ...]:
        return self.features if self._takes_pictures else ()

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result = dict(batch)
        for name in self.features:
            with self._reading(batch, name) as column:
                result[name] = self._column(column if self._takes_pictures else as_values(column))
        return result

    def _column(self, column: Any) -> Any:
        if isinstance(column, RaggedArray):
            return RaggedArray(self._column(column.values), column.offsets, column.shapes)
        return self._values(column)

    def _values(self, values: Any) -> Any:
        raise NotImplementedError


def expect_kind(values: Any, kinds: str, expected: str, advice: str) -> None:
    """`kinds` are NumPy's, with S for strings. Empty lists have no type, so they are of every kind."""
    text = isinstance(values, BytesArray)
    if ("S" if text else values.dtype.kind) not in kinds and math.prod(values.shape):
        raise SchemaError(f"expected {expected}, but found {'strings' if text else values.dtype}.{advice}")


def feature_names(given: object, least: int = 1) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    strings = tuple(name for name in names if isinstance(name, str))
    if len(names) < least or len(set(strings)) < len(names):
        raise UsageError(f"Expected a feature's name, or a list of different names, not {given!r:.80}.")
    return strings


def number_range(name: str, given: object, least: float, greatest: float = math.inf) -> tuple[float, float]:
    pair = np.asarray(given)
    is_pair = pair.shape == (2,) and pair.dtype.kind in "iuf"
    if not (is_pair and least <= pair[0] <= pair[1] <= min(greatest, 1e30)):
        limits = f"{least:g} to {greatest:g}"
        raise UsageError(f"{name} must be a range within {limits}, the lower end first, not {given!r:.80}.")
    return float(pair[0]), float(pair[1])


def as_values(column: object) -> Array | BytesArray | RaggedArray:
    return column.finished() if isinstance(column, Pending) else as_column(column)


def as_pictures(column: object, channels_first: bool | None = None) -> Pending:
    """By default an array's shape tells where its channels are. They are last if it reads both ways."""
    if isinstance(column, Pending):
        return column
    column = as_column(column)
    first = are_channels_first(column) if channels_first is None else channels_first
    return Pending.decoded(column, channels_first=bool(first))


def apply(
    transforms: Iterable[Callable[[Any, Any], Batch]],
    batch: Mapping[str, Any],
    rng: Rng = None,
    *,
    schema: Mapping[str, Spec] | None = None,
) -> Batch:
    """Run transforms one after another, as a loader does. A dataset's `schema` tells which are masks and boxes."""
    with in_the_batch():
        for transform in bound(list(transforms), None if schema is None else dict(schema)):
            batch = drafted(transform, batch, rng)
        return dict(finished(batch))
