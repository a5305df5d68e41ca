"""The cache on disk: for each remote file, one local file that holds the pages read so far.

Such a file starts with a table that gives, for each page of the remote file, the place of its copy, or 0.
Copies are appended, and entered in the table afterwards, so a kill can only leave one that nobody uses.
Pages are small, so that filling the cache fetches little that was not wanted anyway.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from array import array
from collections.abc import Container, Iterator, Sequence

from ..._base.units import KiB

PAGE = 4 * KiB
_PLACE_BYTES = 4
LARGEST_FILE = PAGE << 8 * _PLACE_BYTES - 1
_SUFFIX = ".pages"


def table_bytes(size: int) -> int:
    return (-(-size // PAGE) * _PLACE_BYTES // PAGE + 1) * PAGE


def pages_path(folder: str, key: str) -> str:
    return os.path.join(folder, key + _SUFFIX)


@contextlib.contextmanager
def _locked(path: str, flags: int, kind: int) -> Iterator[int]:
    handle = os.open(path, flags, 0o600)
    try:
        fcntl.flock(handle, kind)
        yield handle
    finally:
        # A forked child shares the lock, so closing alone would not release it.
        with contextlib.suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_UN)
        os.close(handle)


def _places(handle: int, first: int, count: int) -> array[int]:
    return array(
        "I", os.pread(handle, count * _PLACE_BYTES, first * _PLACE_BYTES).ljust(count * _PLACE_BYTES, b"\0")
    )


def _write(handle: int, data: bytes | memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(handle, data, offset)
        data, offset = data[written:], offset + written


def look_up(path: str, ranges: Sequence[tuple[int, int]]) -> list[tuple[bytes, bytes]]:
    """For each (start, end), the bytes that are held from its start on, and then those up to its end.

    Raises `EOFError` if the file has lost pages that it lists.
    """
    try:
        with _locked(path, os.O_RDONLY, fcntl.LOCK_SH) as handle:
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
    head, tail = places.index(0), len(places) - places[::-1].index(0)
    return (
        _gather(handle, places[:head], start, (first + head) * PAGE),
        _gather(handle, places[tail:], (first + tail) * PAGE, end),
    )


def _gather(handle: int, places: array[int], start: int, end: int) -> bytes:
    """The bytes from `start` to `end`, with one read for each run of pages that lie side by side."""
    if not places:
        return b""
    breaks = [n for n in range(1, len(places)) if places[n] != places[n - 1] + 1]
    pieces, position = [], start
    for run, following in zip([0, *breaks], [*breaks, len(places)], strict=True):
        stop = min(end, (start // PAGE + following) * PAGE)
        pieces.append(os.pread(handle, stop - position, places[run] * PAGE + position % PAGE))
        position = stop
    data = b"".join(pieces)
    if len(data) != end - start:
        raise EOFError
    return data


class Ledger:
    """The cache's size. Only the holder of the ledger adds or removes anything."""

    def __init__(self, folder: str, handle: int) -> None:
        self._folder = folder
        self._handle = handle
        noted = os.pread(handle, 8, 0)
        self.used = int.from_bytes(noted, "little") if len(noted) == 8 else self._count()[0]

    @classmethod
    @contextlib.contextmanager
    def held(cls, folder: str) -> Iterator[Ledger]:
        os.makedirs(folder, exist_ok=True)
        with _locked(os.path.join(folder, "ledger"), os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX) as handle:
            yield cls(folder, handle)

    def _note(self, used: int) -> None:
        self.used = max(used, 0)
        _write(self._handle, self.used.to_bytes(8, "little"), 0)

    def _count(self) -> tuple[int, list[tuple[float, int, str]]]:
        """The true size, and each file's last use, size and path, from the longest unused on."""
        with os.scandir(self._folder) as entries:
            files = [
                (e.stat().st_mtime, e.stat().st_size, e.path) for e in entries if e.name.endswith(_SUFFIX)
            ]
        # The ledger itself takes a page.
        return PAGE + sum(size for _, size, _ in files), sorted(files)

    def make_room(self, cap: int, wanted: int, unused_since: float, in_use: Container[str]) -> None:
        """Remove files that others left behind. A dataset never pushes out its own pages: under a shuffle,
        one page is as likely to be needed next as another, so that would only wear the disk."""
        used, files = self._count()
        self._note(used)
        stale = [path for last_use, _, path in files if last_use < unused_since]
        for path in stale:
            if path not in in_use and self.used > cap - wanted:
                self.remove(path)
        for path in stale:
            if self.used > cap:  # The cap is lower than it was.
                self.remove(path)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            size = os.stat(path).st_size
            os.unlink(path)
            self._note(self.used - size)

    def add(self, path: str, size: int, start: int, data: bytes, cap: int) -> bool:
        """Keep the pages of a file of `size` that `data` holds, from `start` on. False if some do not fit."""
        if not os.path.exists(path) and self.used + table_bytes(size) + PAGE > cap:
            return False
        with _locked(path, os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX) as handle:
            first = start // PAGE
            places = _places(handle, first, -(-len(data) // PAGE))
            if 0 not in places:
                return True
            head, tail = places.index(0), len(places) - places[::-1].index(0)
            length = os.fstat(handle).st_size
            place = -(-max(length, table_bytes(size)) // PAGE)
            count = min(tail - head, (cap - self.used + length) // PAGE - place)
            if count > 0:
                new = memoryview(data)[head * PAGE : (head + count) * PAGE]
                # Noted first, so that a kill leaves the ledger too high, which the next count corrects.
                self._note(self.used + place * PAGE + len(new) - length)
                _write(handle, new, place * PAGE)
                _write(
                    handle, array("I", range(place, place + count)).tobytes(), (first + head) * _PLACE_BYTES
                )
            return count == tail - head
