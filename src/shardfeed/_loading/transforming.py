"""Running a loader's transforms on a parsed batch, with the random draws that belong to its place."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from .._arrays import Array, Batch
from .._base.draws import BatchRng
from .._base.errors import FeatureError, SchemaError
from .._media.pending import Draft, finished, in_the_batch, is_built_in
from .._schema.codec import codec_of
from .._schema.rows import Rows
from .options import Options


class Transforms:
    """The transforms of one pass. Any thread may use it."""

    def __init__(self, rows: Rows, options: Options, epoch: int) -> None:
        self._rows, self._options, self._epoch = rows, options, epoch
        self._all: list[Any] = list(options.transforms)
        self._built_in = [*map(is_built_in, self._all), False]
        # Until the first of the user's functions, pictures can stay encoded, and rows stay what they were.
        self._leading = self._built_in.index(False)
        wanted = {name for one in self._all[: self._leading] for name in one.takes_pending}
        self._held_back = {name: codec_of(spec).item for name, spec in rows.schema.items() if name in wanted}

    def apply(self, parsed: Batch, positions: Array, width: int | None) -> Any:
        """`positions` are the rows' places in the epoch. `Pad` pads to `width`."""
        transforms = self._all
        if width is not None:
            transforms = [one.at_width(width) if hasattr(one, "at_width") else one for one in transforms]
        rng = BatchRng(self._options.seed, self._epoch, positions)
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
