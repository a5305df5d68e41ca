"""Transforms that scale or expand values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, Column, RaggedArray
from .._base.errors import SchemaError, UsageError, no_such_feature, whole_number
from .._media.painting import Levels
from .._media.pending import Draft, Pending
from .._schema.codec import codec_of
from .._schema.roles import padding_marks
from .base import (
    OPTIONAL,
    BatchTransform,
    EachValue,
    Rng,
    as_matrix,
    as_values,
    expect_kind,
    feature_names,
    number_range,
    option_per_feature,
)
from .fitting import Fitted
from .requests import DENSE, UNKNOWN, Inputs

if TYPE_CHECKING:
    import numpy.typing as npt

    from .._inspection.fitting import Dataset

# Quantiles come from a sample of 50,000 values or more, which says little of more buckets than this.
MOST_BUCKETS = 10_000


@dataclass(frozen=True)
class Standardize(Fitted):
    """Compute `(value - mean) / std`, as float32. Each is a number, or a list as long as the last axis.

    With `clip`, results are kept between `-clip` and `clip`.

        T.Standardize("age", mean=38.6, std=13.6)
    """

    mean: npt.ArrayLike
    std: npt.ArrayLike = 1.0
    _: KW_ONLY
    clip: float | None = field(default=None, metadata=OPTIONAL)

    _takes_pictures = by_row = True
    _found_by_fit = ("mean", "std")

    def _check_options(self) -> None:
        if self.clip is not None and not (isinstance(self.clip, Real) and 0 < float(self.clip) < 1e30):
            raise UsageError(f"clip must be a number above 0, not {self.clip!r:.80}.")
        if self.per_feature and isinstance(self.std, Real):
            self._set(std=[self.std] * len(self.features))
        self._set(clip=None if self.clip is None else float(self.clip))
        super()._check_options()

    def _check_fitted(self) -> None:
        mean, std = moments(self.mean, self.std)
        self._set(mean=mean, std=std)

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        features: str | Iterable[str],
        *,
        by_column: bool | None = None,
        quantiles: tuple[float, float] | None = None,
        clip: float | None = None,
    ) -> Self:
        """Find each feature's mean and deviation, in one pass for all. Missing values, NaN and padding are left out.

        `by_column` takes each place on the last axis by itself. That is the default for rows of one axis of a fixed
        length, unless they are padded. With two `quantiles`, such as (0.01, 0.99), those become -1 and 1.
        Values that never vary are only centred.

            T.Standardize.fit(train, ["age", "income"])
        """
        from .._inspection.fitting import number_facts

        cls("x", 0, clip=clip)  # A wrong option is refused before the data is read.
        levels = () if quantiles is None else number_range("quantiles", quantiles, 0, 1)
        schema, facts = number_facts(dataset, feature_names(features), levels)
        padded = padding_marks(schema)
        found = {}
        for name in facts:
            codec = codec_of(schema[name])
            is_vector = codec.layout == "dense" and len(codec.shape or ()) == 1 and not codec.is_encoded
            has_columns = facts[name].get("quantiles_by_column" if levels else "mean_by_column") is not None
            by_default = is_vector and has_columns and name not in padded
            found[name] = _scale_of(name, facts[name], by_default if by_column is None else by_column, levels)
        return cls._from_fit(features, schema, _longest_rows(facts), found, clip=clip)

    @overload
    def inverse(self, values: Mapping[str, object]) -> dict[str, Any]: ...
    @overload
    def inverse(self, values: RaggedArray) -> RaggedArray: ...
    @overload
    def inverse(self, values: npt.ArrayLike) -> Array: ...
    def inverse(self, values: Any) -> Any:
        """Return standardised values, such as a model's predictions, in their own units again, as float64.

        It takes a dict with any of its features, or an array of its one feature. With several features, an array has
        a place for each on its last axis, as `Stack` gives them. What `clip` has cut off stays lost.

            prices = scale.inverse(model(x))
        """
        if isinstance(values, Mapping):
            if not (present := [name for name in self.features if name in values]):
                raise no_such_feature(self.features[0], values, "the batch")
            return {**values, **{name: self.for_feature(name).inverse(values[name]) for name in present}}
        if self.per_feature and len(self.features) == 1:
            return self.for_feature(self.features[0]).inverse(values)
        if self.per_feature:
            means, stds = zip(
                *(np.broadcast_arrays(part.mean, part.std) for part in self._parts.values()), strict=True
            )
            return _restored(values, np.hstack(means), np.hstack(stds))
        return _restored(values, *self._moments)

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        if self._stacked_moments is None or (matrix := as_matrix(batch, self.features)) is None:
            return super().draft(batch, rng)
        return {
            **batch,
            **dict(zip(self.features, self._scaled(matrix, *self._stacked_moments), strict=True)),
        }

    @cached_property
    def _stacked_moments(self) -> tuple[Array, Array] | None:
        """Return the means and deviations as (features, 1), if there are several features with one mean each."""
        parts = list(map(self.for_feature, self.features))
        if len(parts) == 1 or any(np.ndim(part.mean) or np.ndim(part.std) for part in parts):
            return None
        return np.array([[part.mean] for part in parts]), np.array([[part.std] for part in parts])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        mean, std = np.broadcast_arrays(self.mean, self.std)
        return mean, std

    def _column(self, column: Any) -> Any:
        if type(column) is np.ndarray and 0 < column.ndim < 3 and column.dtype.kind in "iuf":
            return self._values(column)  # A table's column, for which the rest would only take time.
        mean, std = self._moments
        is_dense_bytes = isinstance(column, np.ndarray) and column.dtype == np.uint8 and column.size
        if is_dense_bytes and column.ndim > 3 and column.shape[-1] <= 4:
            column = Pending.decoded(column)
        # The core does the same sums for pictures, in one pass.
        if isinstance(column, Pending) and column.levels is None and column.nesting.has_channels:
            fits = column.source.dtype == np.uint8 and mean.shape in ((), (column.source.channels,))
            if fits and not self.clip and not column.nesting.channels_first:
                return column.leveled(Levels(mean, std, np.dtype(np.float32)))
        return self._nested(as_values(column))

    def _nested(self, column: Array | BytesArray | RaggedArray) -> Array | RaggedArray:
        if not isinstance(column, RaggedArray):
            return self._values(column)
        width = self._moments[0].shape
        if not width or column.shapes is None:
            return RaggedArray(self._nested(column.values), column.offsets, column.shapes)
        if (column.shapes[:, -1] != width[0]).any():
            raise SchemaError(f"it has {width[0]:,} means, but some rows have another last axis.")
        values = self._values(np.reshape(column.values, (-1, *width)))
        return RaggedArray(values.ravel(), column.offsets, column.shapes)

    def _values(self, values: Any) -> Array:
        expect_kind(values, "iubf", "numbers", "")
        mean, std = self._moments
        if mean.ndim and values.size and values.shape[1:][-1:] != mean.shape:
            raise SchemaError(
                f"it has {len(mean):,} means, for a last axis, but a row's shape is {values.shape[1:]}."
            )
        if not values.size:
            return np.zeros(values.shape, np.float32)
        shape = values.shape
        if mean.ndim and values.ndim > 2:  # NumPy is slow over a short last axis, such as colours.
            values = values.reshape(*shape[:-2], -1)
            mean, std = np.tile(mean, shape[-2]), np.tile(std, shape[-2])
        return self._scaled(values, mean, std).reshape(shape)

    def _scaled(self, values: Array, mean: Array, std: Array) -> Array:
        # Wide values are centred before they are narrowed, or timestamps would lose their last digits.
        exact = np.promote_types(values.dtype, np.float32)
        centred = np.subtract(values, mean, dtype=exact)
        np.divide(centred, std, out=centred, dtype=exact)
        if self.clip:
            centred.clip(-self.clip, self.clip, out=centred)
        result: Array = centred.astype(np.float32, copy=False)
        return result


def _longest_rows(facts: Mapping[str, Mapping[str, Any]]) -> dict[str, int]:
    return {name: one["max_length"] or 0 for name, one in facts.items()}


def _scale_of(
    name: str, facts: Mapping[str, Any], by_column: bool, levels: Sequence[float]
) -> tuple[Array, Array]:
    """Return the mean and the deviation that fit a feature."""
    mean, std, ends = (
        facts.get(f"{key}_by_column" if by_column else key) for key in ("mean", "std", "quantiles")
    )
    if levels:
        low, high = (np.array(None if ends is None else ends[str(level)], float) for level in levels)
        mean, std = low / 2 + high / 2, high / 2 - low / 2
    mean, std = np.array([mean, std], float)  # None becomes NaN.
    if not np.isfinite([mean, std]).all():
        needs = "finite numbers in columns of a fixed count" if by_column else "finite numbers"
        raise SchemaError(f"Standardize needs {needs}, which {name!r} does not hold.")
    # Rounding can leave a constant column with a deviation just above zero.
    flat = std <= 1e-14 * np.abs(mean)
    return mean, np.where(flat, 1.0, std)


def _restored(given: Any, mean: Array, std: Array) -> Any:
    """Return `given * std + mean` as float64, for an array, a tensor or a ragged column."""
    if hasattr(given, "detach"):  # A model's output may be on a device, and may have a gradient.
        given = given.detach().cpu().double().numpy()
    values = as_values(given) if isinstance(given, list | tuple | RaggedArray) else np.asarray(given)
    if isinstance(values, RaggedArray):
        if values.shapes is None or not mean.ndim:
            return RaggedArray(_restored(values.values, mean, std), values.offsets, values.shapes)
        if (values.shapes[:, -1] != len(mean)).any():
            raise SchemaError(f"Standardize has {len(mean):,} means, but some rows have another last axis.")
        flat = _restored(np.reshape(values.values, (-1, len(mean))), mean, std).ravel()
        return RaggedArray(flat, values.offsets, values.shapes)
    if isinstance(values, BytesArray) or values.dtype.kind in "OSUT":
        raise SchemaError("Standardize.inverse takes numbers, and not strings or objects.")
    if mean.ndim and values.shape[-1:] != mean.shape:
        raise SchemaError(
            f"Standardize has {len(mean):,} means, for a last axis, but the shape is {values.shape}."
        )
    return values.astype(np.float64) * std + mean


@dataclass(frozen=True)
class Log1p(EachValue):
    """Compute `log(1 + value)` as float32, which shortens a long tail.

        T.Log1p(["clicks", "income"])

    NaN stays NaN, and -1 or less is an error.
    """

    by_row = True

    def _values(self, values: Any) -> Array:
        expect_kind(values, "iubf", "numbers", "")
        if 0 in values.shape:
            return np.zeros(values.shape, np.float32)
        if (least := np.fmin.reduce(values, axis=None)) <= -1:
            raise SchemaError(
                f"expected values above -1, but found {least}.", "For such values, use Standardize."
            )
        # One precision for all types, so that a request's floats give what the stored float32 gave.
        result: Array = np.log1p(values, dtype=np.float64).astype(np.float32)
        return result


@dataclass(frozen=True)
class Bucketize(Fitted):
    """Replace each number by the count of `edges` that are at or below it, as int64.

        T.Bucketize("age", [18, 30, 65])  # 17 gives 0, and 18 gives 1.

    NaN is an error.
    """

    edges: Sequence[float] | Sequence[Sequence[float]] | Array

    by_row = True
    _found_by_fit = ("edges",)

    def _check_fitted(self) -> None:
        edges = _finite("edges", self.edges)
        if not edges.ndim or (edges[1:] <= edges[:-1]).any():
            raise UsageError(f"edges must be a list of rising numbers, not {self.edges!r:.80}.")
        self._set(edges=tuple(edges.tolist()))

    @classmethod
    def fit(cls, dataset: Dataset, features: str | Iterable[str], count: int) -> Self:
        """Take quantiles as edges, for `count` buckets of about one size. Values that repeat may leave fewer.

        A list of features is read in one pass, and each gets edges of its own.

            T.Bucketize.fit(train, ["age", "income"], 10)
        """
        from .._inspection.fitting import number_facts

        if whole_number("count", count, 2) > MOST_BUCKETS:
            raise UsageError(f"count must be at most {MOST_BUCKETS:,}, not {count:,}.")
        levels = [step / count for step in range(1, count)]
        schema, facts = number_facts(dataset, feature_names(features), levels)
        found = {name: [_edges_of(name, one)] for name, one in facts.items()}
        return cls._from_fit(features, schema, _longest_rows(facts), found)

    @property
    def size(self) -> int | tuple[int, ...]:
        """The number of buckets. With `per_feature`, it is a tuple of those."""
        if self.per_feature:
            return tuple(len(part.edges) + 1 for part in self._parts.values())
        return len(self.edges) + 1

    @cached_property
    def _edges(self) -> Array:
        return np.array(self.edges)

    def _values(self, values: Any) -> Array:
        expect_kind(values, "iubf", "numbers", "")
        if 0 in values.shape:
            return np.zeros(values.shape, np.int64)
        edges = self._edges
        if values.dtype.kind == "f":
            if np.isnan(values).any():
                raise SchemaError("NaN belongs in no bucket.", "Put a Fill before it.")
            # As float32, 0.7 is a little less than 0.7, and is yet meant to be at that edge.
            with np.errstate(over="ignore"):
                edges = edges.astype(values.dtype)
        return np.asarray(edges.searchsorted(values, "right"), np.int64)


def _edges_of(name: str, facts: Mapping[str, Any]) -> Array:
    if facts["min"] is None:
        raise SchemaError(f"Bucketize needs finite numbers, which {name!r} does not hold.")
    edges = np.array(list(facts["quantiles"].values()), float)
    if np.isnan(edges).any():
        raise SchemaError(
            f"{name!r} has too few finite numbers to take quantiles of.", "Filter out its NaN first."
        )
    # An edge at the least value would part nothing. Just above, it gives a common least value, such as 0, a bucket.
    with np.errstate(over="ignore"):
        above_least = float(np.nextafter(np.float32(facts["min"]), np.float32(np.inf)))
    larger = edges[edges > facts["min"]]
    if len(larger) < len(edges) and (not len(larger) or above_least < larger[0]):
        larger = np.append(above_least, larger)
    return np.unique(larger)


@dataclass(frozen=True)
class OneHot(BatchTransform):
    """Replace each integer from 0 to `size - 1` by `size` float32 values, on a new last axis.

        T.OneHot("label", 10)

    `size` is one number, or a list with one for each feature.
    """

    size: int | Sequence[int]

    by_row = True

    def _check_options(self) -> None:
        self._set(
            size=option_per_feature(
                "size", self.size, self.features, lambda one: whole_number("size", one, 1)
            )
        )

    def inputs(self, later: Inputs) -> Inputs:
        is_dense = {name: later.get(name, UNKNOWN).needs == "dense" for name in self.features}
        return later | {name: DENSE if dense else UNKNOWN for name, dense in is_dense.items()}

    @cached_property
    def _parts(self) -> dict[str, Self]:
        assert isinstance(self.size, tuple)
        return {name: type(self)(name, size) for name, size in zip(self.features, self.size, strict=True)}

    def for_feature(self, name: str) -> Self:
        return self._parts[name] if isinstance(self.size, tuple) else self

    def _column(self, column: Any) -> Any:
        if isinstance(column, RaggedArray) and column.shapes is not None:
            shapes = np.column_stack([column.shapes, np.full(len(column), self.size)])
            return RaggedArray(self._values(column.values).ravel(), column.offsets * self.size, shapes)
        return super()._column(column)

    def _values(self, values: Any) -> Array:
        assert isinstance(self.size, int)  # `for_feature` has picked one.
        expect_kind(values, "iub", "integers", " Lookup and Hash turn strings into integers.")
        ids = np.ascontiguousarray(values, np.int64).ravel()
        try:
            return _core.one_hot(ids, self.size).reshape(*values.shape, self.size)
        except _core.Fault:
            found = values.ravel()[(ids < 0) | (ids >= self.size)][0]
            raise SchemaError(f"expected values from 0 to {self.size - 1:,}, but found {found}.") from None


def moments(given_mean: object, given_std: object) -> list[float | tuple[float, ...]]:
    """Return a mean and a deviation, checked."""
    mean, std = _finite("mean", given_mean), _finite("std", given_std)
    if (std <= 0).any():
        raise UsageError(f"std must be above 0, not {std.min()}.", "Give 1 for a column that never varies.")
    if mean.ndim and std.ndim and len(mean) != len(std):
        raise UsageError(f"mean has {len(mean):,} values, but std has {len(std):,}.")
    return [tuple(moment.tolist()) if moment.ndim else float(moment) for moment in (mean, std)]


def _finite(name: str, value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or not array.size or not np.isfinite(array).all():
        raise UsageError(f"{name} must be a finite number, or a list of them, not {value!r:.80}.")
    return array.astype(np.float64)
