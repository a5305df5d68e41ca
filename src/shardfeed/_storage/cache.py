"""The user's cache folder, and the inflated copies of other people's compressed shards that it holds."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterable, Iterator

from .._base.errors import SourceError
from .._base.units import GiB, MiB, parse_bytes
from .files import File
from .local import PARTIAL_PREFIX, LocalFile, LocalStore

_DEFAULT_INFLATED_BYTES = 32 * GiB
# Shuffled epochs defeat "least recently used": each copy would push out one that is needed as soon.
# So copies in use stay, and what does not fit is read without one.
_IN_USE_SECONDS = 3600
_MOST_SPARE_BYTES = 64 * MiB


def cache_folder(part: str) -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("SHARDFEED_CACHE") or os.path.join(base, "shardfeed")
    return os.path.join(os.path.abspath(os.path.expanduser(folder)), part)


def cache_key(file: File) -> str:
    return hashlib.sha256(file.identity.encode(errors="surrogateescape")).hexdigest()[:40]


@contextlib.contextmanager
def one_at_a_time(key: str, reused: bool = False) -> Iterator[None]:
    """Lets one thread of one process do a piece of work while the others wait for its result.

    Results appear by renaming, so without a lock they only cost more. Locks that are not `reused` are
    removed, or they would pile up.
    """
    path, handle = os.path.join(cache_folder("locks"), key), None
    try:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            handle = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        if handle is not None:
            with contextlib.suppress(OSError):
                if not reused:
                    os.unlink(path)
            with contextlib.suppress(OSError):
                fcntl.flock(handle, fcntl.LOCK_UN)
            os.close(handle)


def _copy_path(file: File) -> str:
    return os.path.join(cache_folder("inflated"), cache_key(file))


def find_copy(file: File) -> LocalFile | None:
    path = _copy_path(file)
    try:
        # Use is noted in the access time, since readers watch the modification time for changes.
        with contextlib.suppress(PermissionError):
            os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns))
        return LocalFile(path, os.stat(path))
    except OSError:
        return None


def drop_copy(file: File) -> None:
    with contextlib.suppress(SourceError):
        LocalStore().delete(_copy_path(file))


def save_copy(file: File, pieces: Iterable[bytes], least_bytes: int) -> LocalFile | None:
    """None if there is no room."""
    folder = cache_folder("inflated")
    partial = os.path.join(folder, PARTIAL_PREFIX + os.urandom(8).hex())
    try:
        os.makedirs(folder, exist_ok=True)
        with open(partial, "xb", buffering=0) as stream:
            claimed = written = 0

            def claim(needed: int, spare: int) -> int:
                # The file is grown ahead of the writes, so that other processes see what it will take.
                with one_at_a_time("inflated", reused=True):
                    most = claimed + _make_room(folder, needed - claimed)
                    return stream.truncate(min(needed + spare, most)) if most >= needed else -1

            if (claimed := claim(least_bytes, 0)) < 0:
                return None
            for piece in pieces:
                written += len(piece)
                if (
                    written > claimed
                    and (claimed := claim(written, min(written // 2, _MOST_SPARE_BYTES))) < 0
                ):
                    return None
                if stream.write(piece) != len(piece):
                    return None
            stream.truncate(written)
        os.replace(partial, _copy_path(file))
    except OSError:
        return None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
    return find_copy(file)


def _make_room(folder: str, wanted: int) -> int:
    """Remove unused copies, oldest first, until `wanted` bytes are free. Gives the bytes that are."""
    copies = []
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat()
            copies.append((max(status.st_atime, status.st_mtime), status.st_size, entry.path))
    used, disk = sum(size for _, size, _ in copies), os.statvfs(folder)
    setting = "SHARDFEED_CACHE_BYTES"
    limit = parse_bytes(setting, os.environ.get(setting) or _DEFAULT_INFLATED_BYTES, 0)
    # Never more than half of what the disk has for us.
    room = min(limit, (disk.f_bavail * disk.f_frsize + used) // 2) - used
    for last_use, size, path in sorted(copies):
        if room >= wanted or last_use > time.time() - _IN_USE_SECONDS:
            break
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        room += size
    return room
