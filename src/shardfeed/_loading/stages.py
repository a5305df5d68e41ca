"""From a parsed batch to the one that the loop gets: decoding, transforms, and the naming of outputs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._arrays import Array, Batch
from .._base.errors import SchemaError, no_such_feature
from .._base.keys import TRANSFORM, derive_key
from .._media.pending import Draft, drafted, finished, in_the_batch, is_built_in
from .._schema.pending import pending
from .._schema.rows import Rows
from .options import Options

if TYPE_CHECKING:
    from .._base.draws import BatchRng


class Stages:
    """Any thread may use it."""

    def __init__(self, rows: Rows, options: Options) -> None:
        self._rows, self._seed = rows, options.seed
        self._by_row = options.is_global
        self._transforms, self._outputs = options.transforms, options.outputs
        # Until the first of the user's functions, pictures can stay encoded, and rows stay what they were.
        self._leading = list(filter(is_built_in, itertools.takewhile(is_built_in, self._transforms)))
        self._held_back = {name for each in self._leading for name in each.takes_pending} & rows.schema.keys()

    def finish(self, parsed: Batch, epoch: int, positions: Array) -> Any:
        """`positions` are the rows' places in the epoch, which decide their random draws."""
        if self._transforms:
            batch = self._transformed(self._draft(parsed), self._rng(epoch, positions))
        else:
            batch = self._rows.decode(parsed)
        return self._output(batch) if self._outputs else batch

    def _draft(self, parsed: Batch) -> Draft:
        held = {
            name: pending(name, self._rows.schema[name], parsed[name])
            for name in parsed
            if name in self._held_back
        }
        waiting = {name: pictures for name, pictures in held.items() if pictures is not None}
        return {
            **parsed,
            **waiting,
            **self._rows.decode({n: c for n, c in parsed.items() if n not in waiting}),
        }

    def _rng(self, epoch: int, positions: Array) -> BatchRng:
        from .._base.draws import BatchRng  # NumPy's random module takes long to import.

        first = int(positions[0]) if len(positions) else 0
        stream = derive_key(TRANSFORM, self._seed, epoch, first)
        return BatchRng(stream, derive_key(self._seed, epoch), positions, self._by_row)

    def _transformed(self, draft: Draft, rng: BatchRng) -> Batch:
        for number, built_in in enumerate(self._leading):
            rng.begin(number)
            draft = built_in.draft(draft, rng)
        batch: Any = finished(draft)
        with in_the_batch():
            for number, transform in enumerate(self._transforms[len(self._leading) :], len(self._leading)):
                rng.begin(number)
                batch = drafted(transform, batch, rng)
                if batch is None or (self._outputs and not isinstance(batch, Mapping)):
                    raise SchemaError(
                        f"A transform must return the batch, a dict, but {transform!r} returned {batch!r:.80}."
                    )
            return finished(batch)

    def _output(self, batch: Batch) -> Any:
        try:
            parts = [
                batch[names] if isinstance(names, str) else {n: batch[n] for n in names}
                for names in self._outputs
            ]
        except KeyError as error:
            raise no_such_feature(error.args[0], batch, "the transformed batch") from None
        return parts[0] if len(parts) == 1 else tuple(parts)
