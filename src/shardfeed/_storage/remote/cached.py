"""A remote file that keeps what it reads on the local disk, up to a size that all processes share."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, cast

from ..._base.errors import warn
from ..cache import REMOTE, CacheUsage, cache_folder, cache_key
from ..files import File, read_across
from .file import DistantFile
from .pages import LARGEST_FILE, PAGE, add, look_up

# How long a full cache is left alone before looking for room again, which takes a walk through it.
_FULL_SECONDS = 30
_open_files: weakref.WeakValueDictionary[int, CachedFile] = weakref.WeakValueDictionary()
_found_full: dict[tuple[str, int], float] = {}  # When each (folder, cap) was last found to be full.
# An event for each (copy, page) that is being fetched, so that neighbouring reads fetch it only once.
_fetching: dict[tuple[str, int], threading.Event] = {}
os.register_at_fork(after_in_child=_fetching.clear)


def with_cache(file: File, cap: int) -> File:
    if file.size > LARGEST_FILE:
        return file
    # Without an ETag or a time, nothing says that the next run's file is the same.
    key = cache_key(file) if file.versioned else os.urandom(20).hex()
    return CachedFile(file, cap, key, time.time())


class CachedFile(DistantFile):
    """Reads `source` through the cache, which may hold `cap` bytes. Only what was unused since `opened` makes way."""

    def __init__(self, source: File, cap: int, key: str, opened: float) -> None:
        self.path = source.path
        self.size = source.size
        self.identity = source.identity
        self.source = source
        self.cost = source.cost.through_cache(cap, PAGE)
        self._cap = cap
        self._key = key
        self._opened = opened
        self._folder = cache_folder(REMOTE)
        self.copy = os.path.join(self._folder, f"{key}.pages")
        _open_files[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        # Another machine has its own cache folder.
        return CachedFile, (self.source, self._cap, self._key, self._opened)

    def read(self, offset: int, length: int) -> bytes:
        return self.read_ranges([(self, offset, length)])[0]

    def forget(self) -> None:
        with contextlib.suppress(OSError), CacheUsage.held(self._folder) as ledger:
            ledger.remove(self.copy)
        _found_full.pop((self._folder, self._cap), None)

    @classmethod
    def read_ranges(cls, requests: Sequence[tuple[File, int, int]]) -> list[bytes]:
        results = [b""] * len(requests)
        wanted = {}
        for number, (file, offset, length) in enumerate(requests):
            end = min(offset + length, file.size)
            if end > offset:
                wanted[number] = cast(CachedFile, file), int(offset), int(end)
        while wanted:
            claim = _Claim()
            try:
                for number, data in _read_unclaimed(wanted, claim).items():
                    results[number] = data
                    del wanted[number]
            finally:
                claim.release()
            for arrival in claim.awaited:
                arrival.wait()
        return results

    def held(self, ranges: Sequence[tuple[int, int]]) -> list[tuple[bytes, bytes]]:
        """Return what the cache holds of the head and the tail of each (start, end)."""
        try:
            return look_up(self.copy, ranges)
        except (EOFError, OSError):
            self.forget()
            return [(b"", b"")] * len(ranges)

    def is_full(self) -> bool:
        found = _found_full.get((self._folder, self._cap), 0)
        return found >= self._opened and time.time() < found + _FULL_SECONDS

    def keep(self, start: int, data: bytes) -> None:
        """Add fetched bytes to the cache, if they are whole pages and there is room."""
        whole_pages = start % PAGE == 0 and (len(data) % PAGE == 0 or start + len(data) == self.size)
        if self.is_full() or not whole_pages:
            return
        try:
            with CacheUsage.held(self._folder) as ledger:
                if add(ledger, self._cap, self.copy, self.size, start, data):
                    return
                in_use = {file.copy for ref in _open_files.valuerefs() if (file := ref())}
                ledger.make_room(self._cap, len(data), self._opened, in_use)
                if add(ledger, self._cap, self.copy, self.size, start, data):
                    return
        except OSError as error:
            if (self._folder, self._cap) not in _found_full:
                warn(
                    f"Cannot write to the cache in {self._folder}: {error.strerror or error}. "
                    "Reading goes on from the store. Lower cache_bytes, or set SHARDFEED_CACHE "
                    "to a folder with room."
                )
        _found_full[self._folder, self._cap] = time.time()


class _Claim:
    """The pages that one thread is fetching. It may wait for others' only once it has released them."""

    def __init__(self) -> None:
        self._arrival = threading.Event()
        self._pages: set[tuple[str, int]] = set()
        self.awaited: set[threading.Event] = set()

    def take(self, copy: str, pages: range) -> bool:
        """Claim pages. Return False if one of them is already being fetched, by this thread or another."""
        for page in pages:
            arrival = _fetching.setdefault((copy, page), self._arrival)
            if arrival is not self._arrival or (copy, page) in self._pages:
                self.awaited.add(arrival)
                return False
            self._pages.add((copy, page))
        return True

    def release(self) -> None:
        for page in self._pages:
            del _fetching[page]
        self._arrival.set()


def _read_unclaimed(wanted: Mapping[int, tuple[CachedFile, int, int]], claim: _Claim) -> dict[int, bytes]:
    """Read each (file, start, end) that needs no page which another read is fetching. Return them by number."""
    by_file: dict[CachedFile, list[int]] = {}
    for number, (file, _, _) in wanted.items():
        by_file.setdefault(file, []).append(number)
    results = {}
    # A read is a cached head, a gap, and a cached tail. What is fetched for the gap is rounded out to whole pages.
    misses: list[tuple[CachedFile, int, int]] = []  # (file, offset, length) to fetch.
    # (number, head, the gap's part of what is fetched, tail).
    gaps: list[tuple[int, bytes, slice, bytes]] = []
    for file, numbers in by_file.items():
        keeping = not file.is_full()
        ranges = [wanted[number][1:] for number in numbers]
        for number, (start, end), (head, tail) in zip(numbers, ranges, file.held(ranges), strict=True):
            if len(head) == end - start:
                results[number] = head
                continue
            start += len(head)
            end -= len(tail)
            first, last = start, end
            if keeping:
                pages = range(start // PAGE, -(-end // PAGE))
                if not claim.take(file.copy, pages):
                    continue
                first, last = pages.start * PAGE, min(pages.stop * PAGE, file.size)
            misses.append((file, first, last - first))
            gaps.append((number, head, slice(start - first, end - first), tail))

    fetched = read_across([(file.source, start, length) for file, start, length in misses])
    for (number, head, part, tail), (file, start, _), data in zip(gaps, misses, fetched, strict=True):
        results[number] = head + data[part] + tail
        file.keep(start, data)
    return results
