"""A user's transform under `global_batch_size`, where a row's draws must not depend on the rank's batch.

What a function draws from `rng` cannot be traced to rows. So once it has drawn, it is called for each row alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._arrays import BytesArray, RaggedArray, SparseArray
from .._arrays.joining import join_columns
from .._base.errors import SchemaError, UsageError
from .options import Transform

if TYPE_CHECKING:
    from .._base.draws import BatchRng

_COLUMNS = (np.ndarray, BytesArray, RaggedArray, SparseArray)


class MustRedo(Exception):
    """A function drew for a whole batch, and may have changed it, so the batch has to be made again."""


class ByRow:
    def __init__(self, transform: Transform) -> None:
        self._transform, self._draws, self._permutes = transform, False, False

    def __repr__(self) -> str:
        return repr(self._transform)

    def __call__(self, batch: Any, given: np.random.Generator) -> Any:
        rng = cast("BatchRng", given)
        if not self._draws:
            whole = rng.fork()
            result = self._transform(batch, whole)
            if not whole.used:
                return result
            self._draws, self._permutes = True, self._permutes or rng.rows in whole.permuted_sizes - {1}
            raise MustRedo
        results = []
        for row, own in enumerate(rng.for_each_row()):
            results.append(self._transform(self._row(batch, row, rng.rows), own))
            if self._permutes and 1 in own.permuted_sizes:
                raise UsageError(
                    f"{self!r} shuffles the rows of its batch, which differ from one world size to the next.",
                    "With global_batch_size, do that in the training loop.",
                )
        return self._joined(results) if results else batch

    def _row(self, value: Any, row: int, rows: int) -> Any:
        if isinstance(value, Mapping):
            return {name: self._row(item, row, rows) for name, item in value.items()}
        if not isinstance(value, (*_COLUMNS, list)) or getattr(value, "ndim", 1) == 0:
            return value
        if len(value) != rows:
            raise SchemaError(
                f"{self!r} draws for each row, but got {len(value):,} values for {rows:,} rows.",
                "With global_batch_size, put it before any transform that adds or drops rows.",
            )
        return value[row : row + 1]

    def _joined(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if isinstance(first, Mapping) and all(value.keys() == first.keys() for value in values):
            return {name: self._joined([value[name] for value in values]) for name in first}
        if isinstance(first, tuple):
            return tuple(self._joined(items) for items in zip(*values, strict=True))
        if isinstance(first, list):
            return [item for value in values for item in value]
        if first is None or np.isscalar(first) or getattr(first, "ndim", 1) == 0:
            return first if first is None else np.array(values)
        if not isinstance(first, _COLUMNS):
            raise SchemaError(
                f"With global_batch_size, {self!r} is called for each row, and what it returned cannot be joined.",
                "Return NumPy arrays, under the same names for every row.",
            )
        return join_columns(values)
