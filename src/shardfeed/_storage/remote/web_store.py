"""A web server as a `Store`. It may list nothing, and may refuse a file rather than say that it is absent."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO

from ..._base.errors import SourceError, listing, warn
from ..._catalog.manifest import MANIFEST
from ..files import File, join
from .connection import Connection
from .runtime import together, wait_for
from .store import RemoteStore
from .web import READ_ONLY

# A server may follow a link back to a folder above, and so never run out of folders.
_DEEPEST_FOLDER = 16


class WebStore(RemoteStore):
    def __init__(self, connection: Connection, given: str, query: str) -> None:
        super().__init__(connection, given)
        self._query = query

    def _url(self, path: str) -> str:
        """A signature is for the path that it came with and what lies under it, not for its siblings."""
        covered = f"{path}/".startswith(f"{self._given}/") or "*" in self._given
        return f"{path}?{self._query}" if self._query and covered else path

    def list(self, folder: str, recursive: bool = False) -> dict[str, File] | None:
        names = [name for name in self._names(folder, recursive) if not name.endswith("/")]
        if not names or (MANIFEST not in names and self.file(join(folder, MANIFEST)) is not None):
            return None  # Whatever page the folder has, it is not a listing.
        # A listed file that is refused is an error: leaving it out would drop its records.
        files = wait_for(
            together(lambda name: self._file(self._child(folder, name), may_refuse=False), names)
        )
        found = {name: file for name, file in zip(names, files, strict=True) if file is not None}
        if lost := [name for name in names if name not in found and not name.endswith((".html", ".htm"))]:
            warn(f"The page at {folder} links to {listing(lost, 3)}, but the server has no such file.")
        return found

    def _names(self, folder: str, recursive: bool, depth: int = 0) -> Sequence[str]:
        if depth > _DEEPEST_FOLDER:
            raise SourceError(
                f"{folder} lies over {_DEEPEST_FOLDER} folders deep. Does a link lead in a circle?"
            )
        url = self._url(folder.rstrip("/") + "/")
        names = [*self._connection.call("list", folder, lambda backend: backend.page(url, False, ""))[0]]
        for inner in [name for name in names if recursive and name.endswith("/")]:
            names += [inner + name for name in self._names(self._child(folder, inner), True, depth + 1)]
        return names

    def _child(self, folder: str, name: str) -> str:
        return join(folder, name.replace("%", "%25").replace("?", "%3F").replace("#", "%23"))

    def create(self, path: str, durable: bool = False) -> AbstractContextManager[BinaryIO]:  # type: ignore[override]
        raise SourceError(f"Cannot write {path}: {READ_ONLY}.")

    def lock(self, folder: str) -> AbstractContextManager[None]:  # type: ignore[override]
        raise SourceError(f"Cannot write to {folder}: {READ_ONLY}.")
