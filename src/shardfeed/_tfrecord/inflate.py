"""Reads a gzip or zlib file as the plain frames inside it."""

from __future__ import annotations

import bisect
import contextlib
import copy
import re
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from .._base.threads import raise_if_stopped
from .._base.units import KiB, MiB
from .._storage.files import File
from .sniff import WINDOW_BITS

_INPUT_BYTES = 32 * KiB
_FAST_INPUT_BYTES = 128 * KiB  # Deflate expands at most a thousandfold, which bounds the output too.
# Where inflating can start afresh: at another gzip member, or just after a flush.
_RESTART = re.compile(rb"\x1f\x8b\x08|\x00\x00\xff\xff")
_LONGEST_RESTART = 4
_RAW_BITS = -15  # This tells zlib to expect no header and no trailer.
_TRAILER_BYTES = {"gzip": 8, "zlib": 4}
# A read may start this far before the last one's end, where its index has a mark.
_STEP_BACK_BYTES = 16 * KiB
# A cursor this close before a read counts as that reader's own.
_NEAR_BYTES = 4 * MiB


class DamagedStream(Exception):
    """`inflate_quickly` met something that only an `InflatingFile` can describe and get past."""


def inflate_quickly(file: File, compression: str) -> Iterator[tuple[bytes, int]]:
    """Inflate a whole file with ISA-L, and yield each piece with the compressed bytes that it used."""
    from isal import igzip_lib, isal_zlib

    inflater = None
    with file.open() as stream:
        while data := stream.read(_FAST_INPUT_BYTES):
            while data:
                inflater = inflater or isal_zlib.decompressobj(WINDOW_BITS[compression])
                try:
                    piece = inflater.decompress(data)
                except igzip_lib.IsalError:
                    raise DamagedStream from None
                raise_if_stopped()
                yield piece, len(data) - len(inflater.unused_data)
                data = inflater.unused_data
                if inflater.eof:  # Another member may follow.
                    inflater = None
    if inflater is not None:
        raise DamagedStream


def inflate_segments(data: bytes) -> bytes:
    """Inflate from one full flush to another, or as far as any damage, which the frames then show."""
    from isal import igzip_lib, isal_zlib

    try:
        return bytes(isal_zlib.decompressobj(_RAW_BITS).decompress(data))
    except igzip_lib.IsalError:
        return _until_error(zlib.decompressobj(_RAW_BITS), data)[0]


def _until_error(inflater: Any, data: bytes) -> tuple[bytes, int]:
    """Inflate as far as the damage, and also return how many bytes were accepted.

    A failing call loses its output, so this goes byte by byte.
    """
    pieces = []
    with contextlib.suppress(zlib.error):
        for at in range(len(data)):
            pieces.append(inflater.decompress(data[at : at + 1]))
    return b"".join(pieces), len(pieces)


class _StreamPosition:
    """A cursor in a compressed stream. It uses zlib because that, unlike ISA-L, can copy its state."""

    def __init__(self, compression: str) -> None:
        self.compression = compression
        self.packed = 0  # The offset in the file.
        self.position = 0  # The offset in the inflated bytes.
        self.finished = False
        self._inflater: Any = None  # None between members.
        self._raw = False  # Inflating began in the middle of a member, after damage.

    def copy(self) -> _StreamPosition:
        other: _StreamPosition = copy.copy(self)
        if self._inflater is not None:
            other._inflater = self._inflater.copy()
        return other

    def step(self, file: File, faults: dict[int, str]) -> bytes:
        """Inflate the next piece. Any damage is added to `faults`, and passed."""
        data = file.read(self.packed, _INPUT_BYTES)
        if not data:
            if self._inflater is not None:
                faults.setdefault(self.position, f"the {self.compression} stream is cut short")
            self.finished = True
            return b""
        if self._inflater is None:
            self._inflater = zlib.decompressobj(WINDOW_BITS[self.compression])
            self._raw = False
        before = self._inflater.copy()
        try:
            piece: bytes = self._inflater.decompress(data)
        except zlib.error as error:
            piece, used = _until_error(before, data)
            reason = str(error).rpartition(": ")[2]
            faults.setdefault(
                self.position + len(piece), f"the {self.compression} stream is damaged ({reason})"
            )
            self._restart(file, self.packed + max(used - (_LONGEST_RESTART - 1), 1))
        else:
            self.packed += len(data) - len(self._inflater.unused_data)
            if self._inflater.eof:
                if self._raw:
                    self.packed += _TRAILER_BYTES[self.compression]
                self._inflater = None
        self.position += len(piece)
        return piece

    def _restart(self, file: File, offset: int) -> None:
        """Go on at the next likely place. If that guess is wrong, the frames' CRCs reject what it gives."""
        self._inflater = None
        self.packed = file.size
        while len(data := file.read(offset, _INPUT_BYTES)) >= _LONGEST_RESTART:
            raise_if_stopped()
            if found := _RESTART.search(data):
                self._raw = found[0][0] == 0  # It is a flush, and not a member's header.
                self._inflater = zlib.decompressobj(_RAW_BITS) if self._raw else None
                self.packed = offset + (found.end() if self._raw else found.start())
                return
            offset += len(data) - (_LONGEST_RESTART - 1)


class InflatingFile(File):
    """Random access to a compressed file, by inflating forwards from the nearest remembered cursor.

    Cursors take 40 KiB each. One is kept for about every `spacing` bytes, and one near the end of each of
    the last `recent` reads, so that reading on from there is cheap. `faults` maps each inflated offset at
    which the stream was found damaged to the reason.
    """

    def __init__(self, file: File, compression: str, spacing: int, recent: int = 4) -> None:
        self.path = file.path
        self.identity = file.identity
        self.size = -1  # It is not known without inflating everything.
        self.faults: dict[int, str] = {}
        self._file = file
        self._spacing = spacing
        self._most_recent = recent
        self._kept = [_StreamPosition(compression)]
        self._recent: OrderedDict[int, _StreamPosition] = OrderedDict()
        self._end: int | None = None  # The inflated size, once a read has reached the end.
        self._lock = threading.Lock()

    def read(self, offset: int, length: int) -> bytes:
        if self._end is not None and offset >= self._end:
            return b""
        return_to = offset + length - _STEP_BACK_BYTES
        with self._lock:
            start = self._kept[bisect.bisect_right(self._kept, offset, key=lambda kept: kept.position) - 1]
            nearest = max((at for at in self._recent if start.position < at <= offset), default=None)
            cursor = (start if nearest is None else self._recent[nearest]).copy()
            pieces = []
            saved = None
            while cursor.position < offset + length and not cursor.finished:
                if offset - _NEAR_BYTES <= cursor.position <= return_to:
                    saved = cursor.copy()
                if cursor.position >= self._kept[-1].position + self._spacing:
                    self._kept.append(cursor.copy())
                raise_if_stopped()
                begin = cursor.position
                piece = cursor.step(self._file, self.faults)
                if cursor.position > offset:
                    pieces.append(piece[max(offset - begin, 0) : offset + length - begin])
            if cursor.finished:
                self._end = cursor.position
            if saved is not None:
                if nearest is not None and offset - nearest < _NEAR_BYTES:
                    del self._recent[nearest]  # That reader has moved on.
                self._recent[saved.position] = saved
                if len(self._recent) > self._most_recent:
                    self._recent.popitem(last=False)
        return b"".join(pieces)
