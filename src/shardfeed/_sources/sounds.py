"""A folder of sound files, with a folder for each class or a table beside them. The files keep their bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from .._arrays import Batch, BytesArray
from .._base.errors import SourceError, listing
from .._media import BadImage
from .._schema.specs import Audio, spec_for
from .._storage.listing import Listing
from .base import Source, SourceContext, SourceRows, fingerprint_of, job_spans
from .images.folders import find_in_folders
from .images.options import ImageOptions

_RECORD_OVERHEAD = 100  # About so many bytes go to a record's keys, label and path.


class SoundSource(Source):
    """Sound files as the features `audio`, `label` and `path`, and any that a table beside them adds."""

    naming_feature = "path"

    def __init__(self, listed: Listing, context: SourceContext) -> None:
        found = find_in_folders(listed, "audio", ImageOptions(listed.path), context)
        self.name, self._files, self._labels = found.name, found.files, found.labels
        if found.classless:
            loose = listing(map(found.files.name, sorted(found.classless)), 5)
            raise SourceError(
                f"In {self.name}, these are in no class's folder: {loose}.", "Move or remove them."
            )
        self.rows, self._sizes = len(found.files), found.files.sizes()
        label = {} if found.labels is None else {"label": spec_for("int64")}
        self.schema = {"audio": Audio(), **label, "path": spec_for(str)}
        self.class_names = {} if found.classes is None else {"label": found.classes}
        self._columns = found.columns
        table_digest = ""
        if found.columns is not None:
            self.schema |= found.columns.schema
            table_digest = found.columns.digest
        self.fingerprint = fingerprint_of([], found.files.digest, found.classes, table_digest)

    def record_bytes(self) -> float:
        return float(self._sizes.mean()) + _RECORD_OVERHEAD

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        spans = job_spans(start, stop, int(self.record_bytes()), lambda a, b: int(self._sizes[a:b].sum()))
        return (functools.partial(self._read, range(*span)) for span in spans)

    def _read(self, rows: range) -> SourceRows:
        sounds = []
        for row, data in zip(rows, self._files.read_all(rows), strict=True):
            if isinstance(data, BadImage):
                raise SourceError(f"{self._files.path(row)}: {data}.", "Mend or remove it.")
            sounds.append(data)
        columns: Batch = {"audio": BytesArray.from_list(sounds), "path": self._files.texts(rows)}
        if self._labels is not None:
            columns["label"] = self._labels[rows.start : rows.stop]
        described = SourceRows() if self._columns is None else self._columns.take(rows)
        return SourceRows(columns | described.columns, described.present)
