"""Turns the files that were found into shards that can be read: indexed, checked, and accounted for."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from .._base.errors import CorruptRecordError, ShardfeedError, SourceError, UsageError, listing, warn
from .._base.executor import Executor
from .._base.progress import Progress
from .._base.threads import run_in_order
from .._base.units import counted
from .._schema.infer import RecordSurvey
from .._storage.files import File, PathLike, StorageOptions
from .._storage.paths import store_for
from .._tfrecord.damage import OTHER_RECORDS, Damage
from .._tfrecord.index import FINE_DATASET_BYTES, Index
from .._tfrecord.indexing import IndexFolder
from .._tfrecord.scan import Summary, scan_file
from .._tfrecord.shard import Shard
from .discover import Discovery, FoundShard


@dataclass
class Opened:
    """One file that can be read, with what discovery and a scan found."""

    found: FoundShard
    shard: Shard
    survey: RecordSurvey | None  # None if it was not scanned.

    @property
    def kept(self) -> range:
        """Its records that are in the dataset."""
        kept = self.found.kept
        if kept is None:
            return range(self.shard.records)
        if self.shard.damage and len(kept) != self.found.expected_records:
            # The records after the damage would cross the slice's edge, from training to test perhaps.
            raise SourceError(
                f"The slice ends inside {self.found.path}, which is damaged.", "Slice by [:Nshard]."
            )
        return range(self.shard.records)[kept.start : kept.stop]


@dataclass(frozen=True)
class Opener:
    """Opens the files of a `Discovery`. It scans those that have no manifest, or do not match theirs."""

    indexes: IndexFolder
    skip_damage: bool = False
    executor: Executor = dataclasses.field(default_factory=Executor)
    progress: bool | None = None

    @classmethod
    def of(cls, on_damage: str, index_dir: PathLike | None, storage_options: StorageOptions) -> Self:
        """Make an opener from the options as the library and the commands take them."""
        if on_damage not in ("raise", "skip"):
            raise UsageError(f"on_damage must be 'raise' or 'skip', not {on_damage!r}.")
        if index_dir is None:
            return cls(IndexFolder.default(), on_damage == "skip")
        store, folder = store_for(index_dir, storage_options)
        return cls(IndexFolder(store, store.absolute(folder), required=True), on_damage == "skip")

    def on(self, executor: Executor) -> Self:
        return dataclasses.replace(self, executor=executor)

    def open(self, discovery: Discovery) -> list[Opened]:
        """Open the files. Any loss is an error, unless skipping was asked for: then a warning accounts for it."""
        if discovery.gaps and not self.skip_damage:
            raise gaps_error(discovery.gaps)
        for gap in discovery.gaps:
            warn(gap)
        # Skipping has to know all damage beforehand, or lengths and positions could not be promised.
        unknown = [found for found in discovery.files if self.skip_damage or not _matches_manifest(found)]
        summaries = self.summaries([found.file for found in unknown if found.file is not None])
        opened = []
        faults = []
        lost = 0
        for found in discovery.files:
            summary, index = summaries.get(id(found.file), (None, None))
            errors = find_faults(found, summary) if summary or found.file is None else []
            if errors and not self.skip_damage:
                raise errors[0]
            faults += errors
            if errors and _holds_other_records(found, summary):
                lost += found.expected_records or 0  # To skip it is to leave it out, as if it were missing.
                continue
            if errors:
                lost += _lost_records(found, summary)
            if found.file is not None:
                shard = self._shard(found, found.file, summary if errors or not found.entry else None, index)
                opened.append(Opened(found, shard, summary.survey if summary else None))
        if faults:
            examples = listing((fault.problem for fault in faults), 3)
            warn(
                f"Skipped {counted(lost, 'damaged or missing record')} (at least) in {discovery.name}: {examples}"
            )
        return opened

    def _shard(self, found: FoundShard, file: File, summary: Summary | None, index: Index | None) -> Shard:
        if summary is not None:
            shard = Shard.described(file, summary.compression, summary, self.indexes)
            return dataclasses.replace(shard, index=index, damage=tuple(summary.damage))
        assert found.entry is not None and found.manifest is not None
        shard = Shard.described(file, found.manifest.compression, found.entry, self.indexes)
        return dataclasses.replace(
            shard,
            index_file=found.index_file,
            index_is_lost=found.entry.index is not None and found.index_file is None,
            ending=bytes.fromhex(found.entry.ending),
        )

    def summaries(self, files: Sequence[File]) -> dict[int, tuple[Summary, Index | None]]:
        """Scan files, unless that was done before, and return their summaries by each file's `id`.

        An index comes too if there was nowhere to store it.
        """
        total = sum(file.size for file in files)
        lookups = [functools.partial(self.indexes.summary, file) for file in files]
        known = run_in_order(lookups, self.indexes.store.cost.requests)
        found: dict[int, tuple[Summary, Index | None]]
        found = {id(file): (summary, None) for file, summary in zip(files, known, strict=True) if summary}
        todo = [file for file in files if id(file) not in found]
        options = total <= FINE_DATASET_BYTES, self.skip_damage
        with Progress("Indexing", sum(file.size for file in todo), "bytes", self.progress) as bar:
            if self.executor.local:
                builds = [functools.partial(self.indexes.build, file, *options, bar.advance) for file in todo]
                for file, (summary, index, stored) in zip(todo, self.executor.run(builds), strict=True):
                    found[id(file)] = summary, None if stored else index
                return found
            # A worker's default folder is on its own machine, so the index is stored from here.
            scans = [functools.partial(scan_file, file, *options) for file in todo]
            for file, (summary, index) in zip(todo, self.executor.run(scans), strict=True):
                stored = self.indexes.save(file, summary, index, self.skip_damage)
                found[id(file)] = summary, None if stored else index
                bar.advance(file.size)
        return found


def gaps_error(gaps: list[str]) -> SourceError:
    """Return the error for series that lack shards, each of which is described by a sentence."""
    return SourceError(
        " ".join(gaps[:3]),
        "Fetch what is missing. To read only what is there, pass on_damage='skip', or a list of the files.",
    )


def _matches_manifest(found: FoundShard) -> bool:
    return found.file is not None and found.entry is not None and found.file.size == found.entry.file_bytes


def _holds_other_records(found: FoundShard, summary: Summary | None) -> bool:
    """Whether a shard is intact and no shorter than its manifest says, and yet is not that shard."""
    if summary is None or found.entry is None or summary.damage:
        return False
    return summary.records >= found.entry.records and summary.data_crc32c != found.entry.data_crc32c


def _lost_records(found: FoundShard, summary: Summary | None) -> int:
    if found.expected_records is None:
        return sum(damage.lost for damage in summary.damage) if summary else 0
    return max(found.expected_records - (summary.records if summary else 0), 0)


def find_faults(found: FoundShard, summary: Summary | None) -> list[ShardfeedError]:
    """Return what a scan, and whatever describes the file, say is wrong with it. No summary means no file."""
    expected = found.expected_records
    if summary is None:
        problem = (
            f"{found.path} is missing, with the {counted(expected or 0, 'record')} that the manifest lists."
        )
        return [CorruptRecordError(problem, found.path, 0, 0, "Fetch it again, or pass on_damage='skip'.")]
    damage = list(summary.damage)
    if not damage and expected is not None and summary.records < expected:
        problem = f"the file is cut there, and should hold {counted(expected, 'record')}"
        damage.append(Damage(summary.records, summary.data_bytes, problem))
    elif not damage and expected is not None and summary.records > expected:
        problem = f"the file holds {counted(summary.records, 'record')}, and should hold {expected:,}"
        damage.append(Damage(0, 0, problem))
    elif not damage and found.entry is not None and summary.data_crc32c != found.entry.data_crc32c:
        damage.append(OTHER_RECORDS)
    return [fault.error(found.path) for fault in damage]
