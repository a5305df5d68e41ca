"""A shard's index: its marks, which are the offsets of some records, and its witnesses (see witnesses.py).

docs/format.md describes the file.
"""

from __future__ import annotations

import contextlib
import json
import os
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array
from .._base.stored import load_json, stored_count
from .._base.units import KiB, MiB
from .._storage.files import File
from .walk import FRAMING_BYTES
from .witnesses import NO_WITNESSES, WitnessChooser, Witnesses

_MAGIC = b"SFINDEX\n"
_VERSION = 2  # Version 1 has no witnesses.
_PREAMBLE = struct.Struct("<8sIII")  # Magic, version, then the size and CRC of the JSON header.

# JSON of another shape than ours leads to one of these.
MALFORMED = (ValueError, TypeError, LookupError)

_MOST_SHARD_BYTES = 2**58
_COARSE_SPACING = 8 * KiB
_FINE_SPACING = 256
# Small data is read in small blocks, which need close marks, and can afford them.
FINE_DATASET_BYTES = 256 * MiB
_FINE_MARKS = 16384
# In our own gzip shards, inflating can start about this often.
SEGMENT_BYTES = 32 * KiB


def mark_spacing(shard_bytes: int, dataset_bytes: int) -> int:
    """Return about how far apart a plain shard's marks are, at most."""
    if dataset_bytes > FINE_DATASET_BYTES:
        return _COARSE_SPACING
    return min(max(2 * shard_bytes // _FINE_MARKS, _FINE_SPACING), _COARSE_SPACING)


def estimate_index_bytes(records: int, shard_bytes: int) -> int:
    """Estimate the size of the index of a plain shard in a large dataset, whose frames differ in size."""
    return 8 * min(records, shard_bytes // _COARSE_SPACING)


@dataclass(frozen=True)
class Index:
    """Tells where a shard's records are. Mark `i` says that record `records[i]` starts at `offsets[i]`.

    The last mark is the count and the end.
    Frames lie end to end from each mark. Where all have one size, `frame_bytes`, two marks are enough.
    In our own gzip shards, `packed_offsets[i]` is where inflating can start to reach mark `i`.
    """

    records: Array
    offsets: Array
    frame_bytes: int = 0
    packed_offsets: Array | None = None
    witnesses: Witnesses = NO_WITNESSES

    @classmethod
    def uniform(cls, records: int, frame_bytes: int) -> Index:
        """Return the index of a shard whose frames all have one size."""
        return cls(np.array([0, records]), np.array([0, records * frame_bytes]), frame_bytes)

    def spans(self, records: int, data_bytes: int) -> bool:
        """Whether this index ends at that count of records and that size."""
        return (int(self.records[-1]), int(self.offsets[-1])) == (records, data_bytes)

    def with_witnesses(self, witnesses: Witnesses) -> Index:
        return Index(self.records, self.offsets, self.frame_bytes, self.packed_offsets, witnesses)

    def mapped(self, path: str = "", size: int = 0, modified_ns: int = -1) -> _core.ShardMap:
        """Return the index in the core's form.

        With a `path`, the core reads that file while it has this size and time.
        """
        spacing = _COARSE_SPACING if self.packed_offsets is None else SEGMENT_BYTES
        marks = self.records, self.offsets, self.frame_bytes
        return _core.ShardMap(*marks, os.fsencode(path), size, modified_ns, spacing, *self.witnesses)

    def to_bytes(self, header: dict[str, Any]) -> bytes:
        columns = self.records, self.offsets, self.packed_offsets
        marks_layout, marks = _stored_table([column for column in columns if column is not None])
        witnesses_layout, witnesses = _stored_table(list(self.witnesses))
        layouts = {"marks": marks_layout, "witnesses": witnesses_layout}
        text = json.dumps({**header, "frame_bytes": self.frame_bytes, **layouts}).encode()
        return _PREAMBLE.pack(_MAGIC, _VERSION, len(text), _core.crc32c(text)) + text + marks + witnesses


def _stored_table(rows: list[Array]) -> tuple[dict[str, Any], bytes]:
    """Return what the header says of a table, and the table's bytes."""
    table = np.stack(rows)
    dtype = "<u4" if table.max(initial=0) < 2**32 else "<u8"
    body = table.astype(dtype).tobytes()
    return {"dtype": dtype, "shape": table.shape, "crc32c": _core.crc32c(body)}, body


def read_header(file: File) -> dict[str, Any] | None:
    """Read an index's header. Return None if it is damaged or of an unknown version, as it can be built again."""
    start = file.read(0, 16 * KiB)
    needed = _PREAMBLE.size + int.from_bytes(start[12:16], "little")
    if len(start) < needed <= file.size:
        start = file.read(0, needed)
    return _parse_header(start)[0]


def read_index(file: File, data_crc: int) -> Index | None:
    return parse_index(file.read(0, file.size), data_crc)


def parse_index(content: bytes, data_crc: int) -> Index | None:
    """Parse an index. Return None if it is damaged or impossible, or describes other data than that with this CRC."""
    header, end = _parse_header(content)
    if header is None or header.get("data_crc32c") != data_crc:
        return None
    try:
        marks, rest = _parse_table(header["marks"], memoryview(content)[end:])
        index = _checked_marks(marks, stored_count("frame_bytes", header["frame_bytes"]))
        if "witnesses" in header:
            witnesses, rest = _parse_table(header["witnesses"], rest)
            index = index.with_witnesses(_checked_witnesses(witnesses, int(index.records[-1])))
    except MALFORMED:
        return None
    return None if rest else index


def _parse_table(layout: dict[str, Any], body: memoryview) -> tuple[Array, memoryview]:
    """Return the table at the start of `body`, and what follows it."""
    rows, length = (stored_count("shape", size, len(body) + 2) for size in layout["shape"])
    size = rows * length * {"<u4": 4, "<u8": 8}[layout["dtype"]]
    if layout["crc32c"] != _core.crc32c(body[:size]):
        raise ValueError("a table fails its checksum")
    return np.frombuffer(body[:size], layout["dtype"]).reshape(rows, length), body[size:]


def _checked_marks(marks: Array, frame_bytes: int) -> Index:
    if frame_bytes:
        count = stored_count(
            "records", int(marks[0, -1]), _MOST_SHARD_BYTES // max(frame_bytes, FRAMING_BYTES)
        )
        if marks.tolist() != [[0, count], [0, count * frame_bytes]]:
            raise ValueError("frames of one size have no such marks")
        return Index.uniform(count, frame_bytes)
    columns = marks.astype(np.int64)
    records, offsets, *packed = columns
    # The records, bytes and packed bytes from each mark to the next.
    steps = columns[:, 1:] - columns[:, :-1]
    in_range = marks.max() < _MOST_SHARD_BYTES and records[0] == 0 and len(packed) <= 1
    if not (in_range and steps.min(initial=0) >= 0 and (steps[1] >= FRAMING_BYTES * steps[0]).all()):
        raise ValueError("no shard has such marks")
    return Index(records, offsets, 0, packed[0] if packed else None)


def _checked_witnesses(table: Array, count: int) -> Witnesses:
    records, crcs = table
    if len(records) and (records[-1] >= count or (records[1:] <= records[:-1]).any()):
        raise ValueError("no shard has such witnesses")
    return Witnesses(records.astype(np.int64), crcs.astype(np.uint32))


def _parse_header(content: bytes) -> tuple[dict[str, Any] | None, int]:
    if len(content) < _PREAMBLE.size:
        return None, 0
    magic, version, size, crc = _PREAMBLE.unpack_from(content)
    text = content[_PREAMBLE.size : _PREAMBLE.size + size]
    if magic != _MAGIC or not 1 <= version <= _VERSION or _core.crc32c(text) != crc:
        return None, 0
    with contextlib.suppress(*MALFORMED):
        return dict(load_json(text)), _PREAMBLE.size + size
    return None, 0


def first_in_cell(offsets: Array, spacing: int, previous: int) -> Array:
    """Return which frames are the first to start in their cell of a grid, whose spacing is a power of two.

    With a spacing of 256, the offsets [0, 100, 300, 500, 520] lie in the cells [0, 0, 1, 1, 2], which gives [0, 2, 4].
    `previous` is the offset of the frame before them, or negative. The choice depends on nothing else, so
    it is the same however the frames arrive.
    """
    shift = spacing.bit_length() - 1
    cells = offsets >> shift
    first = np.empty(len(cells), bool)
    first[:1] = cells[:1] != previous >> shift
    np.not_equal(cells[1:], cells[:-1], out=first[1:])
    return np.flatnonzero(first)


class IndexBuilder:
    """Builds an index from runs of frames, which come in order. With `fine`, marks are close in a small shard.

    A run that does not start where the last ended follows a gap, where damage was skipped.
    """

    def __init__(self, fine: bool) -> None:
        self.records = 0
        self.end = 0
        self._fine = fine
        self._last_start = -1
        self._frame_bytes: int | None = None  # 0 once sizes have differed.
        self._marks = [np.zeros((2, 0), np.int64)]
        self._after_gaps: list[tuple[int, int]] = []
        self._witnesses = WitnessChooser()

    def _spacing(self) -> int:
        wanted = 1 << (self.end // _FINE_MARKS).bit_length() if self._fine else _COARSE_SPACING
        return min(max(wanted, _FINE_SPACING), _COARSE_SPACING)

    def add(self, data: Array, starts: Array) -> None:
        """Add whole frames, which start at these offsets in their shard."""
        if not len(starts):
            return
        end = int(starts[0]) + len(data)
        self._witnesses.add(self.records, data, np.append(starts[1:], end) - starts[0])
        if starts[0] != self.end:
            self._after_gaps.append((self.records, int(starts[0])))
            self._frame_bytes = 0
        if self._frame_bytes != 0:
            size = self._frame_bytes or end - int(starts[-1])
            same = end - starts[-1] == size and bool((np.diff(starts) == size).all())
            self._frame_bytes = size if same else 0
        self.end = end
        marked = first_in_cell(starts, self._spacing(), self._last_start)
        self._marks.append(np.stack([marked + self.records, starts[marked]]))
        self.records += len(starts)
        self._last_start = int(starts[-1])

    def finish(self) -> Index:
        if self._frame_bytes or not self.records:
            return Index.uniform(self.records, self._frame_bytes or 0).with_witnesses(
                self._witnesses.finish()
            )
        marks = np.concatenate(self._marks, axis=1)
        # The spacing has grown with the shard, so the earlier marks are thinned to match.
        marks = marks[:, first_in_cell(marks[1], self._spacing(), -1)]
        extra = np.array([*self._after_gaps, (self.records, self.end)]).T
        marks = np.concatenate([marks, extra], axis=1)
        records, kept = np.unique(marks[0], return_index=True)
        return Index(records, marks[1, kept], witnesses=self._witnesses.finish())
