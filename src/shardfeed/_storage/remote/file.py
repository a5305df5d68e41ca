"""Reading one version of a remote object, and writing one."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Awaitable, Iterator, Sequence
from typing import BinaryIO, cast

from ..._base.cost import NETWORK
from ..._base.relay import ACTIVE_RELAY
from ..files import File
from ..local import Output, explained
from .backend import Backend
from .connection import Connection
from .failures import Failure
from .ranges import Entry
from .runtime import together, wait_for
from .secrets import query_digest
from .stream import DistantFile


class RemoteFile(DistantFile):
    cost = NETWORK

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

        def fetch() -> list[bytes]:
            return wait_for(together(lambda wanted: RemoteFile.fetch(*wanted), ranges))

        if (relay := ACTIVE_RELAY.get()) is None:
            return fetch()
        key = repr([(file.identity, offset, length) for file, offset, length in ranges])
        lengths = [max(min(length, file.size - offset), 0) for file, offset, length in ranges]
        return relay.read(key, lengths, fetch)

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


@contextlib.contextmanager
def upload(connection: Connection, path: str) -> Iterator[BinaryIO]:
    """The bytes gather in a temporary file, so that a failed upload can start again.

    That file has no name, so that a kill leaves nothing behind.
    """
    where = f"a temporary file in {tempfile.gettempdir()} (TMPDIR) for {path}"
    with explained("write", where):
        spool = tempfile.TemporaryFile()  # noqa: SIM115 (closed below)

    def request(backend: Backend) -> Awaitable[None]:
        spool.seek(0)
        return backend.publish("put_file", f"/dev/fd/{spool.fileno()}", path)

    try:
        yield cast(BinaryIO, Output(spool, where))
        with explained("write", where):
            spool.flush()
        connection.call("write", path, request)
    finally:
        with contextlib.suppress(OSError):
            spool.close()
