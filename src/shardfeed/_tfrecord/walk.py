"""Goes through a file's frames from end to end, checks every CRC, and finds the way past damage."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from .. import _core
from .._arrays import Array
from .._base.threads import raise_if_stopped
from .._base.units import KiB, MiB
from .._storage.files import File
from .damage import PROBLEMS, Damage

HEADER_BYTES = 12  # A frame's length, and the CRC of that.
FRAMING_BYTES = 16  # The header, and the CRC after the payload.
_STEP_BYTES = MiB
_SHORT_BYTES = 256 * KiB
_CRC_MASK = 0xA282EAD8  # TFRecord stores a CRC rotated by 15 bits, with this added.


class FrameRun(NamedTuple):
    """Intact frames, end to end from `offset` in their file. `data` is valid until the next run is asked for."""

    offset: int
    data: memoryview
    starts: Array  # Where each frame starts in `data`.


def walk(file: File) -> Iterator[FrameRun | Damage]:
    """Yield all runs and damage in a file of plain frames. Its size is not used, as an inflating file has none."""
    blocks = Blocks(file)
    if file.size < 0:
        file = blocks  # With one reader, inflating never has to go back.
    buffer = bytearray(_STEP_BYTES)
    data = memoryview(b"")  # This is what is left in the buffer, from `offset` in the file.
    at_end = False
    record = offset = 0
    with file.open() as stream:
        while True:
            starts, end, fault, claimed = _core.scan_frames(data)
            if end:
                yield FrameRun(offset, data[:end], starts)
            record += len(starts)
            offset += end
            data = data[end:]
            raise_if_stopped()
            if at_end and not data:
                return
            # A claimed length earns a larger buffer only once the file is known to be that long.
            needed = claimed + FRAMING_BYTES
            if not (fault or at_end) and (needed <= len(buffer) or file.read(offset + needed - 1, 1)):
                rest = bytes(data)
                if needed > len(buffer):
                    buffer = bytearray(needed + HEADER_BYTES)
                buffer[: len(rest)] = rest
                held = len(rest) + stream.readinto(memoryview(buffer)[len(rest) :])  # type: ignore[attr-defined]
                data = memoryview(buffer)[:held]
                at_end = held < len(buffer)
                continue
            yield Damage(record, offset, _problem(fault, claimed, len(data)))
            resume = _next_frame(blocks, offset)
            if resume is None:
                return
            if resume > offset + len(data):
                stream.seek(resume)
            record += 1
            data = data[resume - offset :]
            offset = resume


class Blocks(File):
    """Caches the blocks of a file that were read last. Getting past damage takes many small reads near each other."""

    def __init__(self, file: File) -> None:
        self.path = file.path
        self.identity = file.identity
        self.size = file.size
        self._block = functools.lru_cache(8)(lambda number: file.read(number * _STEP_BYTES, _STEP_BYTES))

    def read(self, offset: int, length: int) -> bytes:
        pieces = []
        while length > 0:
            number, start = divmod(offset, _STEP_BYTES)
            piece = self._block(number)[start : start + length]
            if not piece:
                break
            pieces.append(piece)
            offset += len(piece)
            length -= len(piece)
        return b"".join(pieces)


def _problem(fault: str, claimed: int, held: int) -> str:
    if fault == "too_large":
        return f"it claims {claimed:,} bytes, and the limit for a record is 2 GiB"
    if fault:
        return PROBLEMS[fault]
    if held < HEADER_BYTES:
        return f"the file is cut {held} of 12 bytes into its header"
    return f"the file is cut before the end of its {claimed:,} bytes of data and their checksum"


def _length_at(file: File, offset: int) -> int | None:
    """Return the payload size that the header at this offset claims, or None if no intact header is there."""
    header = file.read(offset, HEADER_BYTES)
    return struct.unpack_from("<Q", header)[0] if _core.find_header(header) == 0 else None


def _is_boundary(file: File, offset: int) -> bool:
    """Whether a frame starts there, or the file ends exactly there."""
    return _length_at(file, offset) is not None or len(file.read(offset - 1, 2)) == 1


def _next_frame(file: File, offset: int) -> int | None:
    """Return where the frames go on after the damaged one at `offset`, or None if they do not.

    Its own length counts for more than a search, because a payload can hold frames that are not this file's.
    """
    claimed = _length_at(file, offset)
    if claimed is None:
        return _end_of_intact_data(file, offset) or _search(file, offset + 1, offset)
    end = offset + claimed + FRAMING_BYTES
    # A record that was cut, with another file appended, seems to cover that file's first records.
    if _is_boundary(file, end) or _end_of_intact_data(file, end) is not None:
        return _search(file, offset + 1, end, stop=end) or end
    return _search(file, offset + 1, end)


def _search(file: File, at: int, goal: int, stop: float = math.inf) -> int | None:
    """Return the first header from `at` on whose frames lead to `goal` or beyond."""
    step = 256
    while at < stop:
        raise_if_stopped()
        step = min(2 * step, _STEP_BYTES)
        data = file.read(at, int(min(step, stop - at + HEADER_BYTES - 1)))
        if len(data) < HEADER_BYTES:
            break
        view = memoryview(data)
        skipped = 0
        while (found := _core.find_header(view[skipped:])) >= 0:
            skipped += found + 1
            if _frames_reach(file, at + skipped - 1, goal):
                return at + skipped - 1
        at += len(data) - HEADER_BYTES + 1
    return None


def _end_of_intact_data(file: File, offset: int) -> int | None:
    """Return where the frame at `offset` ends, if its payload is intact although its header is not."""
    header = file.read(offset, HEADER_BYTES)
    if len(header) < HEADER_BYTES:
        return None
    stated, crc = struct.unpack("<QI", header)
    # One flipped bit of the length can be mended by the header's CRC. Otherwise only that CRC may be wrong.
    one_bit_away = (stated ^ (1 << bit) for bit in range(64))
    mended = [length for length in one_bit_away if _core.masked_crc(struct.pack("<Q", length)) == crc]
    for length in [*mended, stated]:
        end: int = offset + length + FRAMING_BYTES
        stored = file.read(end - 4, 4) if length <= _core.MOST_PAYLOAD_BYTES else b""
        if len(stored) < 4:
            continue
        # A wild length must not cost a checksum of all that it covers.
        is_plausible = length <= _SHORT_BYTES or length != stated or _is_boundary(file, end)
        if is_plausible and _masked_crc_of(file, offset + HEADER_BYTES, length) == int.from_bytes(
            stored, "little"
        ):
            return end
    return None


def _masked_crc_of(file: File, offset: int, length: int) -> int:
    """Return the CRC that a frame would store for these bytes, which are read a step at a time."""
    crc = 0
    for at in range(0, length, _STEP_BYTES):
        crc = _core.crc32c(file.read(offset + at, min(_STEP_BYTES, length - at)), crc)
    return ((crc >> 15 | crc << 17) + _CRC_MASK) % 2**32


def _frames_reach(file: File, offset: int, goal: int) -> bool:
    """Whether headers lead from `offset` to `goal` or the file's end. Frames inside a payload stop short."""
    while offset < goal:
        raise_if_stopped()
        length = _length_at(file, offset)
        if length is None:
            return _is_boundary(file, offset)
        offset += length + FRAMING_BYTES
        if not file.read(offset - 1, 1):
            return False
    return True
