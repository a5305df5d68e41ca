"""The local file system as a `Store`."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import stat
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from .._base.errors import SourceError, listing
from .cache import PRIVATE_FILE, discard, make_private
from .files import File, Store
from .locking import FileLock
from .names import is_litter

# A file has this name while it is written. It is not `*.tfrecord*`, so no reader's glob picks up half a shard.
PARTIAL_PREFIX = ".shardfeed-partial-"


def changed_error(path: str) -> SourceError:
    return SourceError(f"{path} has changed or gone since it was opened.", "Open it again.")


def broken_link_error(path: str) -> SourceError:
    return SourceError(f"{path} links to a file that is gone.", "Mend or remove it.")


@contextlib.contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turn an `OSError` into a `SourceError` that says "Cannot `action` `path`"."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "Make room, then run the same command again." if full else ""
        raise SourceError(f"Cannot {action} {path}: {error.strerror or error}.", advice) from error


def privately(path: str, flags: int) -> int:
    """Open a file so that, if it is new, only its owner may read it. This is an `opener` for `open`."""
    return os.open(path, flags, PRIVATE_FILE)


class LocalFile(File):
    """A file on a local disk, as it was when it was found. Its size and modification time tell its version."""

    def __init__(self, path: str, status: os.stat_result) -> None:
        self.path = path
        self.absolute = os.path.abspath(path)
        self.size = status.st_size
        self.modified_ns = status.st_mtime_ns
        self.changed_ns = status.st_ctime_ns
        # The change time also exposes a rewrite that put the size and the modification time back.
        self.identity = f"{self.absolute}:{self.size}:{self.modified_ns}:{self.changed_ns}"

    def was_touched(self) -> bool:
        """Whether anything has happened to it since it was found, if only a `chmod`."""
        try:
            return LocalFile(self.absolute, os.stat(self.absolute)).identity != self.identity
        except OSError:
            return True

    def read(self, offset: int, length: int) -> bytes:
        """Read without making a stream, which would take most of the time of a small read."""
        end = min(offset + length, self.size)
        pieces = []
        with explained("read", self.path):
            handle = self._handle()
            try:
                while offset < end and (piece := os.pread(handle, end - offset, offset)):
                    pieces.append(piece)
                    offset += len(piece)
            finally:
                os.close(handle)
        return b"".join(pieces)

    def open(self) -> BinaryIO:
        with explained("read", self.path):
            return open(self.absolute, "rb", opener=lambda *_: self._handle())

    def _handle(self) -> int:
        """Open a new handle, if the file is still this version."""
        try:
            handle = os.open(self.absolute, os.O_RDONLY)
        except FileNotFoundError:
            raise changed_error(self.path) from None
        status = os.fstat(handle)
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
            os.close(handle)
            raise changed_error(self.path)
        return handle


class Output:
    """A stream to write to. It names the file in the errors of its own writes, and in no others of a `with` block."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream = stream
        self._path = path

    def write(self, data: bytes) -> int:
        with explained("write", self._path):
            count = self._stream.write(data)
            self._stream.flush()  # A forked child would write a buffer's bytes again when it ends.
            return count


class LocalStore(Store):
    """The local file system. Before each change, it checks that it still holds its locks."""

    _locks: tuple[FileLock, ...] = ()

    def __getstate__(self) -> dict[str, object]:
        return {}

    def absolute(self, path: str) -> str:
        return os.path.abspath(path)

    def file(self, path: str) -> LocalFile | None:
        with explained("read", path):
            try:
                status = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                return None
        return LocalFile(path, status) if stat.S_ISREG(status.st_mode) else None

    def list(self, folder: str, recursive: bool = False) -> dict[str, File] | None:
        if not os.path.isdir(folder):
            return None
        files: dict[str, File] = {}
        waiting: list[tuple[str, str, frozenset[str]]] = [(folder, "", frozenset())]
        while waiting:
            path, prefix, parents = waiting.pop()
            real = os.path.realpath(path)
            if real in parents:
                continue  # This is a link back to a folder above.
            with explained("list", path), os.scandir(path) as entries:
                for entry in entries:
                    if entry.is_dir():
                        if recursive:
                            waiting.append((entry.path, f"{prefix}{entry.name}/", parents | {real}))
                    elif (file := self.file(entry.path)) is not None:
                        files[prefix + entry.name] = file
                    elif entry.is_symlink() and not entry.name.startswith("."):
                        raise broken_link_error(entry.path)
        return files

    def glob(self, pattern: str) -> Sequence[str]:
        # `glob` silently passes over a folder that it cannot list, and so over the shards in it. Such are refused.
        slashes = [at for at, letter in enumerate(pattern) if letter == "/" and glob.has_magic(pattern[:at])]
        folder_patterns = [pattern[: at + 1] for at in slashes]
        if pattern.endswith("**"):
            folder_patterns.append(f"{pattern}/")
        folders = {folder for one in folder_patterns for folder in glob.glob(one, recursive=True)}
        closed = [one for one in sorted(folders) if not os.access(one, os.R_OK | os.X_OK, effective_ids=True)]
        closed = [folder for folder in closed if not is_litter(os.path.basename(folder[:-1]))]
        if closed:
            problem = f"Cannot look into {listing(closed, 3)}, where {pattern} may match."
            raise SourceError(problem, "Make it readable, or use a pattern that leaves it out.")
        return glob.glob(pattern, recursive=True)

    @contextlib.contextmanager
    def create(self, path: str, durable: bool = False) -> Iterator[BinaryIO]:
        folder = os.path.dirname(path) or "."
        process = os.getpid()
        partial = os.path.join(folder, PARTIAL_PREFIX + os.urandom(8).hex())
        with explained("write", path):
            stream = self._new_file(partial)
        try:
            yield Output(stream, path)  # type: ignore[misc]
            with explained("write", path):
                stream.flush()
                if durable:
                    os.fsync(stream.fileno())
                stream.close()
                self._check_locks()
                os.replace(partial, path)
        finally:
            with contextlib.suppress(OSError):
                stream.close()
            if os.getpid() == process:
                discard(partial)

    def _new_file(self, path: str) -> BinaryIO:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "xb")

    def move(self, source: str, target: str) -> None:
        self._check_locks()
        with explained("write", target):
            os.replace(source, target)

    def delete(self, path: str) -> None:
        self._check_locks()
        with explained("remove", path), contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def delete_folder(self, folder: str) -> None:
        import shutil  # It takes milliseconds, which readers need not spend.

        self._check_locks()
        with explained("remove", folder), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)

    @contextlib.contextmanager
    def lock(self, folder: str, purpose: str = "") -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with explained("write to", folder):
                lock = stack.enter_context(FileLock(folder, purpose))
            self._locks += (lock,)
            try:
                yield
            finally:
                self._locks = tuple(other for other in self._locks if other is not lock)

    def _check_locks(self) -> None:
        for lock in self._locks:
            lock.check()


class PrivateStore(LocalStore):
    """A store for the cache. Other users can neither read what it writes, nor look into the folder that holds it."""

    def _new_file(self, path: str) -> BinaryIO:
        make_private(os.path.dirname(path))
        return open(path, "xb", opener=privately)
