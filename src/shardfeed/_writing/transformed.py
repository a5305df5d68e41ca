"""A transform on the way in: it sees the batches that a loader would give, and what it returns is stored."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from .. import _core
from .._arrays import Batch, Column, RaggedArray
from .._base.draws import BatchRng
from .._base.errors import RowError, SchemaError
from .._base.progress import Progress
from .._base.threads import Pool
from .._base.units import MiB
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest
from .._loading.options import Transform
from .._schema.codec import codec_of
from .._schema.decode import decode, has_media
from .._schema.messages import parser_for
from .._sources.declared import Declared
from .encoder import Encoder
from .records import RecordWriter
from .shards import regrouped

# These decide the batches, and so what a transform draws. A cell is one feature of one row.
_BATCH_BYTES, _BATCH_CELLS, _ROWS_WITH_PICTURES = 4 * MiB, 2**20, 16


class Transformed:
    """Pictures and labels that the transform leaves alone keep their encoded bytes and their class names."""

    def __init__(self, encoder: Encoder, transforms: Sequence[Transform], seed: int) -> None:
        self._encoder, self._transforms, self._seed = encoder, transforms, seed
        self._schema = schema = encoder.schema
        self._parser = parser_for(schema, schema, encoder.source.opaque)
        self._media = {name: spec for name, spec in schema.items() if codec_of(spec).item.media}
        self._skipped: list[str] = []

    def write(
        self,
        destination: Destination,
        pool: Pool,
        given: Declared,
        base: Manifest | None,
        progress: bool | None,
    ) -> list[str]:
        """Gives the rows that the source skipped."""
        with Progress("Converting", self._encoder.source.rows, show=progress) as bar:
            results = pool.map(self._jobs(self._frames(pool, bar.advance)), pool.threads)
            first = list(itertools.islice(results, 1))
            declared = self._declared(given, first[0][1]) if first else given
            # A picture goes back to its bytes only if it is to be stored as a picture.
            media = {name for name, codec in declared.codecs.items() if codec.item.media}
            with RecordWriter(destination.shard_folder, pool, declared, base) as writer:
                for batch, unchanged in itertools.chain(first, results):
                    writer.accept_batch(batch | {name: unchanged[name] for name in media & unchanged.keys()})
                    writer.flush()
                self._encoder.source.check()
                writer.commit(destination.commit)
        return self._skipped

    def _declared(self, given: Declared, unchanged: Batch) -> Declared:
        """The first batch shows which pictures and labels the transform leaves alone."""
        media = {
            name: spec for name, spec in self._media.items() if name in unchanged and name not in given.cast
        }
        classes = {name: each for name, each in self._encoder.class_names.items() if name in unchanged}
        return given.with_defaults(media, classes)

    def _frames(self, pool: Pool, advance: Callable[[int], None]) -> Iterator[_core.Frames]:
        for encoded in self._encoder.run([range(self._encoder.source.rows)], pool, 0):
            self._skipped += encoded.skipped
            advance(encoded.rows)
            yield encoded.frames

    def _jobs(self, parts: Iterator[_core.Frames]) -> Iterator[Callable[[], tuple[Batch, Batch]]]:
        step = _ROWS_WITH_PICTURES if has_media(self._schema) else _BATCH_CELLS // max(len(self._schema), 1)
        first = 0
        for group in regrouped(parts, _BATCH_BYTES):
            for start in range(0, len(group), step):
                yield functools.partial(
                    self._apply, group.slice(start, min(start + step, len(group))), first + start
                )
            first += len(group)

    def _apply(self, frames: _core.Frames, first: int) -> tuple[Batch, Batch]:
        """The result, and the stored form of its pictures and labels that are unchanged."""
        try:
            parsed = self._parser.parse(frames)
            batch = decode(self._schema, parsed)
        except RowError as error:
            raise self._encoder.error(first, error) from None
        before = {name: _checksum(batch[name]) for name in {**self._media, **self._encoder.class_names}}
        rng = BatchRng(self._seed, 0, np.arange(len(frames)) + first)
        for number, transform in enumerate(self._transforms):
            rng.begin(number)
            batch = transform(batch, rng)
            if not isinstance(batch, Mapping):
                raise SchemaError(
                    f"{transform!r} returned {batch!r:.80}.", "A transform must return the batch, a dict."
                )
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
