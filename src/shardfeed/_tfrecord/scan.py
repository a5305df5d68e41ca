"""Scans a whole file for its index, its features and its damage."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._base.stored import stored_count
from .._base.units import MiB
from .._schema.infer import RecordSurvey, too_many_features
from .._storage.files import File
from . import copies
from .damage import Damage
from .index import Index, IndexBuilder
from .inflate import DamagedStream, InflatingFile, inflate_quickly
from .sniff import compression_of
from .walk import FRAMING_BYTES, walk

Advance = Callable[[int], None]  # It is told of each further amount of work that is done.

MOST_INFLATION = 1032  # Deflate cannot expand data by more than this.


@dataclasses.dataclass(frozen=True)
class Summary:
    """All that a scan found but the index itself."""

    compression: str | None
    records: int
    data_bytes: int  # Where the last intact frame ends.
    data_crc32c: int  # The CRC of the intact frames, end to end.
    frame_bytes: int
    damage: list[Damage]
    survey: RecordSurvey

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "survey": self.survey.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any], file_bytes: int) -> Summary:
        """Read a stored summary. If it cannot be true of a file of this size, raise one of `MALFORMED`."""
        compression = stored["compression"]
        survey = RecordSurvey.from_json(stored["survey"])
        most = file_bytes * {None: 1, "gzip": MOST_INFLATION, "zlib": MOST_INFLATION}[compression]
        data_bytes = stored_count("data_bytes", stored["data_bytes"], most)
        records = stored_count("records", stored["records"], data_bytes // FRAMING_BYTES)
        frame_bytes = stored_count("frame_bytes", stored["frame_bytes"])
        damage = [Damage(*damage) for damage in stored["damage"]]
        short = not (compression or damage) and data_bytes < file_bytes
        if short or (frame_bytes and frame_bytes * records != data_bytes) or (data_bytes and not records):
            raise ValueError("its sizes do not add up")
        stored_count("strangers", survey.strangers, stored_count("surveyed", survey.records, records))
        for (name, _), facts in survey.facts.items():
            if not (isinstance(name, str) and all(type(number) is int for number in facts)):
                raise ValueError("a feature is malformed")
            for number in (*facts[:5], max(facts.longest_row, facts.longest_string, 0)):
                stored_count(name, number, data_bytes)
        for place in damage:
            for number in (place.record, place.offset, place.lost):
                stored_count("damage", number)
        crc = stored_count("data_crc32c", stored["data_crc32c"], 2**32 - 1)
        return cls(compression, records, data_bytes, crc, frame_bytes, damage, survey)


def unreported(amount: int) -> None:
    """Ignore progress. This is the `Advance` of work that nobody watches."""


def scan_frames(
    frames: File,
    fine: bool,
    skip: bool,
    advance: Advance = unreported,
    enough_records: float = math.inf,
) -> tuple[Summary, Index]:
    """Index a file of plain frames, and survey every record. Without `skip`, stop at the first damage."""
    builder = IndexBuilder(fine)
    survey = _core.Survey()
    crc = 0
    damage = []
    for found in walk(frames):
        if isinstance(found, Damage):
            damage.append(found)
        else:
            try:
                survey.add_frames(found.data, found.starts)
            except _core.Fault:
                raise too_many_features(f"{frames.path} holds") from None
            crc = _core.crc32c(found.data, crc)
            builder.add(np.frombuffer(found.data, np.uint8), found.starts + found.offset)
            advance(len(found.data))
        if (damage and not skip) or builder.records >= enough_records:
            break
    index = builder.finish()
    facts = builder.records, builder.end, crc, index.frame_bytes
    return Summary(None, *facts, damage, RecordSurvey.from_core(survey)), index


def scan_file(
    file: File,
    fine: bool = False,
    skip: bool = False,
    advance: Advance = unreported,
    keep_copy: bool = False,
) -> tuple[Summary, Index]:
    """Do as `scan_frames` does for a file that may be compressed. `advance` is told of the file's own bytes."""
    scan = functools.partial(scan_frames, fine=fine, skip=skip)
    compression = compression_of(file)
    if compression is None:
        return scan(file, advance=advance)
    told = 0
    copy = None

    def pieces() -> Iterator[bytes]:
        nonlocal told
        for piece, used in inflate_quickly(file, compression):
            advance(used)
            told += used
            yield piece

    with contextlib.suppress(DamagedStream):
        copy = copies.save_copy(file, pieces(), file.size // 2) if keep_copy else None
    if copy is not None:
        copy.path = file.path
    inflating = _inflating(file, compression)
    summary, index = scan(copy or inflating)
    advance(file.size - told)
    for offset, problem in sorted(inflating.faults.items()):
        _note_stream_fault(summary.damage, index, offset, problem)
    return dataclasses.replace(summary, compression=compression), index


def plain_frames(file: File) -> File:
    """Return a file that gives the plain frames of this one, and inflates them if need be, without a copy."""
    compression = compression_of(file)
    return file if compression is None else _inflating(file, compression)


def _inflating(file: File, compression: str) -> InflatingFile:
    return InflatingFile(file, compression, spacing=max(MiB, file.size // 64))


def _note_stream_fault(found: list[Damage], index: Index, offset: int, problem: str) -> None:
    """Explain the damaged frame that a fault in the stream caused, or report the fault if it hit none."""
    before = bisect.bisect_right(found, offset, key=lambda damage: damage.offset)
    if before and found[before - 1].lost:
        damage = found[before - 1]
        if "stream" not in damage.problem:
            found[before - 1] = damage._replace(problem=f"{damage.problem}, and {problem}")
        return
    mark = max(bisect.bisect_right(index.offsets, offset) - 1, 0)
    record = int(index.records[mark])
    start = int(index.offsets[mark])
    if index.frame_bytes:
        record += (offset - start) // index.frame_bytes
        start = record * index.frame_bytes
    found.insert(before, Damage(record, start, problem, lost=0))
