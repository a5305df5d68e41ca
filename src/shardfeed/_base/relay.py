"""A DataLoader's workers all need every block of a window. One fetches it, and leaves it on disk for the rest."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from .locks import locked

_COUNT_BYTES = 4


class Relay(NamedTuple):
    """A file in `folder` holds how many have read it, and then the bytes. The last of the `readers` removes it."""

    folder: str
    readers: int

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """This thread's reads are those that every worker makes."""
        token = ACTIVE_RELAY.set(self)
        try:
            yield
        finally:
            ACTIVE_RELAY.reset(token)

    def read(self, key: str, lengths: Sequence[int], fetch: Callable[[], list[bytes]]) -> list[bytes]:
        path, pieces = f"{self.folder}/{hashlib.sha256(key.encode()).hexdigest()}", None
        # Without room on the disk, each worker fetches for itself.
        with contextlib.suppress(OSError), locked(path) as handle, open(handle, "r+b", closefd=False) as file:
            count = int.from_bytes(file.read(_COUNT_BYTES))
            pieces = [file.read(length) for length in lengths] if count else fetch()
            if not count:
                file.seek(_COUNT_BYTES)
                file.writelines(pieces)
                file.flush()
            # Last, so that half a file counts as none.
            os.pwrite(handle, (count + 1).to_bytes(_COUNT_BYTES), 0)
            if count + 1 == self.readers:
                os.unlink(path)
        return fetch() if pieces is None else pieces


# That of the pass which this thread is starting, and that which its reads go through now.
OFFERED_RELAY: ContextVar[Relay | None] = ContextVar("offered_relay", default=None)
ACTIVE_RELAY: ContextVar[Relay | None] = ContextVar("active_relay", default=None)
