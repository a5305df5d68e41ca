"""Reads one version of a remote object, and writes one."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
import threading
from collections import deque
from collections.abc import Awaitable, Iterator, Sequence
from functools import partial
from typing import BinaryIO, cast

from ..._base.cost import NETWORK
from ..._base.relay import ACTIVE_RELAY
from ..._base.threads import Task
from ..._base.units import KiB, MiB
from ..files import File, RangeStream
from ..local import Output, explained
from .backend import Backend
from .connection import Connection
from .failures import Failure
from .ranges import ObjectVersion
from .runtime import together, wait_for
from .secrets import query_digest

_SMALLEST_PIECE = 256 * KiB
_LARGEST_PIECE = 4 * MiB
_MOST_AHEAD = 16 * MiB


class DistantFile(File):
    """The base of remote files, cached or not. Their streams read ahead, since each request waits."""

    def open(self) -> BinaryIO:
        return io.BufferedReader(_ReadAhead(self), 64 * KiB)


class _ReadAhead(RangeStream):
    """A stream that reads further ahead the longer it is read in order."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pieces: deque[tuple[int, int, Task[bytes]]] = deque()  # Each with its start and end.
        self._asked_to = self._run_start = self._position
        self._reads_in_run = 0
        self._process = os.getpid()

    def _read(self, length: int) -> bytes | memoryview:
        position = self._position
        held_from = self._pieces[0][0] if self._pieces else self._asked_to
        # After a fork, the threads that were fetching are in the parent.
        if self._process != os.getpid() or not held_from <= position <= self._asked_to:
            self._start_afresh()
        if position >= self._file.size:
            return b""
        # The buffering above turns one large read into two, which is not yet a reason to read ahead.
        self._reads_in_run += 1
        ahead = 4 * (position - self._run_start) if self._reads_in_run > 2 else 0
        self._ask_up_to(min(position + min(length + ahead, _MOST_AHEAD), self._file.size))
        while self._pieces[0][1] <= position:
            self._pieces.popleft()
        start, _, task = self._pieces[0]
        try:
            return memoryview(task.result())[position - start :][:length]
        except BaseException:
            self._start_afresh()
            raise

    def _ask_up_to(self, goal: int) -> None:
        size = min(max((goal - self._position) // 4, _SMALLEST_PIECE), _LARGEST_PIECE)
        while self._asked_to < goal:
            start = self._asked_to
            end = min(start + size, goal)
            if end - start < size and goal < self._file.size and start > self._position:
                break  # A request for a sliver can wait until it has grown, or is needed.
            task = Task(partial(self._file.read, start, end - start))
            threading.Thread(target=task.run, args=(False,), name="shardfeed-stream", daemon=True).start()
            self._pieces.append((start, end, task))
            self._asked_to = end


class RemoteFile(DistantFile):
    """One version of an object in a remote store. Every read is checked against that version."""

    cost = NETWORK

    def __init__(
        self, connection: Connection, path: str, url: str, entry: ObjectVersion, endpoint: str
    ) -> None:
        self.path = path
        self.size = entry.size
        self.versioned = bool(entry.version)
        query = query_digest(url.partition("?")[2]) if url != path else ""
        self.identity = ":".join(filter(None, [endpoint, path, query, str(entry.size), entry.version]))
        self._connection = connection
        self._has_query = url != path
        self._entry = entry

    @property
    def _url(self) -> str:
        return f"{self.path}?{self._connection.query}" if self._has_query else self.path

    def read(self, offset: int, length: int) -> bytes:
        return wait_for(self.fetch(offset, length))

    @classmethod
    def read_ranges(cls, requests: Sequence[tuple[File, int, int]]) -> list[bytes]:
        ranges = cast(Sequence[tuple[RemoteFile, int, int]], requests)

        def fetch() -> list[bytes]:
            return wait_for(together(lambda wanted: RemoteFile.fetch(*wanted), ranges))

        relay = ACTIVE_RELAY.get()
        if relay is None:
            return fetch()
        key = repr([(file.identity, offset, length) for file, offset, length in ranges])
        lengths = [max(min(length, file.size - offset), 0) for file, offset, length in ranges]
        return relay.read(key, lengths, fetch)

    async def fetch(self, offset: int, length: int) -> bytes:
        """Do as `read` does, on the event loop."""
        offset = int(offset)
        length = int(min(length, self.size - offset))
        if length <= 0:
            return b""

        async def request(backend: Backend) -> bytes:
            pieces = []
            missing = length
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
    """Write an object, which is uploaded when the block ends.

    The bytes gather in a temporary file, so that a failed upload can start again. That file has no name, so that a
    kill leaves nothing behind.
    """
    with explained("write", f"a temporary file (TMPDIR) for {path}"):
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
