"""Shares remote reads among a DataLoader's workers.

The workers all need every block of a window. The first to ask fetches it, and leaves it on disk for the rest.
"""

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
    """A folder through which `readers` workers share what they fetch.

    Each fetch has a file there, which holds how many workers have read it, and then the bytes. The last
    reader removes it.
    """

    folder: str
    readers: int

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Send this thread's reads through the relay. They must be reads that every worker makes."""
        token = ACTIVE_RELAY.set(self)
        try:
            yield
        finally:
            ACTIVE_RELAY.reset(token)

    def read(self, key: str, lengths: Sequence[int], fetch: Callable[[], list[bytes]]) -> list[bytes]:
        """Return what `fetch` gives for `key`: pieces of these lengths. Only the first worker to ask calls it."""
        path = f"{self.folder}/{hashlib.sha256(key.encode()).hexdigest()}"
        pieces = None
        # Without room on the disk, each worker fetches for itself.
        with contextlib.suppress(OSError), locked(path) as handle, open(handle, "r+b", closefd=False) as file:
            count = int.from_bytes(file.read(_COUNT_BYTES))
            if count:
                pieces = [file.read(length) for length in lengths]
            else:
                pieces = fetch()
                file.seek(_COUNT_BYTES)
                file.writelines(pieces)
                file.flush()
            # The count is written last, so that a half-written file counts as none.
            os.pwrite(handle, (count + 1).to_bytes(_COUNT_BYTES), 0)
            if count + 1 == self.readers:
                os.unlink(path)
        return fetch() if pieces is None else pieces


# The relay that the pass which this thread is starting may use.
OFFERED_RELAY: ContextVar[Relay | None] = ContextVar("offered_relay", default=None)
# The relay that this thread's reads go through now.
ACTIVE_RELAY: ContextVar[Relay | None] = ContextVar("active_relay", default=None)
