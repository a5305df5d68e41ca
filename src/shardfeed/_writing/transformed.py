"""A transform on the way in: it sees the batches that a loader would give, and what it returns is stored."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from .. import _core
from .._arrays import Batch, Column, RaggedArray
from .._base.draws import BatchRng
from .._base.errors import RowError, SchemaError
from .._base.keys import TRANSFORM, derive_key
from .._base.threads import Pool
from .._loading.options import Transform
from .._schema.codec import codec_of
from .._schema.decode import decode, has_media
from .._schema.messages import parser_for
from .._sources.declared import Declared
from .encoder import Encoder

_ROWS_WITH_PICTURES = 16


class Transformed:
    """Pictures and labels that the transform leaves alone keep their encoded bytes and their class names."""

    def __init__(self, encoder: Encoder, transforms: Sequence[Transform], seed: int) -> None:
        self._encoder, self._transforms, self._seed = encoder, transforms, seed
        self._schema = schema = encoder.schema
        self._parser = parser_for(schema, schema, encoder.source.opaque)
        self._watched = {name for name in schema if codec_of(schema[name]).item.media} | {
            *encoder.class_names
        }
        self.skipped: list[str] = []

    def batches(self, pool: Pool, advance: Callable[[int], None]) -> Iterator[tuple[Batch, Batch]]:
        """Each result, and the stored form of its pictures and labels that are unchanged."""
        return pool.map(self._jobs(pool, advance))

    def declared(self, given: Declared, unchanged: Batch) -> Declared:
        """The first batch shows which pictures and labels the transform leaves alone."""
        media = {name: self._schema[name] for name in unchanged if codec_of(self._schema[name]).item.media}
        media = {name: spec for name, spec in media.items() if name not in given.cast}
        classes = {name: each for name, each in self._encoder.class_names.items() if name in unchanged}
        return Declared(given.cast, media | given.features, {**classes, **given.class_names})

    def _jobs(
        self, pool: Pool, advance: Callable[[int], None]
    ) -> Iterator[Callable[[], tuple[Batch, Batch]]]:
        position = 0
        for frames, skipped in self._encoder.run(0, self._encoder.source.rows, pool):
            self.skipped += skipped
            step = _ROWS_WITH_PICTURES if has_media(self._schema) else max(len(frames), 1)
            for start in range(0, len(frames), step):
                part = frames.slice(start, min(start + step, len(frames)))
                yield functools.partial(self._apply, part, position + start)
            position += len(frames)
            advance(len(frames) + len(skipped))

    def _apply(self, frames: _core.Frames, first: int) -> tuple[Batch, Batch]:
        try:
            parsed = self._parser.parse(frames)
            batch = decode(self._schema, parsed)
        except RowError as error:
            where = f"Row {first + error.row} of {self._encoder.source.name}"
            raise SchemaError(f"{where}: {error.problem}", error.advice) from None
        before = {name: _checksum(batch[name]) for name in self._watched}
        rng = BatchRng(
            derive_key(TRANSFORM, self._seed, 0, first),
            derive_key(self._seed, 0),
            np.arange(len(frames)) + first,
            True,
        )
        for number, transform in enumerate(self._transforms):
            rng.begin(number)
            batch = transform(batch, rng)
            if not isinstance(batch, Mapping):
                problem = (
                    f"A transform must return the batch, a dict, but {transform!r} returned {batch!r:.80}."
                )
                raise SchemaError(problem)
        same = [name for name in before if name in batch and _checksum(batch[name]) == before[name]]
        return dict(batch), {name: parsed[name] for name in same}


def _checksum(column: Column) -> object:
    """A transform may change an array in place, so being the same object proves nothing."""
    if isinstance(column, RaggedArray):
        shapes = None if column.shapes is None else _checksum(column.shapes)
        return _checksum(column.values), _checksum(column.offsets), shapes
    if not isinstance(column, np.ndarray) or column.dtype.hasobject:
        return None
    return column.dtype, column.shape, _core.crc32c(np.ascontiguousarray(column).reshape(-1).view(np.uint8))
