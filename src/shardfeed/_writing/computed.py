"""A view whose features a function computes. It is read in batches, and its schema is learnt from what they hold."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from .._arrays import Batch
from .._base.executor import Executor
from .._base.progress import Progress
from .._base.threads import Pool
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest
from .._schema.decode import has_media
from .._schema.rows import Rows
from .._schema.specs import VarLen
from .._sources.base import row_spans
from .._sources.declared import Declared
from .records import RecordWriter
from .transformed import ROWS_WITH_PICTURES
from .views import ViewSource, flat_batch


class ComputedView:
    """A mapped view on its way into a dataset. Its function gets `batch_size` rows at a time."""

    def __init__(self, source: ViewSource, batch_size: int | None) -> None:
        self._source, self._batch_size = source, batch_size

    def write(
        self,
        destination: Destination,
        pool: Pool,
        executor: Executor,
        given: Declared,
        base: Manifest | None,
        progress: bool | None,
    ) -> None:
        """Compute the batches on `executor`, write them in order, and commit the dataset."""
        source = self._source
        read = _ViewReader(source.view).read
        tasks = (functools.partial(read, span.start, span.stop) for span in self._spans())
        with (
            Progress("Converting", source.rows, show=progress) as bar,
            closing(executor.run(tasks)) as results,
        ):
            first = next(results)  # A view without rows is not written here.
            _, sample = first
            declared = given.with_defaults(source.meaningful_specs(sample), source.class_names)
            nested = source.specs_of_nested_lists(sample)
            if base is not None:
                as_strings = dict.fromkeys(nested.keys() & base.schema.keys(), VarLen(bytes))
                base = dataclasses.replace(base, schema=base.schema | as_strings)

            def commit(manifest: Manifest) -> None:
                """Put back the specs of lists of lists, where the writer saw only strings."""
                destination.commit(dataclasses.replace(manifest, schema=manifest.schema | nested))

            with RecordWriter(destination.shard_folder, pool, declared, base) as writer:
                for count, batch in itertools.chain([first], results):
                    writer.accept_batch(flat_batch(batch))
                    writer.write_batch()
                    bar.advance(count)
                writer.commit(commit, foreign=source.foreign)

    def _spans(self) -> Iterator[range]:
        """Give the rows of each batch."""
        view, rows = self._source.view, range(self._source.rows)
        size = self._batch_size
        if size is None and _reads_media(view):
            size = ROWS_WITH_PICTURES
        if size is not None:
            return (rows[start : start + size] for start in range(0, len(rows), size))
        return (range(int(ids[0]), int(ids[-1]) + 1) for ids in row_spans(view, 0, len(rows)))


class _ViewReader:
    """A reader that holds only the view, which is all that another process needs."""

    def __init__(self, view: Rows) -> None:
        self._view = view

    def read(self, start: int, stop: int) -> tuple[int, Batch]:
        return stop - start, self._view.parsed(np.arange(start, stop))


def _reads_media(rows: Rows) -> bool:
    return has_media(rows.schema) or any(map(_reads_media, rows.bases))
