"""A bucket as a `Store`. Nothing is remembered between calls, so no listing is ever stale."""

from __future__ import annotations

import contextlib
import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from ..._catalog.manifest import MANIFEST
from ..files import File, Store, join
from .backend import Backend, Withheld
from .connection import Connection
from .file import RemoteFile
from .lease import LOCK_NAME, Lease
from .output import Output
from .runtime import together, wait_for

_WILDCARD = re.compile(r"[*?[]")


class RemoteStore(Store):
    remote = True

    def __init__(self, connection: Connection, given: str) -> None:
        self._connection = connection
        self._given = given.rstrip("/")  # A refusal of what the user named is always worth reporting.
        self._leases: list[Lease] = []

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_leases": []}

    def absolute(self, path: str) -> str:
        return path

    def _url(self, path: str) -> str:
        """What to ask the store for."""
        return path

    def file(self, path: str) -> File | None:
        return wait_for(self._file(path, may_refuse=path.rstrip("/") != self._given))

    async def _file(self, path: str, may_refuse: bool) -> File | None:
        url = self._url(path)

        async def request(backend: Backend) -> File | None:
            try:
                entry = await backend.stat(url)
            except Withheld:
                if (may_refuse and not self._leases) or await self._is_dataset(backend, path):
                    return None
                raise
            return entry and RemoteFile(self._connection, path, url, entry, backend.endpoint)

        return await self._connection.ask("read", path, request)

    async def _is_dataset(self, backend: Backend, folder: str) -> bool:
        """Whether a reader can do with the folder's manifest. A writer has to see all that is there."""
        try:
            return not self._leases and await backend.stat(self._url(join(folder, MANIFEST))) is not None
        except Withheld:
            return False

    def list(self, folder: str, recursive: bool = False) -> dict[str, File] | None:
        entries = self._entries(folder, recursive, may_refuse=True)
        if not entries:
            return None
        return {name: file for name, file in entries.items() if file is not None and file.name != LOCK_NAME}

    def _entries(self, folder: str, recursive: bool, may_refuse: bool = False) -> dict[str, File | None]:
        """A folder's files, and `name/` with None for such folders in it as the store tells of."""
        found: dict[str, File | None] = {}
        start = ""

        async def request(backend: Backend) -> str:
            try:
                entries, following = await backend.page(folder, recursive, start)
            except Withheld:
                if start or not may_refuse or not await self._is_dataset(backend, folder):
                    raise
                return ""
            for name, entry in entries.items():
                path = join(folder, name)
                found[name] = entry and RemoteFile(self._connection, path, path, entry, backend.endpoint)
            return following

        while start := self._connection.call("list", folder, request):
            pass
        return found

    def glob(self, pattern: str) -> Sequence[str]:
        scheme, _, rest = pattern.partition("://")
        root, *parts = rest.rstrip("/").split("/")
        return [*dict.fromkeys(self._expand(f"{scheme}://{root}", parts))]

    def _expand(self, folder: str, parts: Sequence[str]) -> Iterator[str]:
        """Level by level, so that `logs/*/train-*` does not list all else that lies under `logs/`."""
        while len(parts) > 1 and not _WILDCARD.search(parts[0]):
            folder, parts = f"{folder}/{parts[0]}", parts[1:]
        if not parts:
            return
        deep = parts[0] == "**"
        for name in self._names(folder, deep):
            pieces = name.rstrip("/").split("/")
            if deep:
                for depth in range(1, len(pieces) + 1):
                    if _matches(pieces[:depth], parts):
                        yield self._child(folder, "/".join(pieces[:depth]))
            elif name and _matches(pieces, parts[:1]):
                if len(parts) == 1:
                    yield self._child(folder, pieces[0])
                elif name.endswith("/"):
                    yield from self._expand(self._child(folder, pieces[0]), parts[1:])

    def _names(self, folder: str, recursive: bool) -> Sequence[str]:
        return [*self._entries(folder, recursive)]

    def _child(self, folder: str, name: str) -> str:
        return join(folder, name)

    @contextlib.contextmanager
    def create(self, path: str, durable: bool = False) -> Iterator[BinaryIO]:
        output = Output(self._connection, path)
        try:
            yield output  # type: ignore[misc]
            self._check_leases()
            output.finish()
        except BaseException:
            output.abort()
            raise

    def move(self, source: str, target: str) -> None:
        self._check_leases()
        if source != target:
            self._connection.call("write", target, lambda backend: backend.copy(source, target))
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
    def lock(self, folder: str) -> Iterator[None]:
        lease = Lease(self._connection, folder)
        lease.acquire()
        self._leases.append(lease)
        try:
            yield
        finally:
            self._leases.remove(lease)
            lease.release()

    def _check_leases(self) -> None:
        for lease in self._leases:
            lease.check()


def _matches(names: Sequence[str], parts: Sequence[str]) -> bool:
    """As the local glob has it: a wildcard matches no name that starts with a dot."""
    if not names or not parts:
        return not names and all(part == "**" for part in parts)
    hidden = names[0].startswith(".")
    if parts[0] == "**":
        return _matches(names, parts[1:]) or (not hidden and _matches(names[1:], parts))
    if hidden and not parts[0].startswith("."):
        return False
    return fnmatch.fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])
