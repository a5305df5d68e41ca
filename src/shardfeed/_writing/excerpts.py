"""Some rows of a source as records, for a look at it without converting it all."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._arrays import offsets_of
from .._base.executor import Executor
from .._catalog.destination import Target
from .._dataset.dataset import records_of
from .._dataset.records import Records
from .._sources.base import Source, SourceContext, SourceRows
from .._sources.declared import Declared
from .._storage.local import LocalStore
from .convert import Conversion
from .encoder import Encoder

# This chooses the rows, from the whole source and the estimated size of one of its records.
ChooseRows = Callable[[Source, float], Sequence[range]]


class Excerpt(NamedTuple):
    """Some rows as records, and the whole source that they came from."""

    records: Records
    source: Source


@contextlib.contextmanager
def excerpt_of(given: Any, context: SourceContext, choose: ChooseRows) -> Iterator[Excerpt]:
    """Convert the chosen rows into a temporary folder, which lasts as long as the `with` block."""
    with tempfile.TemporaryDirectory(prefix="shardfeed-") as folder:
        conversion = Conversion(Target(LocalStore(), folder), context, Declared(), Executor())
        source = conversion.survey(given)
        assert isinstance(source, Source)  # Only objects in memory can be mere iterables.
        spans = choose(source, Encoder(source, context.select, Declared()).record_bytes())
        dataset = conversion.run(_SourceExcerpt(source, spans))
        conversion.report_left_out()
        yield Excerpt(dataclasses.replace(records_of(dataset), name=source.name), source)


class _SourceExcerpt(Source):
    """Some runs of another source's rows, end to end."""

    def __init__(self, source: Source, spans: Sequence[range]) -> None:
        self._source, self._spans = source, spans
        self._first_rows = offsets_of([len(span) for span in spans]).tolist()
        self.name, self.rows, self.schema = source.name, self._first_rows[-1], source.schema
        self.class_names, self.foreign = source.class_names, source.foreign
        self.checks_files, self.naming_feature = source.checks_files, source.naming_feature

    def record_bytes(self) -> float:
        return 1  # It decides only how the work is cut into shards, and one shard will do.

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        for span, first in zip(self._spans, self._first_rows, strict=False):
            wanted = span[max(start - first, 0) : max(stop - first, 0)]
            if wanted:
                yield from self._source.jobs(wanted.start, wanted.stop)
