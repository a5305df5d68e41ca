"""Decoding parsed rows and running a loader's transforms on them, with the random draws that belong to their place.

Each call into NumPy has a fixed cost, which for a small batch is most of its time. So the transforms at the start of
the list run once for a whole chunk, as far as that gives every batch what it would have got by itself. Where all that
the first ones do is to join features, they are left to the parser.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from .._arrays import Array, Batch, RaggedArray
from .._arrays.cutting import cut_batches
from .._base.draws import BatchRng
from .._base.errors import FeatureError, RowError, SchemaError, ShardfeedError
from .._media.pending import Draft, Pending, finished, in_the_batch, is_built_in
from .._schema.codec import codec_of
from .._schema.joins import BagsJoin, Join
from .._schema.parse import BatchParser
from .._schema.rows import Rows
from .._schema.specs import Hashed
from .options import Options


class Transforms:
    """The transforms of one pass. Any thread may use it."""

    def __init__(self, rows: Rows, options: Options, epoch: int) -> None:
        self._rows = rows
        self._options = options
        self._epoch = epoch
        self._all: list[Any] = list(options.transforms)
        self._built_in = [
            *map(is_built_in, self._all),
            False,
        ]  # The end of the list counts as a user's function.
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
        """Return how many of the transforms `apply_to_chunk` runs."""
        return len(self._by_row) + len(self._pads)

    def apply_to_chunk(
        self, parsed: Batch, bounds: list[int], positions: Array, widths: Sequence[int] | None
    ) -> list[Batch] | None:
        """Return the batches after the first transforms, or None if each must be made by itself."""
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
        """Return a whole chunk, decoded and through the transforms that go by row.

        The result is None if a shape is ragged here that may be dense in a batch, or if a later transform would share a
        pass over the pictures with these.
        """
        draft = self._draft(parsed)
        rng = BatchRng(self._options.seed, self._epoch, positions)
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
        """Return one batch after all the transforms.

        `positions` are its rows' places in the epoch, and `Pad` pads to `width`.

        The batch is as it was parsed, or else it has been decoded and has been through `done` transforms.
        """
        if done is None:
            batch = self._draft(batch)
            done = 0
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
        """Decode a parsed batch, but for the pictures that the first transforms can take as `Pending`."""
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


class _DoneByParser:
    """A transform that does nothing.

    It keeps the place of one that the parser ran, since the later ones draw by theirs.
    """

    built_in = by_row = True
    takes_pending = ()

    def draft(self, batch: Any, rng: object) -> Any:
        return batch


def joining_parser(rows: Rows, options: Options) -> tuple[BatchParser, Options] | None:
    """Return a parser that does the work of the first transforms, and the options with the work that is left.

    That is possible where all that they do is to join features. Otherwise the result is None.
    """
    parser = getattr(rows, "parser", None)
    if not isinstance(parser, BatchParser):
        return None
    for count, joins in reversed(_leading_joins(options.transforms)):
        if (joining := parser.joining(joins)) is not None:
            placeholders = [_DoneByParser()] * count
            left: tuple[Any, ...] = (*placeholders, *options.transforms[count:])
            return joining, dataclasses.replace(options, transforms=left)
    return None


def _leading_joins(transforms: Sequence[Any]) -> list[tuple[int, list[Join]]]:
    """Return each count of first transforms that are only `Stack`, `Bags`, and the bags' `Hash`, with its joins."""
    found: list[tuple[int, list[Join]]] = []
    joins: list[Join] = []
    hashes: dict[str, Hashed] = {}  # Of the features that no join has taken yet.
    for count, transform in enumerate(transforms, 1):
        if not is_built_in(transform):
            break
        step: Any = transform
        if hasattr(step, "as_spec") and hashes.keys().isdisjoint(step.features):
            hashes |= dict.fromkeys(step.features, step.as_spec)
            continue
        if not hasattr(step, "as_join"):
            break
        own = {name: hashes.pop(name) for name in step.features if name in hashes}
        joins.append(step.as_join(own))
        if own and not isinstance(joins[-1], BagsJoin):
            break
        if not hashes:
            found.append((count, list(joins)))
    return found
