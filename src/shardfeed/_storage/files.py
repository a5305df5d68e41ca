"""Where bytes live. A `File` is a size and a ranged read; a `Store` lists, makes and removes files.

Paths are strings with `/` between their parts, in a local file system or under a URL.
"""

from __future__ import annotations

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, TypeAlias

from .._base.cost import DISK, ReadCost
from .._base.units import MiB

PathLike: TypeAlias = "str | os.PathLike[str]"
StorageOptions: TypeAlias = Mapping[str, Any] | None

MANIFEST = "shardfeed.json"  # It names a folder's files, so a store that holds one need not list them.


class File(ABC):
    """One version of a file. It can be pickled, holds no handle, and may be read from any thread.

    Reading after the file has changed raises `SourceError`.
    """

    path: str  # This is for messages, so it never holds credentials.
    size: int
    identity: str  # Names this version of this file on any rank, without credentials: a cache key.
    versioned = True  # If not, its server gives no ETag or time, and the identity may outlast a change.
    cost: ReadCost = DISK

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes:
        """Return the bytes from `offset`. Fewer than `length` come back only at the end of the file."""

    @classmethod
    def read_ranges(cls, requests: Sequence[tuple[File, int, int]]) -> list[bytes]:
        """Read each (file of this class, offset, length), all at once where that is faster."""
        return [file.read(offset, length) for file, offset, length in requests]

    def blocks(self) -> Iterator[bytes]:
        """Yield all of the file, in order."""
        with self.open() as stream:
            while block := stream.read(MiB):
                yield block

    def forget(self) -> None:  # noqa: B027 (most files cache nothing)
        """Drop any cached bytes, because a record failed its checksum."""

    def open(self) -> BinaryIO:
        """Return a buffered, seekable stream, for libraries that want one."""
        return io.BufferedReader(RangeStream(self))


class RangeStream(io.RawIOBase):
    """A raw stream over a file's ranged reads. `File.open` adds the buffering."""

    def __init__(self, file: File) -> None:
        self.name = file.path
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError(f"Cannot seek to {position} in {self.name}.")
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(16 * MiB), b""))

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self._read(len(target)) if target else b""
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, length: int) -> bytes | memoryview:
        return self._file.read(self._position, length)


class Store(ABC):
    """A file system.

    It can be pickled. Its paths hold no credentials, and it fails with `SourceError`s that name them.
    """

    cost: ReadCost = DISK

    def absolute(self, path: str) -> str:
        """Return a form of `path` that means the same in another process."""
        return path

    @abstractmethod
    def file(self, path: str) -> File | None:
        """Return the file at `path`, or None if that is absent or a folder."""

    @abstractmethod
    def list(self, folder: str, recursive: bool = False) -> dict[str, File] | None:
        """Return the files of a folder, hidden ones too, by their paths inside it. Return None if it is no folder."""

    @abstractmethod
    def glob(self, pattern: str) -> Sequence[str]:
        """Return the paths of the files and folders that match. `**` crosses folders."""

    @abstractmethod
    def create(self, path: str, durable: bool = False) -> AbstractContextManager[BinaryIO]:
        """Write a file that appears, whole, only if the block ends without an exception.

        Missing folders are made. With `durable`, the bytes survive a power cut once the block has ended.
        """

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Rename a file, over `target` if that exists."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove a file, if it exists."""

    @abstractmethod
    def delete_folder(self, folder: str) -> None:
        """Remove a folder with all that it holds, if it exists."""

    @abstractmethod
    def lock(self, folder: str, purpose: str = "") -> AbstractContextManager[None]:
        """Keep other writers out of a folder, or raise `FolderTaken` at once. The lock ends with its process.

        Once another writer has taken it over, every change through this store raises `SourceError`.
        """

    def read_whole(self, path: str) -> bytes | None:
        file = self.file(path)
        return None if file is None else file.read(0, file.size)

    def write_whole(self, path: str, content: bytes, durable: bool = False) -> None:
        with self.create(path, durable) as stream:
            stream.write(content)


def read_across(requests: Sequence[tuple[File, int, int]]) -> list[bytes]:
    """Read (file, offset, length) ranges, letting each kind of file overlap its waits."""
    results: dict[int, bytes] = {}
    for kind in {type(file) for file, _, _ in requests}:
        numbers = [number for number, request in enumerate(requests) if type(request[0]) is kind]
        results.update(zip(numbers, kind.read_ranges([requests[n] for n in numbers]), strict=True))
    return [results[number] for number in range(len(requests))]


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path) is not None


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])
