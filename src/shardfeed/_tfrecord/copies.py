"""Keeps inflated copies of other people's compressed shards in the cache folder."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable

from .._base.units import MiB
from .._storage.cache import INFLATED, CacheUsage, cache_folder, cache_key, cache_limit, make_private
from .._storage.files import File
from .._storage.local import PARTIAL_PREFIX, LocalFile, privately

_IN_USE_SECONDS = 3600  # A copy that was used this recently does not make way for another.
_MOST_SPARE_BYTES = 64 * MiB  # A growing copy claims at most this much ahead of its writes.


def _path(file: File) -> str:
    return os.path.join(cache_folder(INFLATED), cache_key(file))


def find_copy(file: File) -> LocalFile | None:
    path = _path(file)
    with contextlib.suppress(OSError):
        make_private(os.path.dirname(path))  # The copy may be from a release that left it open.
    try:
        # Use is noted in the access time, since readers watch the modification time for changes.
        with contextlib.suppress(PermissionError):
            os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns))
        return LocalFile(path, os.stat(path))
    except OSError:
        return None


def drop_copy(file: File) -> None:
    if os.path.exists(_path(file)):
        _remove(_path(file))


def _remove(path: str) -> None:
    with contextlib.suppress(OSError), CacheUsage.held(os.path.dirname(path)) as ledger:
        ledger.remove(path)


def save_copy(file: File, pieces: Iterable[bytes], least_bytes: int) -> LocalFile | None:
    """Write the inflated `pieces` of a file to the cache, and return the copy, or None if there is no room."""
    folder = cache_folder(INFLATED)
    partial = os.path.join(folder, PARTIAL_PREFIX + os.urandom(8).hex())
    try:
        claimed = _claim(partial, 0, least_bytes, 0)
        written = 0
        with open(partial, "r+b") as stream:
            for piece in pieces:
                written += len(piece)
                if written > claimed:
                    claimed = _claim(partial, claimed, written, min(written // 2, _MOST_SPARE_BYTES))
                stream.write(piece)
        with CacheUsage.held(folder) as ledger:
            os.truncate(partial, written)
            ledger.note(written - claimed)
            ledger.remove(_path(file))
            os.rename(partial, _path(file))
    except BaseException as error:
        _remove(partial)
        if isinstance(error, OSError):
            return None
        raise
    return find_copy(file)


def _claim(path: str, size: int, needed: int, spare: int) -> int:
    """Grow a file ahead of its writes, so that other processes see what it will take. Return its new size."""
    folder = os.path.dirname(path)
    with CacheUsage.held(folder) as ledger:
        cap = cache_limit(folder, ledger.used)
        if ledger.used + needed - size > cap:
            ledger.make_room(cap, needed - size, time.time() - _IN_USE_SECONDS)
        grown = min(needed + spare, size + cap - ledger.used)
        if grown < needed:
            raise OSError("no room")
        ledger.note(grown - size)
        with open(path, "ab", opener=privately) as stream:
            return stream.truncate(grown)
