"""Running a loader's transforms on a parsed batch, with the random draws that belong to its place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, Batch, BytesArray, RaggedArray, SparseArray
from .._arrays.joining import join_columns
from .._base.draws import BatchRng
from .._base.errors import FeatureError, SchemaError, UsageError
from .._base.keys import TRANSFORM, derive_key
from .._media.pending import Draft, finished, in_the_batch, is_built_in
from .._schema.codec import codec_of
from .._schema.rows import Rows
from .options import Options, Transform

_COLUMNS = (np.ndarray, BytesArray, RaggedArray, SparseArray)


class Transforms:
    """For one pass. Any thread may use it."""

    def __init__(self, rows: Rows, options: Options, epoch: int) -> None:
        self._rows, self._options, self._epoch = rows, options, epoch
        self._epoch_key = derive_key(options.seed, epoch)
        self._all: list[Any] = [
            _ByRow(one) if options.is_global and not is_built_in(one) else one for one in options.transforms
        ]
        self._built_in = [*map(is_built_in, self._all), False]
        # Until the first of the user's functions, pictures can stay encoded, and rows stay what they were.
        self._leading = self._built_in.index(False)
        wanted = {name for one in self._all[: self._leading] for name in one.takes_pending}
        self._held_back = {name: codec_of(spec).item for name, spec in rows.schema.items() if name in wanted}
        self.may_redo = options.is_global and self._leading < len(self._all)

    def apply(self, parsed: Batch, positions: Array, width: int | None, again: Callable[[], Batch]) -> Any:
        """`positions` are the rows' places in the epoch. `again` parses them afresh. `Pad` pads to `width`."""
        transforms = self._all
        if width is not None:
            transforms = [one.at_width(width) if hasattr(one, "at_width") else one for one in transforms]
        stream = derive_key(
            TRANSFORM, self._options.seed, self._epoch, int(positions[0]) if len(positions) else 0
        )
        while True:
            try:
                rng = BatchRng(stream, self._epoch_key, positions, self._options.is_global)
                return self._transformed(transforms, parsed, rng)
            except _MustRedo:
                parsed = again()

    def _transformed(self, transforms: list[Any], parsed: Batch, rng: BatchRng) -> Any:
        batch: Any = self._draft(parsed) if self._held_back else self._rows.decode(parsed)
        for number, transform in enumerate(transforms):
            rng.begin(number)
            try:
                if self._built_in[number] and isinstance(batch, Mapping):
                    draft = transform.draft(batch, rng)
                    batch = draft if self._built_in[number + 1] else finished(draft)
                else:
                    batch = transform(batch, rng)
            except FeatureError:
                with contextlib.nullcontext() if number < self._leading else in_the_batch():
                    raise
            if batch is None or (self._options.outputs and not isinstance(batch, Mapping)):
                raise SchemaError(
                    f"A transform must return the batch, a dict, but {transform!r} returned {batch!r:.80}."
                )
        return batch

    def _draft(self, parsed: Batch) -> Draft:
        held = {name: codec.pending(name, parsed[name]) for name, codec in self._held_back.items()}
        waiting = {name: pictures for name, pictures in held.items() if pictures is not None}
        others = {name: column for name, column in parsed.items() if name not in waiting}
        return {**parsed, **waiting, **self._rows.decode(others)}


class _MustRedo(Exception):
    """A function drew for a whole batch, and may have changed it, so the batch has to be made again."""


class _ByRow:
    """A user's function under `global_batch_size`, where a row's draws must not depend on the rank's batch.

    What it draws from `rng` cannot be traced to rows. So once it has drawn, it is called for each row alone.
    """

    def __init__(self, transform: Transform) -> None:
        self._transform, self._draws, self._permutes = transform, False, False

    def __repr__(self) -> str:
        return repr(self._transform)

    def __call__(self, batch: Any, rng: BatchRng) -> Any:
        if not self._draws:
            whole = rng.fork()
            result = self._transform(batch, whole)
            if not whole.used:
                return result
            self._draws, self._permutes = True, self._permutes or rng.rows in whole.permuted_sizes - {1}
            raise _MustRedo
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
