"""Arrays that are read where they lie: in .npy files, an uncompressed .npz, or contiguous HDF5."""

from __future__ import annotations

import copy
import functools
import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .. import _core
from .._arrays import Array, Batch, offsets_of, row_of
from .._base.cost import LONE_RECORD_BYTES, WIDEST_GAP_BYTES, slowest
from .._base.errors import ShardfeedError, SourceError
from .._base.units import KiB, MiB
from .._catalog.history import History, WrittenShard
from .._order.selection import Span
from .._schema.rows import Footprint, RowFault, Sliceable, fault_at, row_at_fault
from .._schema.spec import Schema
from .._storage.files import File, read_across
from .._storage.local import LocalFile, changed_error
from .._storage.memory import outgrows_memory
from .._storage.placed import PlacedArray
from .records import Stored, digest

_LOCAL_GAP_BYTES = 4 * KiB  # Reading through so much costs less than another read.
_SAMPLED_BYTES = KiB
# Labels beside large rows would cost a read each. So an array that is this small a part is fetched whole, once.
_MOST_KEPT_BYTES = 16 * MiB
_MOST_KEPT_SHARE = 1 / 16
_REQUESTS_FOR_DIRECT_READS = 2


class _ArrayReader:
    """A reader of one array's rows, by their ids. With `is_kept`, it holds the whole array in memory."""

    def __init__(self, array: PlacedArray, is_kept: bool = False) -> None:
        self.array = array
        self.row_bytes = array.row_bytes
        self._is_kept = is_kept
        self.starts = offsets_of([extent.rows for extent in array.extents])
        self.files = [extent.file for extent in array.extents]
        self.cost = slowest(file.cost for file in self.files)
        self._is_local = all(isinstance(file, LocalFile) for file in self.files)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ArrayReader, (self.array, self._is_kept)

    @functools.cached_property
    def _in_core(self) -> _core.ArrayFiles:
        offsets = np.array([extent.offset for extent in self.array.extents], np.int64)
        return _core.ArrayFiles(list(map(_version, self.files)), offsets, self.starts, self.row_bytes)

    @functools.cached_property
    def _whole(self) -> Array:
        return self._from_files(np.arange(self.starts[-1]), 0, direct=False)

    def read(self, ids: Array, gap_bytes: int, direct: bool) -> Array:
        """Return the bytes of these rows, end to end."""
        if not self.row_bytes:
            return np.empty(0, np.uint8)
        if self._is_kept:
            if self._is_local:
                self._from_files(ids[:1], 0, direct=False)  # It notices a file that has changed.
            return _core.take_rows([self._whole], self.row_bytes, ids)
        return self._from_files(ids, gap_bytes, direct)

    def _from_files(self, ids: Array, gap_bytes: int, direct: bool) -> Array:
        plan = ids, gap_bytes, self.cost.read_bytes
        try:
            if self._is_local:
                return self._in_core.read(*plan, direct)
            ranges = [(self.files[number], at, length) for number, at, length in self._in_core.ranges(*plan)]
            return self._in_core.copy(*plan, [np.frombuffer(data, np.uint8) for data in read_across(ranges)])
        except _core.Fault as fault:
            code, row, number, _ = fault.args
            path = self.files[row_of(self.starts, ids[row])].path
            if code == "io":
                raise SourceError(f"Cannot read {path}: {os.strerror(number)}.") from None
            raise changed_error(path) from None

    @functools.cached_property
    def checksums(self) -> list[int]:
        """Return a CRC for each extent: the one that its file states, or else one of its start, middle and end."""
        samples = []
        for file, offset, rows, crc in self.array.extents:
            size = rows * self.row_bytes if crc is None else 0
            length = min(size, _SAMPLED_BYTES)
            starts = sorted({0, (size - length) // 2, size - length}) if size else []
            samples.append([(file, offset + start, length) for start in starts])
        contents = iter(read_across([request for sample in samples for request in sample]))
        return [
            extent.crc or _core.crc32c(b"".join(itertools.islice(contents, len(sample))))
            for extent, sample in zip(self.array.extents, samples, strict=True)
        ]


def _version(file: File) -> tuple[bytes, int, int, int]:
    """Return what the core checks before it reads a file.

    There are no checksums to go by, so a file counts as replaced whenever its inode has changed.
    """
    if isinstance(file, LocalFile):
        return os.fsencode(file.absolute), file.size, file.modified_ns, file.changed_ns
    return b"", file.size, -1, -1


@dataclass(frozen=True)
class _RowBytes:
    """Fetched rows. Each array has blocks of rows, which hold `held` in all, and `picks` count through those.

    Without picks, it is all of them in order.
    """

    blocks: tuple[list[Array], ...]
    held: int
    picks: Array | None = None

    def __len__(self) -> int:
        return self.held if self.picks is None else len(self.picks)

    def slice(self, start: int, stop: int, /) -> Self:
        if (start, stop) == (0, len(self)):
            return self
        picks = np.arange(start, stop) if self.picks is None else self.picks[start:stop]
        return type(self)(self.blocks, self.held, picks)

    def take(self, rows: Array, /) -> Self:
        return type(self)(self.blocks, self.held, rows if self.picks is None else self.picks[rows])

    @classmethod
    def join(cls, pieces: Sequence[Self], /) -> Self:
        by_array = zip(*(piece.blocks for piece in pieces), strict=True)
        blocks = tuple([block for some in array for block in some] for array in by_array)
        *firsts, held = offsets_of([piece.held for piece in pieces]).tolist()
        if all(piece.picks is None for piece in pieces):
            return cls(blocks, held)
        picks = [
            first + (np.arange(piece.held) if piece.picks is None else piece.picks)
            for first, piece in zip(firsts, pieces, strict=True)
        ]
        return cls(blocks, held, np.concatenate(picks))

    def bytes_of(self, number: int, row_bytes: int) -> Array:
        """Return one array's rows, end to end. Rows that were just read for this purpose are not copied."""
        blocks = self.blocks[number]
        if not row_bytes or (self.picks is None and len(blocks) == 1):
            return blocks[0]
        return _core.take_rows(blocks, row_bytes, np.arange(self.held) if self.picks is None else self.picks)


class InPlace(Stored):
    """Rows that are read from arrays where they lie. Their files have no checksum for each row."""

    def __init__(self, name: str, arrays: Sequence[PlacedArray], schema: Schema) -> None:
        self.name = name
        self.schema = schema
        self.class_names = {}
        rows = sum(extent.rows for extent in arrays[0].extents)
        row_bytes = sum(array.row_bytes for array in arrays)
        most_kept = min(_MOST_KEPT_BYTES / max(rows, 1), _MOST_KEPT_SHARE * row_bytes)
        self._all_readers = self._readers = [
            _ArrayReader(array, array.row_bytes <= most_kept) for array in arrays
        ]
        self.selection = Span(range(rows))

    def __len__(self) -> int:
        return self.selection.size

    @functools.cached_property
    def histories(self) -> tuple[History, ...]:  # type: ignore[override]
        """Return a history such as converted shards have, so that splits can number these records.

        The files of the first array stand for shards. Each is known by the checksums of all that it is beside.
        """
        first = self._all_readers[0]
        shards = []
        for start, stop in itertools.pairwise(first.starts.tolist()):
            if start < stop:
                checksums = [one.checksums[row_of(one.starts, start)] for one in self._all_readers]
                crc = _core.crc32c(repr(checksums).encode())
                shards.append(WrittenShard(stop - start, crc, 0, (range(stop - start),)))
        return (History(tuple(shards)),)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Hash the contents and not the paths, so that a state also fits a copy of the files."""
        return digest("in place", [(one.starts.tolist(), one.checksums) for one in self._all_readers])

    @functools.cached_property
    def identity(self) -> str:
        """Hash the files' identities.

        The fingerprint sees only some bytes, which is too little for a cache to go by.
        """
        extents = [
            (one.file.identity, one.offset) for reader in self._readers for one in reader.array.extents
        ]
        return digest(extents, self.schema)

    @functools.cached_property
    def footprint(self) -> Footprint:
        row_bytes = sum(reader.row_bytes for reader in self._readers)
        files = {file.identity: file for reader in self._readers for file in reader.files}
        cost = slowest(reader.cost for reader in self._readers)
        return Footprint(
            max(row_bytes, 1),
            # A direct read only waits, so rows are fetched beside the threads that make batches.
            cost._replace(requests=_REQUESTS_FOR_DIRECT_READS) if self._is_direct else cost,
            len(files),
            row_bytes * len(self),
            waste_bytes=cost.page_bytes,
            stays_cached=not cost.metered or cost.cache_bytes >= row_bytes * len(self),
        )

    @functools.cached_property
    def _is_direct(self) -> bool:
        """Return whether large reads bypass the page cache."""
        is_local = not any(reader.cost.waits for reader in self._readers)
        return is_local and outgrows_memory(len(self) * sum(reader.row_bytes for reader in self._readers))

    def select(self, names: Iterable[str]) -> Self:
        narrower: Self = copy.copy(self)
        for cached in ("footprint", "identity", "_is_direct", "_unfinished"):
            vars(narrower).pop(cached, None)
        narrower.schema = {name: self.schema[name] for name in self.known(names)}
        narrower._readers = [
            one for one in self._readers if not narrower.schema.keys().isdisjoint(one.array.features)
        ]
        return narrower

    def fetch(self, ids: Array, density: float = 1.0) -> _RowBytes:
        picks = None
        is_small = self.footprint.row_bytes < LONE_RECORD_BYTES
        if is_small and (ids[1:] < ids[:-1]).any():  # Neighbours can then share a read.
            rising = ids.argsort()
            picks = np.empty_like(ids)
            picks[rising] = np.arange(len(ids))
            ids = ids[rising]
        blocks = [one.read(ids, _gap_bytes(one, density), self._is_direct) for one in self._readers]
        return _RowBytes(tuple([block] for block in blocks), len(ids), picks)

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, _RowBytes)
        batch: Batch = {}
        for number, reader in enumerate(self._readers):
            array, data = reader.array, fetched.bytes_of(number, reader.row_bytes)
            values = np.ndarray((len(fetched), *array.shape), array.dtype, data)
            batch |= {name: make(values) for name, make in array.features.items() if name in self.schema}
        return {name: batch[name] for name in self.schema}

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        return fault_at(f"{self.name}, row {ids[row_at_fault(fault)]}", fault)


def _gap_bytes(reader: _ArrayReader, density: float) -> int:
    """Return the widest gap between rows that one read goes through.

    Over a network it is wide enough to bridge the rows left out of a block, but not the way to another rank's.
    """
    if not reader.cost.metered:
        return _LOCAL_GAP_BYTES
    if reader.row_bytes >= LONE_RECORD_BYTES or density >= 1:
        return 0
    return int(min(8 * reader.row_bytes / max(density, 1e-9), WIDEST_GAP_BYTES))
