"""The base classes of the transforms, the helpers that read their columns and options, and `apply`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from .._arrays import Array, Batch, BytesArray, Column, RaggedArray
from .._arrays.plain import as_column, plain_column
from .._base.errors import SchemaError, UsageError, no_such_feature
from .._media.pending import Draft, Pending, drafted, finished, in_the_batch, is_built_in
from .._media.stack import are_channels_first
from .._schema.binding import Transform, bound, schema_of_caller
from .._schema.specs import Schema, Spec
from .requests import UNKNOWN, Input, Inputs, as_batch, typed_columns, with_schema

T = TypeVar("T")
Rng: TypeAlias = "np.random.Generator | None"

# For a field that is stored only where it is not the default, so that releases without it can read the rest.
OPTIONAL = {"optional": True}


class TableLike(Protocol):
    """A DataFrame of pandas or Polars, or an Arrow table."""

    @property
    def columns(self) -> object: ...


class BuiltInTransform:
    """The base of everything in `shardfeed.transforms`.

    A subclass defines `draft`. A draft is a batch whose pictures may still be `Pending`: not yet decoded, with their
    crops and changes of colour only noted. Several transforms in a row then cost one pass over the pixels.
    """

    # Whether each row's result depends on that row and its draws alone. A loader then runs it once for many batches.
    by_row: ClassVar[bool] = False

    @property
    def built_in(self) -> bool:
        """Return False for a subclass with a `__call__` of its own, which must be run like a user's function."""
        return type(self).__call__ is BuiltInTransform.__call__

    @property
    def takes_pending(self) -> tuple[str, ...]:
        """Return the features that `draft` can take as `Pending` pictures."""
        return ()

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        """Return the transformed batch, and leave `batch` as it is. Pictures in either may be `Pending`."""
        raise NotImplementedError

    def inputs(self, later: Inputs) -> Inputs:
        """Return what is known of this transform's input, given what the `later` transforms know of its output."""
        return {}

    def __call__(self, batch: Mapping[str, Any], rng: Rng = None) -> Batch:
        """Return a transformed copy of a dict of columns. Without `rng`, nothing random happens.

        For example:

            batch = T.RandomFlip("image")(batch, np.random.default_rng(0))
        """
        if not isinstance(batch, Mapping):
            raise UsageError(f"A transform takes a dict of features, not a {type(batch).__name__}.")
        batch = typed_columns(batch, self.inputs({}))
        with in_the_batch():
            return finished(self.in_callers_schema().draft(batch, rng))

    def in_callers_schema(self) -> BuiltInTransform:
        """Return this transform bound to the schema of the loader, if a user's function in a loader is calling it."""
        return self

    @contextlib.contextmanager
    def _reading(self, batch: Mapping[str, T], name: str) -> Iterator[T]:
        """Yield a feature's column, and put its name into any `SchemaError` that the block raises."""
        if name not in batch:
            raise no_such_feature(name, batch, "the batch")
        try:
            yield batch[name]
        except SchemaError as error:
            raise self._naming(name, error) from None

    def _naming(self, name: str, error: SchemaError) -> SchemaError:
        return SchemaError(f"{type(self).__name__} of {name!r}: {error.problem}", error.advice)


@dataclass(frozen=True)
class BatchTransform(BuiltInTransform):
    """A transform that replaces each of some named features.

    A subclass overrides the narrowest method that will do: `_values` for a dense array, `_column` for a column that
    may be ragged, or `draft` for the whole batch.
    """

    features: str | Sequence[str]  # After `__post_init__` it is a tuple, also for one name.

    _takes_pictures: ClassVar[bool] = False  # Whether its features can stay `Pending`.

    def __post_init__(self) -> None:
        self._set(features=feature_names(self.features))
        self._check_options()

    def _set(self, **fields: Any) -> None:
        """Set fields, although the dataclass is frozen."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached properties, so that a pickle is the same before and after first use."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _check_options(self) -> None:
        """Check the fields, and make them hashable values that JSON can hold."""

    @property
    def takes_pending(self) -> tuple[str, ...]:
        return tuple(self.features) if self._takes_pictures else ()

    def inputs(self, later: Inputs) -> Inputs:
        return {name: known for name, known in later.items() if name not in self.features}

    def for_feature(self, name: str) -> Self:
        """Return the transform that has this feature's options, where they differ between features."""
        return self

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        return {**batch, **self._each(batch, self._transformed)}

    def _each(self, batch: Mapping[str, Any], work: Callable[[str, Any], T]) -> dict[str, T]:
        """Return `work(name, column)` for each feature.

        Errors are named as in `_reading`, which is not used because it costs more than a small column does.
        """
        results = {}
        for name in self.features:
            if name not in batch:
                raise no_such_feature(name, batch, "the batch")
            try:
                results[name] = work(name, batch[name])
            except SchemaError as error:
                raise self._naming(name, error) from None
        return results

    def _transformed(self, name: str, given: object) -> Any:
        column = given if self._takes_pictures else as_values(given)
        return self.for_feature(name)._column(column)  # noqa: SLF001 (it is of this class)

    def _column(self, column: Any) -> Any:
        if isinstance(column, RaggedArray):
            return RaggedArray(self._column(column.values), column.offsets, column.shapes)
        return self._values(column)

    def _values(self, values: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class EachValue(BatchTransform):
    """A transform that replaces each value by one other, so rows keep their lengths and gaps stay gaps."""

    def inputs(self, later: Inputs) -> Inputs:
        return later | {name: self.input_of(name, later.get(name, UNKNOWN)) for name in self.features}

    def input_of(self, name: str, result: Input) -> Input:
        """Return what is known of a feature before this transform, given what is known of its `result`."""
        if result is UNKNOWN:
            return result
        return Input(
            shape=result.shape, is_list=result.is_list, is_filled=result.is_filled, needs=result.needs
        )


def option_per_feature(
    option: str, given: Any, features: Sequence[str], checked: Callable[[Any], T]
) -> T | tuple[T, ...]:
    """Return an option, checked, that is one value for all features or a list with one for each."""
    if not isinstance(given, list | tuple) and not np.ndim(given):
        return checked(given)
    if len(given) != len(features):
        raise UsageError(f"{option} has {len(given):,} values, but there are {len(features):,} features.")
    return tuple(map(checked, given))


def as_matrix(batch: Mapping[str, Any], names: Sequence[str]) -> Array | None:
    """Return the features as one matrix of (features, rows), so that NumPy can do them all in one call.

    The result is None unless each has one number for each row, and all have one type.
    """
    columns = [batch.get(name) for name in names]
    first = columns[0]
    if type(first) is not np.ndarray or first.ndim != 1 or first.dtype.kind not in "iuf":
        return None
    shape, dtype = first.shape, first.dtype
    for column in columns:
        if type(column) is not np.ndarray or column.shape != shape or column.dtype is not dtype:
            return None
    return np.array(columns)


def expect_kind(values: Any, kinds: str, expected: str, advice: str) -> None:
    """Raise unless the values are of one of NumPy's `kinds`, with S for strings.

    Empty lists have no type, so they are of every kind.
    """
    is_text = isinstance(values, BytesArray)
    kind = "S" if is_text else values.dtype.kind
    if kind not in kinds and math.prod(values.shape):
        raise SchemaError(f"expected {expected}, but found {'strings' if is_text else values.dtype}.{advice}")


def feature_names(given: object, least: int = 1) -> tuple[str, ...]:
    """Return one name, or a list of at least `least` different names, as a tuple."""
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    strings = tuple(name for name in names if isinstance(name, str))
    if len(names) < least or len(set(strings)) < len(names):
        raise UsageError(f"Expected a feature's name, or a list of different names, not {given!r:.80}.")
    return strings


def number_range(name: str, given: object, least: float, greatest: float = math.inf) -> tuple[float, float]:
    """Return an option that is a pair (low, high) within these limits, checked."""
    pair = np.asarray(given)
    is_pair = pair.shape == (2,) and pair.dtype.kind in "iuf"
    if not (is_pair and least <= pair[0] <= pair[1] <= min(greatest, 1e30)):
        limits = f"{least:g} to {greatest:g}"
        raise UsageError(f"{name} must be a range within {limits}, the lower end first, not {given!r:.80}.")
    return float(pair[0]), float(pair[1])


def as_values(given: object, like: object = None) -> Array | BytesArray | RaggedArray:
    """Return any column, or plain lists, as an array of ours. `Pending` pictures are decoded.

    Python's lists have no type if they hold no value. They then get that of `like`.
    """
    if type(given) is RaggedArray or type(given) is BytesArray:
        return given
    if type(given) is np.ndarray and given.ndim and given.dtype.kind in "iufb":
        return given
    column = given.finished() if isinstance(given, Pending) else plain_column(given)
    if like is None or not isinstance(given, list | tuple):
        return column
    values = column.values if isinstance(column, RaggedArray) else column
    if isinstance(values, RaggedArray) or 0 not in values.shape or values.dtype != np.int64:
        return column
    typed: Any = as_column([like])[:0]
    typed = typed.reshape(values.shape)
    return RaggedArray(typed, column.offsets) if isinstance(column, RaggedArray) else typed


def as_pictures(column: object, channels_first: bool | None = None) -> Pending:
    """Return a column as `Pending` pictures.

    By default an array's shape tells where its channels are. They are last if it reads both ways.
    """
    if isinstance(column, Pending):
        return column
    column = as_column(column)
    first = are_channels_first(column) if channels_first is None else channels_first
    return Pending.decoded(column, channels_first=bool(first))


def _plan(transforms: Sequence[Transform], schema: Schema | None) -> tuple[Sequence[Transform], Inputs]:
    """Return the steps to run, and what they know of the features that the first one gets."""
    steps = bound(transforms, schema)
    inputs: Inputs = {}
    for step in reversed(steps):
        # A user's function may do anything, so what is known after it says nothing of what it gets.
        inputs = step.inputs(inputs) if isinstance(step, BuiltInTransform) and step.built_in else {}
    return steps, inputs


class _SameObjects:
    """A key for these very transforms. Comparing their values would go through whole vocabularies."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = transforms  # They are kept alive, so that no other object can get their ids.
        self._ids = tuple(map(id, transforms))

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameObjects) and self._ids == other._ids


@lru_cache(4)
def _remembered_plan(key: _SameObjects) -> tuple[Sequence[Transform], Inputs]:
    """Return a cached `_plan`.

    A server applies the same steps to each request, and planning would be a sixth of the time for one record.
    """
    return _plan(key.transforms, None)


def apply(
    transforms: Callable[[Any, Any], Batch] | Iterable[Callable[[Any, Any], Batch]],
    batch: Mapping[str, Any] | Sequence[Mapping[str, Any]] | TableLike,
    rng: Rng = None,
    *,
    schema: Mapping[str, Spec] | None = None,
) -> Batch:
    """Run transforms one after another, and return the batch that a loader would give for the same records.

    `batch` is a list of records, one record, a dict of columns, a DataFrame or an Arrow table. None and absent keys
    are missing values. A dataset's `schema` tells the types that no `fit` has seen, and which are masks and boxes.

        T.apply(T.from_json(stored), [{"age": 39, "city": None}])
    """
    schema = None if schema is None else dict(schema)
    given = tuple(transforms) if isinstance(transforms, Iterable) else (transforms,)
    if schema is None and schema_of_caller() is None and all(map(is_built_in, given)):
        steps, inputs = _remembered_plan(_SameObjects(given))
    else:
        steps, inputs = _plan(given, schema)
    draft = as_batch(batch, inputs if schema is None else with_schema(inputs, schema), inputs)
    with in_the_batch():
        for step in steps:
            draft = drafted(step, draft, rng)
        return dict(finished(draft))
