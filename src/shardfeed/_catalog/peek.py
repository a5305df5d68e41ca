"""The first records of some files, found without reading through them or indexing them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import BinaryIO

from .. import _core
from .._base.errors import ShardfeedError, warn
from .._schema.infer import Survey, too_many_features
from .._storage.files import File
from .._tfrecord.damage import Damage
from .._tfrecord.index import IndexBuilder
from .._tfrecord.scan import walk
from .._tfrecord.shard import Shard
from .checking import plain_frames
from .discover import Discovery, Found
from .opening import Opened, Opener, find_faults


@dataclass(frozen=True)
class Peek(Opener):
    """Opens only the start of the data, so that its schema is settled just as `open` would settle it."""

    wanted: int = 0
    faults: list[ShardfeedError] = field(default_factory=list)  # What ended the records early.

    def open(self, discovery: Discovery, survey_all: bool = False) -> list[Opened]:
        for gap in discovery.gaps:
            warn(gap)
        opened, wanted = [], self.wanted
        for found in discovery.files:
            if wanted <= 0 or self.faults:
                break
            if found.file is not None:
                opened.append(self._start_of(found, found.file, wanted + (found.kept or [0])[0]))
                wanted -= len(opened[-1].kept)
            elif self.skip_damage:
                warn(f"{found.path} is missing.")
            else:
                self.faults.extend(find_faults(found, None))
        return opened

    def _start_of(self, found: Found, file: File, wanted: int) -> Opened:
        frames, marks, survey, skipped = plain_frames(file), IndexBuilder(fine=True), _core.Survey(), []
        for run in walk(frames):
            if not isinstance(run, Damage):
                try:
                    survey.add_frames(run.data, run.starts, marks.records, 1)
                except _core.Fault:
                    raise too_many_features(f"{file.path} holds") from None
                marks.add(run.starts + run.offset, run.offset + len(run.data))
            elif self.skip_damage:
                warn(f"Skipped {run.describe(file.path)}")
                skipped.append(run)
            else:
                self.faults.append(run.error(file.path))
            if marks.records >= wanted or self.faults:
                break
        index = marks.finish()
        facts = marks.records, marks.end, 0, index.frame_bytes
        shard = Shard(_Plain(frames), None, *facts, self.indexes, index=index, damage=tuple(skipped))
        return Opened(found, shard, Survey.from_core(survey))


class _Plain(File):
    """Hides that a file is being inflated, which is worth a warning only to those who read all over it."""

    def __init__(self, file: File) -> None:
        self.path, self.size, self.identity = file.path, file.size, file.identity
        self._file = file

    def read(self, offset: int, length: int) -> bytes:
        return self._file.read(offset, length)

    def open(self) -> BinaryIO:
        return self._file.open()
