"""Finds the user's cache folder, and keeps its parts within their sizes."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from .._base.locks import locked
from .._base.units import GiB, parse_bytes
from .files import File

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

PRIVATE_FOLDER = 0o700
PRIVATE_FILE = 0o600
_FOR_OTHERS = 0o077
# These are the parts of the cache that hold data. Each is a folder.
CONVERTED = "converted"
INDEXES = "indexes"
INFLATED = "inflated"
REMOTE = "remote"
LIMIT_SETTING = "SHARDFEED_CACHE_BYTES"
_DEFAULT_LIMIT = 32 * GiB
# A part's ledger is a file that holds how many bytes the part takes, as one 8-byte number.
_LEDGER = "ledger"
_LEDGER_BYTES = 4096  # The ledger itself takes this much of the disk.
# A search for room that found none is not repeated for this many times as long as it took.
_SEARCH_PAUSE = 20
# When the next search may start, for each folder whose ledger this process has checked.
_next_search: dict[str, float] = {}


def cache_folder(part: str) -> str:
    """Return where a part of the cache is. To write there, ask for its `private_folder`."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("SHARDFEED_CACHE") or os.path.join(base, "shardfeed")
    return os.path.join(os.path.abspath(os.path.expanduser(folder)), part)


def private_folder(part: str) -> str:
    """Make the folder of a part of the cache, closed to other users, and return it. It raises `OSError`."""
    return make_private(cache_folder(part))


def make_private(folder: str) -> str:
    """Make a folder, or close an existing one to other users, and return it.

    A cache holds copies of data, and who may read the originals is not known here.
    The folder above may be one that the user has chosen and uses for more, so its mode is never changed.
    """
    try:
        mode = os.stat(folder).st_mode
    except FileNotFoundError:
        os.makedirs(os.path.dirname(folder), PRIVATE_FOLDER, exist_ok=True)
        os.makedirs(folder, PRIVATE_FOLDER, exist_ok=True)
    else:
        if mode & _FOR_OTHERS:  # Release 0.1 left it open. If it is someone else's, this fails.
            os.chmod(folder, mode & PRIVATE_FOLDER)
    return folder


def cache_limit(folder: str, used: int) -> int:
    """Return the most that a folder of copies may hold: never more than half of what the disk has for it."""
    disk = os.statvfs(folder)
    limit = parse_bytes(LIMIT_SETTING, os.environ.get(LIMIT_SETTING) or _DEFAULT_LIMIT, 0)
    return min(limit, (disk.f_bavail * disk.f_frsize + used) // 2)


def folder_bytes(folder: str) -> int:
    """Return the size of all files under a folder. Other processes may add and remove some meanwhile."""
    total = 0
    for inner, _, names in os.walk(folder):
        for name in names:
            if name != _LEDGER:
                with contextlib.suppress(FileNotFoundError):
                    total += os.stat(os.path.join(inner, name)).st_size
    return total


def clear_part(part: str) -> None:
    """Empty a part of the cache whose files are made again by whoever misses them. It raises `OSError`."""
    folder = cache_folder(part)
    if os.path.isdir(folder):
        with CacheUsage.held(folder) as ledger:
            for name in os.listdir(folder):
                if name != _LEDGER:
                    ledger.remove(os.path.join(folder, name))


def temporary_folder() -> str:
    """Return a private folder that lasts as long as this process, for work that needs a cache where there is none.

    It raises `OSError`.
    """
    return _temporary_directory().name


@functools.cache
def _temporary_directory() -> TemporaryDirectory[str]:
    from tempfile import TemporaryDirectory  # It takes milliseconds, which most readers need not spend.

    directory = TemporaryDirectory(prefix="shardfeed-", ignore_cleanup_errors=True)
    atexit.register(directory.cleanup)
    return directory


def cache_key(file: File) -> str:
    return hashlib.sha256(file.identity.encode(errors="surrogateescape")).hexdigest()[:40]


@contextlib.contextmanager
def one_at_a_time(key: str) -> Iterator[None]:
    """Let one thread of one process do a piece of work while the others wait for its result.

    If the lock cannot be made, they all go ahead. Results appear by renaming, so that only costs time.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path = os.path.join(private_folder("locks"), key)
            stack.enter_context(locked(path))
            stack.callback(discard, path)  # Otherwise lock files would pile up.
        yield


def discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


class CacheUsage:
    """Counts the bytes in one part of the cache. Only the holder of its ledger may grow or remove a file there.

    Growth is noted first, so a kill leaves the ledger too high, which the next search for room corrects.
    """

    def __init__(self, folder: str, handle: int) -> None:
        self._folder = folder
        self._handle = handle
        noted = os.pread(handle, 8, 0)
        self.used = int.from_bytes(noted, "little")
        if len(noted) < 8 or folder not in _next_search:
            _next_search[folder] = 0
            self._count()

    @classmethod
    @contextlib.contextmanager
    def held(cls, folder: str) -> Iterator[CacheUsage]:
        """Lock a folder's ledger for the length of the block."""
        with locked(os.path.join(make_private(folder), _LEDGER)) as handle:
            yield cls(folder, handle)

    def note(self, growth: int) -> None:
        self.used = max(self.used + growth, 0)
        os.pwrite(self._handle, self.used.to_bytes(8, "little"), 0)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            size = os.stat(path).st_size
            os.unlink(path)
            self.note(-size)

    def make_room(self, cap: int, wanted: int, unused_since: float, in_use: Container[str] = ()) -> None:
        """Remove files that have not been used since then, the longest unused first, until `wanted` bytes fit.

        Shuffled epochs defeat "least recently used": each byte would push out one that is needed as soon. So
        what is in use stays, and what does not fit is read without the cache.
        """
        if time.monotonic() < _next_search[self._folder]:
            return
        started = time.thread_time()
        stale = [path for last_use, path in sorted(self._count()) if last_use < unused_since]
        for path in stale:
            # An eighth more is freed than is wanted, so that the next file does not have to search again.
            if path not in in_use and self.used > cap - wanted - cap // 8:
                self.remove(path)
        for path in stale:
            if self.used > cap:  # The cap is lower than it was.
                self.remove(path)
        if self.used > cap - wanted:
            _next_search[self._folder] = time.monotonic() + _SEARCH_PAUSE * (time.thread_time() - started)

    def _count(self) -> list[tuple[float, str]]:
        """Note the true size in the ledger, and return each file's last use and path."""
        with os.scandir(self._folder) as entries:
            files = [(entry.stat(), entry.path) for entry in entries if entry.name != _LEDGER]
        self.note(_LEDGER_BYTES + sum(status.st_size for status, _ in files) - self.used)
        return [(max(status.st_atime, status.st_mtime), path) for status, path in files]
