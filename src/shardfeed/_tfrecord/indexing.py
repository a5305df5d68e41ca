"""Indexes for files that came without one: built by a scan, and kept in a folder for the next time."""

from __future__ import annotations

import bisect
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._base.errors import SourceError
from .._base.stored import stored_count
from .._base.units import MiB
from .._schema.infer import Survey
from .._storage import cache
from .._storage.files import File, Store, join
from .._storage.local import LocalStore
from . import copies
from .damage import Damage
from .index import FINE_DATASET_BYTES, MALFORMED, Index, read_header, read_index
from .inflate import DamagedStream, InflatingFile, inflate_quickly
from .scan import FRAMING_BYTES, Scan, scan
from .sniff import sniff

# Up to this size, the schema comes from every record. Beyond it, from this share of each shard.
SURVEY_ALL_BYTES = 64 * MiB
_SURVEY_ONE_IN = 32
MOST_DAMAGE = 100  # One flipped bit in a gzip file can spoil every later record.
_MOST_INFLATION = 1032


@dataclass(frozen=True)
class Summary:
    """What a scan found, short of the marks."""

    compression: str | None
    records: int
    data_bytes: int  # Where the last intact frame ends.
    data_crc32c: int
    frame_bytes: int
    damage: tuple[Damage, ...]
    survey: Survey

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "survey": self.survey.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any], file_bytes: int) -> Summary:
        """Raises one of `MALFORMED` if no file of that size can be so."""
        compression, survey = stored["compression"], Survey.from_json(stored["survey"])
        most = file_bytes * {None: 1, "gzip": _MOST_INFLATION, "zlib": _MOST_INFLATION}[compression]
        data_bytes = stored_count("data_bytes", stored["data_bytes"], most)
        records = stored_count("records", stored["records"], data_bytes // FRAMING_BYTES)
        frame_bytes = stored_count("frame_bytes", stored["frame_bytes"])
        damage = tuple(Damage(*damage) for damage in stored["damage"])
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


def _ignore(_: int) -> None:
    pass


def scan_file(
    file: File,
    complete: bool,
    fine: bool,
    advance: Callable[[int], None] = _ignore,
    keep_copy: bool = True,
    give_up: bool = False,
) -> tuple[Summary, Index]:
    """Check a whole file. `advance` is told of progress, in the file's own bytes.

    With `give_up`, it stops once the damage is past `MOST_DAMAGE`, since the first of it will be raised anyway.
    """
    kind = sniff(file)
    kind.refuse_other_format(file.path)
    every = 1 if complete else _SURVEY_ONE_IN
    scanner = functools.partial(
        scan, survey_every=every, fine=fine, most_damage=MOST_DAMAGE if give_up else math.inf
    )
    if kind.compression is None:
        found = scanner(file, advance=advance)
    else:
        found = _scan_compressed(
            file, kind.compression, functools.partial(scanner, advance=_ignore), advance, keep_copy
        )
    index = found.index
    facts = int(index.records[-1]), int(index.offsets[-1]), found.data_crc, index.frame_bytes
    return Summary(kind.compression, *facts, tuple(found.damage), found.survey), index


def _scan_compressed(
    file: File,
    compression: str,
    scanner: Callable[[File], Scan],
    advance: Callable[[int], None],
    keep_copy: bool,
) -> Scan:
    told = 0

    def pieces() -> Iterator[bytes]:
        nonlocal told
        for piece, used in inflate_quickly(file, compression):
            advance(used)
            told += used
            yield piece

    with contextlib.suppress(DamagedStream):
        if keep_copy and (copy := copies.save_copy(file, pieces(), file.size // 2)) is not None:
            copy.path = file.path
            return scanner(copy)
    inflating = InflatingFile(file, compression, spacing=max(MiB, file.size // 64))
    found = scanner(inflating)
    advance(file.size - told)
    for offset, problem in sorted(inflating.faults.items()):
        _note_stream_fault(found, offset, problem)
    return found


def _note_stream_fault(found: Scan, offset: int, problem: str) -> None:
    """Explain the damaged frame that a fault in the stream caused, or report the fault if it hit none."""
    before = bisect.bisect_right(found.damage, offset, key=lambda damage: damage.offset)
    if before and found.damage[before - 1].lost:
        damage = found.damage[before - 1]
        if "stream" not in damage.problem:
            found.damage[before - 1] = damage._replace(problem=f"{damage.problem}, and {problem}")
        return
    mark = max(bisect.bisect_right(found.index.offsets, offset) - 1, 0)
    record, start = int(found.index.records[mark]), int(found.index.offsets[mark])
    if found.index.frame_bytes:
        record += (offset - start) // found.index.frame_bytes
        start = record * found.index.frame_bytes
    found.damage.insert(before, Damage(record, start, problem, lost=0))


@dataclass(frozen=True)
class IndexFolder:
    """Holds indexes under their files' identities, so a file that changes gets a new one."""

    store: Store
    folder: str
    required: bool = False  # The user chose it, so failing to write there is an error.

    @classmethod
    def default(cls) -> IndexFolder:
        return cls(LocalStore(), cache.cache_folder("indexes"))

    def _path(self, file: File) -> str:
        return join(self.folder, cache.cache_key(file) + ".index")

    def summary(self, file: File, complete: bool) -> Summary | None:
        """What is known already. With `complete`, only if its survey covered every record."""
        with contextlib.suppress(SourceError, *MALFORMED):
            if (stored := self.store.file(self._path(file))) and (header := read_header(stored)):
                summary = Summary.from_json(header, file.size)
                return None if complete and summary.survey.records < summary.records else summary
        return None

    def index(self, file: File, data_crc: int) -> Index | None:
        with contextlib.suppress(SourceError):
            if stored := self.store.file(self._path(file)):
                return read_index(stored, data_crc)
        return None

    def build(
        self,
        file: File,
        complete: bool,
        dataset_bytes: int,
        advance: Callable[[int], None] = _ignore,
        give_up: bool = False,
    ) -> tuple[Summary, Index, bool]:
        """Scan the file, unless another process just has. Also says whether the index is stored."""
        with cache.one_at_a_time(cache.cache_key(file)):
            summary = self.summary(file, complete)
            if (
                summary is not None
                and (index := self.index(file, summary.data_crc32c))
                and index.spans(summary.records, summary.data_bytes)
            ):
                advance(file.size)
                return summary, index, True
            summary, index = scan_file(
                file, complete, dataset_bytes <= FINE_DATASET_BYTES, advance, True, give_up
            )
            file.read(0, 1)  # Raises if the file changed during the scan.
            return summary, index, self.save(file, summary, index, give_up)

    def save(self, file: File, summary: Summary, index: Index, give_up: bool = False) -> bool:
        if give_up and len(summary.damage) >= MOST_DAMAGE:
            return False  # The scan did not finish.
        try:
            self.store.write_whole(self._path(file), index.to_bytes(summary.to_json()))
        except SourceError:
            if self.required:
                raise
            return False
        return True

    def forget(self, file: File) -> None:
        """For when reading contradicts what the scan found."""
        file.forget()
        copies.drop_copy(file)
        with contextlib.suppress(SourceError):
            self.store.delete(self._path(file))
