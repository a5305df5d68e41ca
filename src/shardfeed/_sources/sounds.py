"""A folder of sound files, with a folder for each class. The files keep their bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

from .._arrays import Batch, BytesArray
from .._base.errors import SourceError, listing, warn
from .._base.units import counted
from .._media import BadImage
from .._schema.specs import Audio, spec_for
from .._storage.files import File
from .base import Source, SourceContext, SourceRows, fingerprint_of, job_spans
from .images import ImageFolder
from .images.find import find_images
from .images.names import named_as_note, named_as_sound


class SoundSource(Source):
    naming_feature = "path"

    def __init__(self, path: str, context: SourceContext) -> None:
        found = find_images(ImageFolder(path), context, _only_sounds)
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
        self.fingerprint = fingerprint_of([], found.files.digest, found.classes)

    def record_bytes(self) -> float:
        return float(self._sizes.mean()) + 100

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
        return SourceRows(
            columns | ({} if self._labels is None else {"label": self._labels[rows.start : rows.stop]})
        )


def _only_sounds(found: Iterable[tuple[str, File | None]], where: str) -> Iterator[tuple[str, File | None]]:
    others = []
    for name, file in found:
        if named_as_sound(name):
            yield name, file
        elif not named_as_note(name):
            others.append(name)
    if others:
        warn(
            f"Left out {counted(len(others), 'file')} in {where}, as no WAV, FLAC, Ogg or MP3: {listing(others, 5)}."
        )
