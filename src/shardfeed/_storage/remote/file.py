"""One version of a remote object."""

from __future__ import annotations

from collections.abc import Sequence
from typing import BinaryIO, cast

from ..files import File
from .backend import Backend, Entry, Failure
from .connection import Connection
from .runtime import together, wait_for
from .secrets import query_digest
from .stream import open_stream


class RemoteFile(File):
    remote = True
    costly = True

    def __init__(self, connection: Connection, path: str, url: str, entry: Entry, endpoint: str) -> None:
        self.path = path
        self.size = entry.size
        self.versioned = bool(entry.version)
        query = query_digest(url.partition("?")[2]) if url != path else ""
        self.identity = ":".join(filter(None, [endpoint, path, query, str(entry.size), entry.version]))
        self._connection = connection
        self._url = url  # It may be signed.
        self._entry = entry

    def read(self, offset: int, length: int) -> bytes:
        return wait_for(self.fetch(offset, length))

    @classmethod
    def read_ranges(cls, requests: Sequence[tuple[File, int, int]]) -> list[bytes]:
        ranges = cast(Sequence[tuple[RemoteFile, int, int]], requests)
        return wait_for(together(lambda wanted: RemoteFile.fetch(*wanted), ranges))

    def open(self) -> BinaryIO:
        return open_stream(self)

    async def fetch(self, offset: int, length: int) -> bytes:
        """`read`, on the event loop."""
        offset, length = int(offset), int(min(length, self.size - offset))
        if length <= 0:
            return b""

        async def request(backend: Backend) -> bytes:
            pieces, missing = [], length
            while missing:  # A server may send less than the range that was asked for.
                piece = await backend.read(self._url, self._entry, offset + length - missing, missing)
                if not 0 < len(piece) <= missing:
                    raise Failure(f"{len(piece):,} bytes came instead of {missing:,}", transient=True)
                pieces.append(piece)
                missing -= len(piece)
            return b"".join(pieces)

        return await self._connection.ask("read", self.path, request)
