"""A transform on the way in: it sees the batches that a loader would give, and what it returns is stored."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Batch, BytesArray, Column, RaggedArray
from .._base.draws import BatchRng
from .._base.errors import RowError, SchemaError
from .._base.executor import Executor
from .._base.progress import Progress
from .._base.threads import Pool
from .._base.units import MiB
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest
from .._loading.options import Transform
from .._schema.binding import bound
from .._schema.codec import codec_of
from .._schema.decode import decode, has_media
from .._schema.messages import parser_for
from .._sources.declared import Declared
from .encoder import Encoder, row_error
from .meaning import Meaning, transformed_and_relabelled
from .records import RecordWriter
from .shards import in_batches, regrouped

# Without a `batch_size`, these decide the batches, and so what a transform draws. A cell is one feature of one row.
_BATCH_BYTES, _BATCH_CELLS, ROWS_WITH_PICTURES = 4 * MiB, 2**20, 16


class _Result(NamedTuple):
    """What the transforms made of one batch."""

    batch: Batch
    unchanged: Batch  # The stored form of the pictures and labels that are as they were.
    relabelled: set[str]
    rows_given: int


class Transformed:
    """An encoder's rows on their way through transforms and into a dataset.

    Pictures and labels that the transform leaves alone keep their encoded bytes and their class names.
    """

    def __init__(
        self, encoder: Encoder, transforms: Sequence[Transform], seed: int, batch_size: int | None
    ) -> None:
        self._encoder, self._batch_size = encoder, batch_size
        self._work = _BatchWork(encoder, transforms, seed)
        self._meaning = Meaning(encoder.schema, encoder.class_names, encoder.source.foreign)
        self._skipped: list[str] = []

    def write(
        self,
        destination: Destination,
        pool: Pool,
        executor: Executor,
        given: Declared,
        base: Manifest | None,
        progress: bool | None,
    ) -> list[str]:
        """Transform the batches on `executor`, write them and commit.

        Give the reason for each row that the source skipped.
        """
        given = self._meaning.added_to(given)
        with (
            Progress("Converting", self._encoder.source.rows, show=progress) as bar,
            closing(executor.run(self._tasks(pool))) as results,
        ):
            first = list(itertools.islice(results, 1))
            declared = self._declared(given, first[0].unchanged) if first else given
            # A picture goes back to its bytes only if it is to be stored as a picture.
            media = {name for name, codec in declared.codecs.items() if codec.item.media}
            with RecordWriter(destination.shard_folder, pool, declared, base) as writer:
                for batch, unchanged, relabelled, rows_given in itertools.chain(first, results):
                    self._meaning.note_relabelled(relabelled)
                    writer.accept_batch(batch | {name: unchanged[name] for name in media & unchanged.keys()})
                    writer.write_batch()
                    bar.advance(rows_given)
                self._encoder.source.check()
                writer.commit(destination.commit)
        return self._skipped

    def _declared(self, given: Declared, unchanged: Batch) -> Declared:
        """Add the specs and classes of the pictures and labels that the transforms left alone in the first batch."""
        media = {
            name: spec
            for name, spec in self._work.media.items()
            if name in unchanged and name not in given.cast
        }
        classes = {name: each for name, each in self._encoder.class_names.items() if name in unchanged}
        return given.with_defaults(media, classes)

    def _frames(self, pool: Pool) -> Iterator[_core.Frames]:
        for encoded in self._encoder.run([range(self._encoder.source.rows)], pool, 0):
            self._skipped += encoded.skipped
            yield encoded.frames

    def _batches(self, pool: Pool) -> Iterator[_core.Frames]:
        if self._batch_size is not None:
            return in_batches(self._frames(pool), self._batch_size)
        schema = self._encoder.schema
        size = ROWS_WITH_PICTURES if has_media(schema) else _BATCH_CELLS // max(len(schema), 1)
        groups = regrouped(self._frames(pool), _BATCH_BYTES)
        return (batch for group in groups for batch in in_batches([group], size))

    def _tasks(self, pool: Pool) -> Iterator[Callable[[], _Result]]:
        first_row = 0
        for frames in self._batches(pool):
            yield functools.partial(self._work.apply, _PicklableFrames(frames), first_row)
            first_row += len(frames)


class _PicklableFrames:
    """Frames that can be sent to another process, as the core's own cannot."""

    def __init__(self, frames: _core.Frames) -> None:
        self.frames = frames

    def __getstate__(self) -> BytesArray:
        return BytesArray.from_list(self.frames.payloads())

    def __setstate__(self, payloads: BytesArray) -> None:
        self.frames = _core.frame_payloads(payloads.data, payloads.offsets)


class _BatchWork:
    """The work on each batch: parse, decode and transform.

    It goes to other processes, so holds nothing of the source.
    """

    def __init__(self, encoder: Encoder, transforms: Sequence[Transform], seed: int) -> None:
        self._schema, self._labels = encoder.schema, tuple(encoder.class_names)
        self._source_name, self._opaque = encoder.source.name, encoder.source.opaque
        self._transforms, self._seed = bound(transforms, encoder.schema), seed
        self.media = {name: spec for name, spec in self._schema.items() if codec_of(spec).item.media}

    @functools.cached_property
    def _parser(self) -> Any:
        return parser_for(self._schema, self._schema, self._opaque)

    def apply(self, given: _PicklableFrames, first_row: int) -> _Result:
        frames = given.frames
        try:
            parsed = self._parser.parse(frames)
            batch = decode(self._schema, parsed)
        except RowError as error:
            raise row_error(self._source_name, first_row, error) from None
        before = {name: _checksum(batch[name]) for name in (*self.media, *self._labels)}
        rng = BatchRng(self._seed, 0, np.arange(len(frames)) + first_row)
        relabelled: set[str] = set()
        for number, transform in enumerate(self._transforms):
            rng.begin(number)
            batch, changed = transformed_and_relabelled(transform, batch, rng, self._labels)
            relabelled |= changed
            if not isinstance(batch, Mapping):
                raise SchemaError(
                    f"{transform!r} returned {batch!r:.80}.", "A transform must return the batch, a dict."
                )
        same = [name for name in before if name in batch and _checksum(batch[name]) == before[name]]
        return _Result(dict(batch), {name: parsed[name] for name in same}, relabelled, len(frames))


def _checksum(column: Column) -> object:
    """Sum up a column's values. A transform may change an array in place, so being the same object proves nothing."""
    if isinstance(column, RaggedArray):
        shapes = None if column.shapes is None else _checksum(column.shapes)
        return _checksum(column.values), _checksum(column.offsets), shapes
    if not isinstance(column, np.ndarray) or column.dtype.hasobject:
        return None
    return column.dtype, column.shape, _core.crc32c(np.ascontiguousarray(column).reshape(-1).view(np.uint8))
