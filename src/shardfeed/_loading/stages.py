"""From a parsed batch to the one that the loop gets: decoding, transforms, and the naming of outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._arrays import Array, Batch
from .._base.draws import BatchRng
from .._base.errors import SchemaError, no_such_feature
from .._base.keys import TRANSFORM, derive_key
from .._schema.rows import Rows
from .options import Options


class Stages:
    """Any thread may use it."""

    def __init__(self, rows: Rows, options: Options) -> None:
        self._rows, self._seed = rows, options.seed
        self._transforms, self._outputs = options.transforms, options.outputs

    def finish(self, parsed: Batch, epoch: int, positions: Array) -> Any:
        """`positions` are the rows' places in the epoch, which decide their random draws."""
        batch = self._rows.decode(parsed)
        if self._transforms:
            batch = self._transformed(batch, self._rng(epoch, positions))
        return self._output(batch) if self._outputs else batch

    def _rng(self, epoch: int, positions: Array) -> BatchRng:
        first = int(positions[0]) if len(positions) else 0
        stream = derive_key(TRANSFORM, self._seed, epoch, first)
        return BatchRng(stream, derive_key(self._seed, epoch), positions, by_row=False)

    def _transformed(self, batch: Batch, rng: BatchRng) -> Batch:
        for number, transform in enumerate(self._transforms):
            rng.begin(number)
            batch = transform(batch, rng)
            if batch is None or (self._outputs and not isinstance(batch, Mapping)):
                raise SchemaError(
                    f"A transform must return the batch, a dict, but {transform!r} returned {batch!r:.80}."
                )
        return batch

    def _output(self, batch: Batch) -> Any:
        try:
            parts = [
                batch[names] if isinstance(names, str) else {n: batch[n] for n in names}
                for names in self._outputs
            ]
        except KeyError as error:
            raise no_such_feature(error.args[0], batch, "the transformed batch") from None
        return parts[0] if len(parts) == 1 else tuple(parts)
