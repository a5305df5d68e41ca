"""Writing an object in parts, in bounded memory, so that it appears whole or not at all."""

from __future__ import annotations

import concurrent.futures
import contextlib
from collections import deque
from typing import Any

from ..._base.errors import SourceError
from ..._base.units import MiB
from .backend import Upload
from .connection import Connection
from .runtime import start

PART_BYTES = 8 * MiB
_PARTS_IN_FLIGHT = 3
# S3 takes 10,000 parts, so they double in size every so many: that reaches its limit for an object.
_PARTS_OF_ONE_SIZE = 1000


class Output:
    def __init__(self, connection: Connection, path: str) -> None:
        self._connection = connection
        self._path = path
        self._held = bytearray()
        self._upload: Upload | None = None
        self._sending: deque[concurrent.futures.Future[None]] = deque()
        self._parts = 0
        self._sent = 0

    def write(self, data: Any) -> int:
        whole = memoryview(data)
        rest = whole.cast("B") if whole.nbytes else memoryview(b"")
        while rest:
            room = (PART_BYTES << self._parts // _PARTS_OF_ONE_SIZE) - len(self._held)
            self._held += rest[:room]
            rest = rest[room:]
            if rest:
                self._send_part()
        return whole.nbytes

    def _send_part(self) -> Upload:
        path = self._path
        if self._upload is None:
            self._upload = self._connection.call("write", path, lambda backend: backend.upload(path))
        self._wait_until(_PARTS_IN_FLIGHT - 1)
        upload, number, offset, data = self._upload, self._parts, self._sent, bytes(self._held)
        self._held.clear()
        self._sending.append(
            start(self._connection.ask("write", path, lambda _: upload.add(number, offset, data)))
        )
        self._parts += 1
        self._sent += len(data)
        return upload

    def _wait_until(self, in_flight: int) -> None:
        while len(self._sending) > in_flight:
            self._sending[0].result()
            self._sending.popleft()

    def finish(self) -> None:
        if self._upload is None:
            data = bytes(self._held)
            self._connection.call("write", self._path, lambda backend: backend.put(self._path, data))
            return
        upload = self._send_part()
        self._wait_until(0)
        self._connection.call("write", self._path, lambda _: upload.finish())

    def abort(self) -> None:
        for sending in self._sending:
            sending.cancel()
        if (upload := self._upload) is not None:
            with contextlib.suppress(SourceError):  # The error that led here is the one to report.
                self._connection.call("write", self._path, lambda _: upload.abort())
