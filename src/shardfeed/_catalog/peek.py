"""Opens the first records of some files, without reading through them or indexing them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .._base.errors import ShardfeedError, warn
from .._storage.files import File
from .._tfrecord.scan import plain_frames, scan_frames
from .._tfrecord.shard import Shard
from .._tfrecord.walk import Blocks
from .discover import Discovery, FoundShard
from .opening import Opened, Opener, find_faults, gaps_error


@dataclass(frozen=True)
class Peek(Opener):
    """Opens only the start of the data, so that its schema is settled just as `open` would settle it."""

    wanted: int = 0
    faults: list[ShardfeedError] = field(
        default_factory=list
    )  # What the caller raises, once it has shown the records.

    def open(self, discovery: Discovery) -> list[Opened]:
        opened = []
        wanted = self.wanted
        for found in discovery.files:
            if wanted <= 0 or self.faults:
                break
            if found.file is not None:
                before_slice = found.kept[0] if found.kept else 0
                opened.append(self._start_of(found, found.file, before_slice + wanted))
                wanted -= len(opened[-1].kept)
            elif self.skip_damage:
                warn(f"{found.path} is missing.")
            else:
                self.faults.extend(find_faults(found, None))
        if self.skip_damage:
            for gap in discovery.gaps:
                warn(gap)
        elif discovery.gaps:
            self.faults.append(gaps_error(discovery.gaps))
        return opened

    def _start_of(self, found: FoundShard, file: File, wanted: int) -> Opened:
        frames = plain_frames(file)
        summary, index = scan_frames(frames, True, self.skip_damage, enough_records=wanted)
        for damage in summary.damage:
            if self.skip_damage:
                warn(f"Skipped {damage.describe(file.path)}")
            else:
                self.faults.append(damage.error(file.path))
        # `Blocks` hides that a file is being inflated, which is worth a warning only to those who read all over it.
        shard = Shard.described(Blocks(frames), None, summary, self.indexes)
        skipped = tuple(summary.damage) if self.skip_damage else ()
        return Opened(found, replace(shard, index=index, damage=skipped), summary.survey)
