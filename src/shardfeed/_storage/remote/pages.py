"""The cache on disk: for each remote file, one local file that holds the pages read so far.

Such a file starts with a table that gives, for each page of the remote file, the place of its copy, or 0.
Copies are appended, and entered in the table afterwards, so a kill can only leave one that nobody uses.
Pages are small, so that filling the cache fetches little that was not wanted anyway.

    remote file   [page 0][page 1][page 2][page 3]
    local file    [table: 0, 2, 0, 1][copy of page 3][copy of page 1]
    place          0                  1               2
"""

from __future__ import annotations

import contextlib
import os
from array import array
from collections.abc import Sequence

from ..._base.locks import locked
from ..._base.units import KiB
from ..cache import CacheUsage

PAGE = 4 * KiB
_PLACE_BYTES = 4
# The pages of such a file take half of all the places that the table can name.
LARGEST_FILE = PAGE * 2 ** (8 * _PLACE_BYTES - 1)


def table_bytes(size: int) -> int:
    """Return the bytes, in whole pages, that the table for a remote file of this size takes."""
    pages = -(-size // PAGE)
    return (pages * _PLACE_BYTES // PAGE + 1) * PAGE


def _places(handle: int, first: int, count: int) -> array[int]:
    """Read the table's entries for `count` pages from the `first`. Past the end of the file, they are 0."""
    size = count * _PLACE_BYTES
    return array("I", os.pread(handle, size, first * _PLACE_BYTES).ljust(size, b"\0"))


def _missing_span(places: array[int]) -> tuple[int, int]:
    """Return the first page that has no copy, and the page after the last such."""
    return places.index(0), len(places) - places[::-1].index(0)


def _write(handle: int, data: bytes | memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(handle, data, offset)
        data = data[written:]
        offset += written


def look_up(path: str, ranges: Sequence[tuple[int, int]]) -> list[tuple[bytes, bytes]]:
    """Return, for each (start, end), the bytes that are held from its start on, and then those up to its end.

    It raises `EOFError` if the file has lost pages that it lists.
    """
    try:
        with locked(path, os.O_RDONLY, shared=True) as handle:
            with contextlib.suppress(OSError):
                os.utime(handle)
            return [_look_up(handle, start, end) for start, end in ranges]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return [(b"", b"")] * len(ranges)


def _look_up(handle: int, start: int, end: int) -> tuple[bytes, bytes]:
    first = start // PAGE
    places = _places(handle, first, (end - 1) // PAGE - first + 1)
    if 0 not in places:
        return _gather(handle, places, start, end), b""
    head, tail = _missing_span(places)
    return (
        _gather(handle, places[:head], start, (first + head) * PAGE),
        _gather(handle, places[tail:], (first + tail) * PAGE, end),
    )


def _gather(handle: int, places: array[int], start: int, end: int) -> bytes:
    """Return the bytes from `start` to `end`, with one read for each run of pages that lie side by side."""
    if not places:
        return b""
    breaks = [n for n in range(1, len(places)) if places[n] != places[n - 1] + 1]
    pieces = []
    position = start
    for run, following in zip([0, *breaks], [*breaks, len(places)], strict=True):
        stop = min(end, (start // PAGE + following) * PAGE)
        pieces.append(os.pread(handle, stop - position, places[run] * PAGE + position % PAGE))
        position = stop
    data = b"".join(pieces)
    if len(data) != end - start:
        raise EOFError
    return data


def add(ledger: CacheUsage, cap: int, path: str, size: int, start: int, data: bytes) -> bool:
    """Keep the pages that `data` holds, from `start` on in a remote file of `size`. Return False if some do not fit."""
    if not os.path.exists(path) and ledger.used + table_bytes(size) + PAGE > cap:
        return False
    with locked(path) as handle:
        first = start // PAGE
        places = _places(handle, first, -(-len(data) // PAGE))
        if 0 not in places:
            return True
        head, tail = _missing_span(places)
        length = os.fstat(handle).st_size
        place = -(-max(length, table_bytes(size)) // PAGE)  # This is the first free place.
        count = min(tail - head, (cap - ledger.used + length) // PAGE - place)
        if count > 0:
            new = memoryview(data)[head * PAGE : (head + count) * PAGE]
            ledger.note(place * PAGE + len(new) - length)
            _write(handle, new, place * PAGE)
            _write(handle, array("I", range(place, place + count)).tobytes(), (first + head) * _PLACE_BYTES)
        return count == tail - head
