"""Finishing rows that were fetched: parsing, decoding, the transforms, and naming the outputs."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._arrays import Array, Batch, BytesArray, RaggedArray, SparseArray, column_bytes
from .._arrays.cutting import cut_batches
from .._base.errors import FeatureError, no_such_feature, warn
from .._schema.rows import ROW_FAULTS, Rows, Sliceable
from .options import Options

if TYPE_CHECKING:
    from .._schema.parse import BatchParser
    from .transforming import Transforms

Convert = Callable[[Any], Any]

_COLUMN_TYPES = np.ndarray, BytesArray, RaggedArray, SparseArray


class Finisher:
    """The maker of one pass's batches, out of fetched rows. Any thread may use it.

    Positions in the epoch decide the random draws. `ids_at` gives their rows, and `width_at` the width that
    the batch at one is padded to. `convert` makes a framework's tensors, last of all.
    """

    def __init__(
        self,
        rows: Rows,
        options: Options,
        epoch: int,
        ids_at: Callable[[Array], Array],
        width_at: Callable[[int], int] | None = None,
        convert: Convert | None = None,
    ) -> None:
        self._rows = rows
        self._ids_at = ids_at
        self._width_at = width_at
        self._convert = convert
        self._output = _output_maker(options)
        self._transform_count = len(options.transforms)
        self._transforms: Transforms | None = None
        # A parser that does the first transforms' work, and the transforms that go on from there.
        self._joining: tuple[BatchParser, Transforms] | None = None
        if options.transforms or rows.decodes:
            # The import is late, since it brings the decoders and NumPy's random module.
            from .transforming import Transforms, joining_parser

            self._transforms = Transforms(rows, options, epoch)
            joining = joining_parser(rows, options)
            if joining is not None:
                parser, options_left = joining
                self._joining = parser, Transforms(rows, options_left, epoch)
        # The largest size of a decoded and transformed batch that has been seen. None if none could be measured.
        self.batch_bytes: int | None = None

    def batches(self, fetched: Sliceable, bounds: list[int], positions: Array) -> Iterable[Any]:
        """Return the finished batches, whose `bounds` among the rows are given.

        A bad row raises one of `ROW_FAULTS`.
        """
        parsed, transforms = self._parsed(fetched)
        batches: Iterable[Any]
        if transforms is None:
            batches = _cut(parsed, bounds)
        else:
            batches = self._measured(
                self._transformed_batches(transforms, parsed, fetched, bounds, positions)
            )
        if self._output is not None:
            batches = map(self._output, batches)
        return batches if self._convert is None else map(self._convert, batches)

    def _parsed(self, fetched: Sliceable) -> tuple[Batch, Transforms | None]:
        """Return the parsed rows, and the transforms that are left to run on them."""
        if self._joining is not None and isinstance(fetched, _core.Frames):
            # After a fault the features are parsed one by one, which tells what is wrong with which.
            with contextlib.suppress(*ROW_FAULTS):
                return self._joining[0].parse(fetched), self._joining[1]
        return self._rows.parse(fetched), self._transforms

    def _transformed_batches(
        self, transforms: Transforms, parsed: Batch, fetched: Sliceable, bounds: list[int], positions: Array
    ) -> Iterable[Any]:
        widths = None
        if self._width_at is not None:
            widths = list(map(self._width_at, positions[bounds[:-1]].tolist()))
        batches = transforms.apply_to_chunk(parsed, bounds, positions, widths) if len(bounds) > 2 else None
        done = None if batches is None else transforms.on_chunks
        if batches is not None and done == self._transform_count:
            return batches
        finish = functools.partial(self._transformed, transforms, fetched, positions, done)
        return map(
            finish, batches or _cut(parsed, bounds), bounds, bounds[1:], widths or itertools.repeat(None)
        )

    def _measured(self, batches: Iterable[Any]) -> Iterable[Any]:
        """Return the same batches, and note the size of the first, which stands for the others."""
        others = iter(batches)
        first = next(others)
        if isinstance(first, dict) and all(isinstance(column, _COLUMN_TYPES) for column in first.values()):
            self.batch_bytes = max(self.batch_bytes or 1, sum(map(column_bytes, first.values())))
        return batches if isinstance(batches, list) else itertools.chain([first], others)

    def _transformed(
        self,
        transforms: Transforms,
        fetched: Sliceable,
        positions: Array,
        done: int | None,
        parsed: Batch,
        start: int,
        stop: int,
        width: int | None,
    ) -> Any:
        """Return one batch, decoded and transformed. If damage is skipped, it is made again without the damaged row."""
        assert self._transforms is not None
        rows = self._rows
        positions = positions[start:stop]
        kept: slice | Array = slice(None)
        while True:
            try:
                return transforms.apply(parsed, positions[kept], width, done)
            except FeatureError as fault:
                # The others keep their positions, and so their draws, and the epoch keeps its steps.
                tried = np.arange(stop - start)[kept]
                fault.row = int(tried[fault.row])
                if not rows.skips_damage:
                    raise
                warn(f"Left out of its batch: {rows.explain(fault, self._ids_at(positions)).problem}")
                kept = tried[tried != fault.row]
                afresh = rows.parse(fetched.slice(start, stop))
                parsed = {name: column[kept] for name, column in afresh.items()}
                done = None
                transforms = self._transforms


def _cut(parsed: Batch, bounds: list[int]) -> list[Batch]:
    return [parsed] if len(bounds) == 2 else cut_batches(parsed, bounds)


def _output_maker(options: Options) -> Callable[[Batch], Any] | None:
    """Return the function that takes `x` and `y` from a batch, or None if batches stay dicts."""
    outputs = options.outputs

    def output(batch: Batch) -> Any:
        try:
            parts = [
                batch[names] if isinstance(names, str) else {n: batch[n] for n in names} for names in outputs
            ]
        except KeyError as error:
            raise no_such_feature(error.args[0], batch, "the transformed batch") from None
        return parts[0] if len(parts) == 1 else tuple(parts)

    if not outputs:
        return None
    plain = not options.transforms and all(isinstance(names, str) for names in outputs)
    return operator.itemgetter(*outputs) if plain else output
