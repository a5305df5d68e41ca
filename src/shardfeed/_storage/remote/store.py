"""A bucket as a `Store`. Nothing is remembered between calls, so no listing is ever stale."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from ..._base.cost import NETWORK
from ..._base.errors import SourceError
from ..files import MANIFEST, File, Store, join
from ..locking import LOCK_NAME
from .backend import Backend
from .connection import Connection
from .failures import Withheld
from .file import RemoteFile, upload
from .lease import Lease
from .runtime import together, wait_for

# A server may follow a link back to a folder above, and so never run out of folders.
_DEEPEST_FOLDER = 32


class RemoteStore(Store):
    """A store behind a URL. `given` is the path that the user named."""

    cost = NETWORK

    def __init__(self, connection: Connection, given: str) -> None:
        self._connection = connection
        self._given = given.rstrip("/")  # A refusal of what the user named is always worth reporting.
        self._leases: list[Lease] = []

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_leases": []}

    def _url(self, path: str) -> str:
        """Return the URL to ask the store for."""
        return path

    def _child(self, folder: str, name: str) -> str:
        return join(folder, name)

    def file(self, path: str) -> File | None:
        try:
            return wait_for(self._file(path))
        except Withheld:
            if (path.rstrip("/") != self._given and not self._leases) or self._is_dataset(path):
                return None
            raise

    async def _file(self, path: str) -> File | None:
        async def request(backend: Backend) -> File | None:
            url = self._url(path)
            entry = await backend.stat(url)
            return None if entry is None else RemoteFile(self._connection, path, url, entry, backend.endpoint)

        return await self._connection.ask("read", path, request)

    def _is_dataset(self, folder: str) -> bool:
        """Whether a reader can do with the folder's manifest. A writer has to see all that is there."""
        try:
            return not self._leases and wait_for(self._file(join(folder, MANIFEST))) is not None
        except Withheld:
            return False

    def list(self, folder: str, recursive: bool = False) -> dict[str, File] | None:
        try:
            entries = wait_for(self._entries(folder, recursive))
        except Withheld:
            if self._is_dataset(folder):
                return None
            raise
        return self._listed(folder, entries) if entries else None

    def _listed(self, folder: str, entries: dict[str, File | None]) -> dict[str, File] | None:
        return {name: file for name, file in entries.items() if file and file.name != LOCK_NAME}

    async def _entries(self, folder: str, recursive: bool, depth: int = 0) -> dict[str, File | None]:
        """Return a folder's files, and `name/` with None for such folders in it as the store tells of.

        fsspec's own `walk` and `glob` are no use here: they leave out a folder whose listing fails.
        """
        if depth > _DEEPEST_FOLDER:
            problem = f"{folder} lies over {_DEEPEST_FOLDER} folders deep."
            raise SourceError(problem, "Does a link lead in a circle?")

        async def request(backend: Backend) -> dict[str, File | None]:
            entries = await backend.listing(self._url(join(folder, "")), recursive and backend.flat)
            files: dict[str, File | None] = dict.fromkeys(entries)
            for name, entry in entries.items():
                if entry is not None:
                    path = join(folder, name)
                    files[name] = RemoteFile(self._connection, path, path, entry, backend.endpoint)
            return files

        found = await self._connection.ask("list", folder, request)
        if recursive and not self._connection.kind.flat:
            for inner in [name for name in found if name.endswith("/") and name != "/"]:
                below = await self._entries(self._child(folder, inner[:-1]), True, depth + 1)
                found |= {inner + name: file for name, file in below.items()}
        return found

    def glob(self, pattern: str) -> Sequence[str]:
        scheme, _, rest = pattern.partition("://")
        root, *parts = rest.rstrip("/").split("/")
        return [*dict.fromkeys(self._expand(f"{scheme}://{root}", parts))] if parts else []

    def _expand(self, folder: str, parts: Sequence[str]) -> Iterator[str]:
        """Match a pattern level by level, so that `logs/*/train-*` does not list all that lies under `logs/`."""
        while len(parts) > 1 and not glob.has_magic(parts[0]):
            folder, parts = f"{folder}/{parts[0]}", parts[1:]
        deep = parts[0] == "**"
        for name in wait_for(self._entries(folder, deep)):
            pieces = name.rstrip("/").split("/")
            if deep or len(parts) == 1:
                paths = (pieces[:depth] for depth in range(1, len(pieces) + 1))
                yield from (self._child(folder, "/".join(path)) for path in paths if _matches(path, parts))
            elif name.endswith("/") and _matches(pieces, parts[:1]):
                yield from self._expand(self._child(folder, pieces[0]), parts[1:])

    @contextlib.contextmanager
    def create(self, path: str, durable: bool = False) -> Iterator[BinaryIO]:
        with upload(self._connection, path) as stream:
            yield stream
            self._check_leases()

    def move(self, source: str, target: str) -> None:
        self._check_leases()
        if source != target:
            self._connection.call("write", target, lambda backend: backend.publish("cp_file", source, target))
            self.delete(source)

    def delete(self, path: str) -> None:
        self._check_leases()
        wait_for(self._delete(path))

    async def _delete(self, path: str) -> None:
        await self._connection.ask("remove", path, lambda backend: backend.delete(path))

    def delete_folder(self, folder: str) -> None:
        self._check_leases()
        names = self.list(folder, recursive=True) or {}
        wait_for(together(self._delete, [join(folder, name) for name in names]))

    @contextlib.contextmanager
    def lock(self, folder: str, purpose: str = "") -> Iterator[None]:
        with Lease(self._connection, folder, purpose) as lease:
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def _check_leases(self) -> None:
        for lease in self._leases:
            lease.check()


def _matches(names: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether a path's names match a pattern's parts. As in the local glob, no wildcard matches a leading dot."""
    if not names or not parts:
        return not names and all(part == "**" for part in parts)
    hidden = names[0][:1] in ("", ".")
    if parts[0] == "**":
        return _matches(names, parts[1:]) or (not hidden and _matches(names[1:], parts))
    if hidden and not parts[0].startswith("."):
        return False
    return fnmatch.fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])
