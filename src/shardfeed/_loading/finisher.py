"""Finishing rows that were fetched: parsing, decoding, the transforms, and naming the outputs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._arrays import Array, Batch
from .._base.errors import FeatureError, no_such_feature, warn
from .._schema.rows import Rows, Sliceable
from .options import Options

Convert = Callable[[Any], Any]


class Finisher:
    """Makes the batches of one pass out of fetched rows. Any thread may use it.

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
        self._rows, self._ids_at, self._width_at, self._convert = rows, ids_at, width_at, convert
        self._output, self._transforms = _output_maker(options), None
        if options.transforms:
            from .transforming import Transforms  # It brings the decoders and NumPy's random module.

            self._transforms = Transforms(rows, options, epoch)

    def batches(self, fetched: Sliceable, bounds: list[int], positions: Array) -> Iterator[Any]:
        """`bounds` are those of the batches among the rows. Raises one of `ROW_FAULTS`."""
        rows = self._rows
        batches: Iterator[Any] = iter(rows.cut(rows.parse(fetched), bounds))
        if rows.decodes or self._transforms:
            batches = map(
                functools.partial(self._transformed, fetched, positions), batches, bounds, bounds[1:]
            )
        if self._output is not None:
            batches = map(self._output, batches)
        return batches if self._convert is None else map(self._convert, batches)

    def _transformed(self, fetched: Sliceable, positions: Array, parsed: Batch, start: int, stop: int) -> Any:
        """One batch, decoded and transformed. If damage is skipped, it is made again without the damaged row."""
        rows, positions = self._rows, positions[start:stop]
        width = None if self._width_at is None else self._width_at(int(positions[0]))
        kept: slice | Array = slice(None)
        while True:
            try:
                if self._transforms is None:
                    return rows.decode(parsed)
                return self._transforms.apply(parsed, positions[kept], width)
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


def _output_maker(options: Options) -> Callable[[Batch], Any] | None:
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
