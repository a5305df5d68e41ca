"""Verifies files afresh, whatever a cache says of them, and repairs them by saving what is intact."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import ShardfeedError, SourceError, UsageError
from .._base.executor import Executor
from .._base.progress import Progress
from .._base.units import counted
from .._storage.files import File, Store
from .._storage.local import LocalFile
from .._tfrecord.damage import Damage
from .._tfrecord.index import read_index
from .._tfrecord.indexing import IndexFolder
from .._tfrecord.inflate import InflatingFile
from .._tfrecord.scan import Advance, Summary, plain_frames, scan_file, unreported
from .._tfrecord.walk import walk
from .destination import file_crc
from .discover import Discovery, FoundShard
from .manifest import MANIFEST
from .opening import find_faults


@dataclass
class Checked:
    """What checking one file found. Each fault is a sentence that names the file."""

    records: int = 0  # This counts the intact ones.
    faults: list[str] = field(default_factory=list)


def verify(
    files: Sequence[FoundShard], indexes: IndexFolder, executor: Executor, bar: Progress
) -> Iterator[Checked]:
    """Check every record of the files, and yield a result for each file. `bar` counts the files' own bytes."""
    advance = bar.advance if executor.local else unreported
    # A task for a cluster should not carry the whole manifest.
    bare = (dataclasses.replace(found, manifest=None, tfds=None) for found in files)
    tasks = [functools.partial(_check, found, advance) for found in bare]
    for found, checked in zip(files, executor.run(tasks), strict=True):
        if found.file is not None:
            if not executor.local:
                bar.advance(found.file.size)
            cached = indexes.summary(found.file) if checked.faults else None
            if cached is not None and cached.records != checked.records:
                indexes.forget(found.file)  # It decayed after it was indexed.
        yield checked


def _check(found: FoundShard, advance: Advance) -> Checked:
    if found.file is None:
        return Checked(0, _sentences(found, None))
    try:
        summary, _ = scan_file(found.file, skip=True, advance=advance)
        faults = _sentences(found, summary)
        faults += _faults_in_contents(found, summary)
        faults += _faults_in_own_files(found, found.file, check_bytes=not faults)
    except ShardfeedError as error:  # The other files are still worth checking.
        return Checked(0, [str(error)])
    return Checked(summary.records, faults)


def _sentences(found: FoundShard, summary: Summary | None) -> list[str]:
    """Return a file's faults without their advice, which a list of faults should give only once."""
    return [error.problem for error in find_faults(found, summary)]


def _faults_in_contents(found: FoundShard, summary: Summary) -> Iterator[str]:
    expected = found.expected_records
    accounted = summary.records + sum(damage.lost for damage in summary.damage)
    if summary.damage and expected is not None and accounted < expected:
        yield f"{found.path} has {counted(summary.records, 'intact record')}, and should hold {expected:,}."
    strangers = summary.survey.strangers
    if strangers and summary.survey.holds_examples:
        yield f"{found.path} holds Examples, and also {counted(strangers, 'record')} of another kind."


def _faults_in_own_files(found: FoundShard, file: File, check_bytes: bool) -> Iterator[str]:
    entry = found.entry
    if entry is None:
        return
    # The frames' checksum has covered a plain file. A compressed one can change and still inflate the same.
    packed = entry.crc32c != entry.data_crc32c
    if check_bytes and (file.size != entry.file_bytes or (packed and file_crc(file) != entry.crc32c)):
        yield f"{found.path} has intact records, but not the size and checksum that the manifest gives."
    if entry.index is not None and found.index_file is None:
        yield f"The index {entry.index} of {found.path} is missing."
    elif found.index_file is not None and read_index(found.index_file, entry.data_crc32c) is None:
        yield f"The index {found.index_file.path} is damaged, or belongs to another shard."


def repair(discovery: Discovery, store: Store, path: str, overwrite: bool, bar: Progress) -> Checked:
    """Write every intact record, in order, to one file, which is gzip if its name ends in `.gz`."""
    _refuse_output(discovery, store, path, overwrite)
    saved = Checked(0, list(discovery.gaps))
    with contextlib.ExitStack() as stack:
        output: Any = stack.enter_context(store.create(path, durable=True))
        if path.endswith(".gz"):
            from isal import igzip

            output = stack.enter_context(igzip.IGzipFile("", "wb", fileobj=output, mtime=0))
        for found in discovery.files:
            copied = _copy_intact(found, output.write, bar)
            saved.records += copied.records
            saved.faults += copied.faults
        if saved.faults and not saved.records:
            raise SourceError(f"{discovery.name} has no intact record to save. {saved.faults[0]}")
    return saved


def _refuse_output(discovery: Discovery, store: Store, path: str, overwrite: bool) -> None:
    """Refuse to repair onto a folder, a part of the input, or without `overwrite` any file that exists."""
    target = store.file(path)
    if target is None:
        if path.endswith("/") or store.list(path) is not None:
            raise UsageError(f"{path} is a folder. Give -o the name of a new file.")
        if os.path.exists(path):
            raise UsageError(f"{path} is not a regular file. Give -o the name of a new file.")
        return
    inputs = (file for found in discovery.files for file in (found.file, found.index_file) if file)
    if target.name == MANIFEST or any(_is_same(file, target) for file in inputs):
        raise UsageError(f"{path} is part of the input, which repair never changes. Give -o a new name.")
    if not overwrite:
        raise UsageError(f"{path} exists already. Give -o a new name, or pass --overwrite.")


def _is_same(one: File, other: File) -> bool:
    if isinstance(one, LocalFile) and isinstance(other, LocalFile):
        return os.path.samefile(one.absolute, other.absolute)
    return one.identity == other.identity


def _copy_intact(found: FoundShard, write: Callable[[memoryview], object], bar: Progress) -> Checked:
    if found.file is None:
        return Checked(0, _sentences(found, None))
    copied = Checked()
    frames = plain_frames(found.file)
    for run in walk(frames):
        if isinstance(run, Damage):
            copied.faults.append(run.describe(found.path))
        else:
            write(run.data)
            copied.records += len(run.starts)
            bar.advance(len(run.starts))
    if isinstance(frames, InflatingFile):
        copied.faults += [f"{found.path}, byte {at}: {why}." for at, why in sorted(frames.faults.items())]
    expected = found.expected_records
    if not copied.faults and expected not in (None, copied.records):
        copied.faults.append(
            f"{found.path} has {counted(copied.records, 'record')}, and should hold {expected:,}."
        )
    return copied
