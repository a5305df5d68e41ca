"""Transforms that make one array out of many features.

Where these are the first of a loader's transforms, the parser writes their arrays itself: see `_schema/joins.py`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, Column, RaggedArray, first_true
from .._base.errors import SchemaError, UsageError, whole_number
from .._media.pending import Draft, Pending
from .._schema.joins import BagsJoin, Join, MatrixJoin
from .._schema.specs import Hashed
from .base import BatchTransform, Rng, as_matrix, as_values, expect_kind, option_per_feature
from .requests import DENSE, UNKNOWN, Input, Inputs

_TO_IDS = " Lookup and Hash turn strings into integers."


@dataclass(frozen=True)
class Joining(BatchTransform):
    """The base of `Stack` and `Bags`, which take their features out of the batch and add one array at its end."""

    into: str

    by_row = True
    _input: ClassVar[Input] = UNKNOWN

    def _check_options(self) -> None:
        if not isinstance(self.into, str):
            raise UsageError(f"into must be the name of the new feature, not {self.into!r:.80}.")

    def as_join(self, hashes: Mapping[str, Hashed]) -> Join:
        """Return this transform in the form that the parser runs.

        `hashes` are those that the transforms before this one apply to its features.
        """
        raise NotImplementedError

    @cached_property
    def _join(self) -> Join:
        return self.as_join({})

    def inputs(self, later: Inputs) -> Inputs:
        others = {name: known for name, known in later.items() if name not in self._join.outputs}
        return others | dict.fromkeys(self.features, self._input)

    def _row_count(self, batch: Mapping[str, Any]) -> int:
        count = len(batch[self.features[0]])
        for name in self.features:
            if len(batch[name]) != count:
                problem = f"it has {len(batch[name]):,} rows, and {self.features[0]!r} has {count:,}."
                raise self._naming(name, SchemaError(problem))
        return count

    def _others(self, batch: Mapping[str, Column | Pending]) -> Draft:
        """Return the batch without the features that are joined."""
        others = dict(batch)
        for name in self.features:
            del others[name]
        for name in self._join.outputs:
            if name in others:
                raise SchemaError(
                    f"{type(self).__name__} would replace {name!r}.", "Pass another name as into."
                )
        return others


@dataclass(frozen=True)
class Stack(Joining):
    """Join features into one float32 matrix, side by side in this order.

        T.Stack(["age", "income"], into="x")

    A row of several values is flattened.
    """

    _input: ClassVar[Input] = DENSE

    def as_join(self, hashes: Mapping[str, Hashed]) -> MatrixJoin:
        return MatrixJoin(self.into, tuple(self.features))

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        if (lines := as_matrix(batch, self.features)) is not None and lines.dtype == np.float32:
            return {**self._others(batch), self.into: np.ascontiguousarray(lines.T)}
        parts = self._each(batch, _as_rows_of_numbers)
        self._row_count(parts)
        return {
            **self._others(batch),
            self.into: np.concatenate(list(parts.values()), axis=1, dtype=np.float32),
        }


def _as_rows_of_numbers(name: str, given: object) -> Array:
    """Return a column as a matrix of (rows, values)."""
    column: Any = as_values(given)
    if isinstance(column, RaggedArray):
        if column.shapes is not None or isinstance(column.values, RaggedArray):
            raise SchemaError("its rows differ in shape.", "Pad it first.")
        if (row := first_true(column.lengths != 1)) is not None:
            raise SchemaError(
                f"row {row} has {column.lengths[row]:,} values, and not one.",
                "Put a Fill before it for missing values, or a Pad with a length for lists.",
            )
        column = column.values[column.offsets[0] : column.offsets[-1]]
    if isinstance(column, BytesArray) or column.dtype.kind not in "iubf":
        found = "strings" if isinstance(column, BytesArray) else column.dtype
        raise SchemaError(f"expected numbers, but found {found}.{_TO_IDS}")
    if len(column) and not column.size:
        raise SchemaError("its rows have no values.", "Put a Fill before it.")
    if column.dtype.kind == "f" and column.dtype.itemsize > 4:
        try:
            with np.errstate(over="raise"):
                column = column.astype(np.float32)
        except FloatingPointError:
            raise SchemaError("it holds a value too large for float32.", "Scale it first.") from None
    matrix: Array = column.reshape(len(column), math.prod(column.shape[1:]))
    return matrix


@dataclass(frozen=True)
class Bags(Joining):
    """Join features of ids into one ragged int64 column, for one embedding table: each row's ids, feature by feature.

    A feature's ids are from 0 to below its `size`, and are shifted by the sizes before it. `size` is one number, or a
    list with one for each feature. `INTO/lengths` is int32 (rows, features), and says how many ids each gave.

        bags = T.Bags(["city", "tags"], into="ids", size=[50, 1000])
        table = torch.nn.EmbeddingBag(bags.total, 16)
    """

    size: int | Sequence[int]

    def _check_options(self) -> None:
        super()._check_options()
        self._set(
            size=option_per_feature(
                "size", self.size, self.features, lambda one: whole_number("size", one, 1)
            )
        )
        if self.total >= 2**63:
            raise UsageError(f"The sizes must add up to an int64, and {self.total} is none.")

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        return (self.size,) * len(self.features) if isinstance(self.size, int) else tuple(self.size)

    @property
    def total(self) -> int:
        """The number of ids of all features. A `Pad` after it fills with this id, so its table needs one more row."""
        return sum(self._sizes)

    def padding_of(self, name: str) -> int | None:
        """Return the id that a later `Pad` fills this feature with, if there is one."""
        return self.total if name == self.into else None

    def as_join(self, hashes: Mapping[str, Hashed]) -> BagsJoin:
        return BagsJoin(self.into, tuple(self.features), self._sizes, hashes)

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        lists = self._each(batch, _id_lists)
        count = self._row_count(batch)
        parts = [
            (ids, offsets, size) for (ids, offsets), size in zip(lists.values(), self._sizes, strict=True)
        ]
        assert isinstance(self._join, BagsJoin)
        try:
            made = _core.make_bags(parts, count)
        except _core.Fault as fault:
            number = fault.args[2]
            name = self.features[number]
            ids, _, size = parts[number]
            found = ids[(ids < 0) | (ids >= size)][0]
            raise SchemaError(
                f"Bags of {name!r}: expected ids from 0 to {size - 1:,}, but found {found}.",
                "Give it the size of the Lookup or Hash that made them.",
            ) from None
        return {**self._others(batch), **self._join.columns(made, count)}


def _id_lists(name: str, given: object) -> tuple[Array, Array | int]:
    """Return flat ids, and the rows' offsets among them or the one length that they all have."""
    column = as_values(given)
    offsets: Array | int
    if isinstance(column, RaggedArray):
        values = column.values
        offsets = np.ascontiguousarray(column.offsets, np.int64)
        most_axes = 1
    else:
        values = column
        offsets = math.prod(column.shape[1:])
        most_axes = 2
    if isinstance(values, RaggedArray) or len(values.shape) > most_axes:
        raise SchemaError("expected an id or a list of ids for each row, but found lists of lists.")
    expect_kind(values, "iub", "integers", _TO_IDS)
    return np.ascontiguousarray(values, np.int64).ravel(), offsets
