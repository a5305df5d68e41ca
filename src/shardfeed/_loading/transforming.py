"""Decoding parsed rows and running a loader's transforms on them, with the random draws that belong to their place.

Each call into NumPy has a fixed cost, which for a small batch is most of its time. So the transforms at the start of
the list run once for a whole chunk, as far as that gives every batch what it would have got by itself.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from .._arrays import Array, Batch, RaggedArray
from .._arrays.cutting import cut_batches
from .._base.draws import BatchRng
from .._base.errors import FeatureError, RowError, SchemaError, ShardfeedError
from .._media.pending import Draft, Pending, finished, in_the_batch, is_built_in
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
        leading = self._all[: self._leading]
        wanted = {name for one in leading for name in one.takes_pending}
        codecs = (
            {name: codec_of(spec) for name, spec in rows.schema.items()} if rows.decodes or wanted else {}
        )
        self._held_back = {name: codec.item for name, codec in codecs.items() if name in wanted}
        self._open_shapes = [
            name for name, codec in codecs.items() if "open" in (codec.layout, codec.item.layout)
        ]
        self._by_row = list(itertools.takewhile(lambda one: one.by_row, leading))
        self._pads = list(
            itertools.takewhile(lambda one: hasattr(one, "pad_batches"), leading[len(self._by_row) :])
        )
        self._tries_chunks = bool(self._by_row or self._pads or rows.decodes)

    @property
    def on_chunks(self) -> int:
        """How many of the transforms `apply_to_chunk` runs."""
        return len(self._by_row) + len(self._pads)

    def apply_to_chunk(
        self, parsed: Batch, bounds: list[int], positions: Array, widths: Sequence[int] | None
    ) -> list[Batch] | None:
        """The batches after the first transforms. None if each must be made by itself, from now on."""
        if not self._tries_chunks:
            return None
        if any(hasattr(one, "pairs_rows") for one in self._by_row) and any(at % 2 for at in bounds[:-1]):
            return None  # A pair would straddle two batches.
        # A fault is met again in its own batch, after the good ones before it have been served.
        with contextlib.suppress(RowError, ShardfeedError):
            if (chunk := self._chunk(parsed, positions)) is not None:
                for pad in self._pads:
                    chunk = pad.pad_batches(chunk, bounds, widths)
                return cut_batches(chunk, bounds)
        self._tries_chunks = False
        return None

    def _chunk(self, parsed: Batch, positions: Array) -> Batch | None:
        """None if a shape is ragged here that may be dense in a batch, or if a later transform would share a pass
        over the pictures with these."""
        draft, rng = self._draft(parsed), BatchRng(self._options.seed, self._epoch, positions)
        if any(isinstance(draft[name], RaggedArray) for name in self._open_shapes):
            return None
        for number, transform in enumerate(self._by_row):
            rng.begin(number)
            draft = transform.draft(draft, rng)
        pictures = [name for name, column in draft.items() if isinstance(column, Pending)]
        if pictures and self._built_in[self.on_chunks]:
            return None
        chunk = finished(draft)
        return None if any(isinstance(chunk[name], RaggedArray) for name in pictures) else chunk

    def apply(self, batch: Any, positions: Array, width: int | None, done: int | None = None) -> Any:
        """`positions` are the rows' places in the epoch. `Pad` pads to `width`.

        The batch is as it was parsed, or else it has been decoded and has been through `done` transforms.
        """
        if done is None:
            batch, done = self._draft(batch), 0
        if done == len(self._all):
            return batch
        rng = BatchRng(self._options.seed, self._epoch, positions)
        for number in range(done, len(self._all)):
            transform = self._all[number]
            if width is not None and hasattr(transform, "at_width"):
                transform = transform.at_width(width)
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
        if not self._held_back:
            return {**self._rows.decode(parsed)}
        held = {
            name: codec.pending(name, parsed[name])
            for name, codec in self._held_back.items()
            if name in parsed
        }
        waiting = {name: pictures for name, pictures in held.items() if pictures is not None}
        others = {name: column for name, column in parsed.items() if name not in waiting}
        return {**parsed, **waiting, **self._rows.decode(others)}
