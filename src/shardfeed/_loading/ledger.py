"""The file through which a loader and its copies in worker processes tell each other about a pass.

It is a file because a file's lock survives fork and spawn alike, and is released if its holder is killed.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import weakref
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from .._base.locks import locked
from .._base.relay import Relay
from .._order.state import State


@dataclass
class PassEntry:
    """The pass that one DataLoader's workers are making. workers.py says who writes what."""

    number: int = 0  # Of the passes that these workers have made before.
    caller: Any = None  # With `ordered`: the fields of the pass's `Caller`.
    ordered: State | None = None  # Where the loader wants the pass to start.
    restored: State | None = None  # The furthest state that a worker has loaded.
    turn: int = 0  # The batches that the DataLoader had given at `restored`.
    serving: State | None = None  # Where the latest epoch that a worker has begun starts.


class Ledger:
    """One loader's folder of entries. It has one for each DataLoader iterator, under a name that no other has."""

    def __init__(self) -> None:
        self._name = f"shardfeed-{os.urandom(12).hex()}"
        self._folder = ""
        weakref.finalize(self, _remove, self._name, os.getpid())

    def folder(self) -> str:
        self._folder = self._folder or _in_temporary_folder(self._name)
        return self._folder

    def read(self, name: str) -> PassEntry:
        """Return an entry. It makes no file, since most loaders of a program have no part in a given DataLoader."""
        if not os.path.exists(f"{self.folder()}/{name}"):
            return PassEntry()
        with self.entry(name) as entry:
            return entry

    def write(self, name: str, entry: PassEntry) -> None:
        with self.entry(name) as stored:
            vars(stored).update(vars(entry))

    @contextlib.contextmanager
    def entry(self, name: str) -> Iterator[PassEntry]:
        """Yield the entry, to read or change while others wait."""
        os.makedirs(self.folder(), 0o700, exist_ok=True)
        with locked(f"{self.folder()}/{name}") as handle:
            before = os.pread(handle, os.fstat(handle).st_size, 0)
            entry = PassEntry(**json.loads(before)) if before else PassEntry()
            yield entry
            # One write that covers the old text, so that a killed worker cannot leave half of it.
            after = json.dumps(asdict(entry)).encode().ljust(len(before))
            if after != before:
                os.pwrite(handle, after, 0)

    def relay(self, name: str, number: int, workers: int) -> Relay:
        """Return the relay of the workers' `number`th epoch, and remove what their epoch before last left unread."""
        _remove(f"{self.folder()}/{name}-relay/{number - 2}", os.getpid())
        folder = f"{self.folder()}/{name}-relay/{number}"
        os.makedirs(folder, exist_ok=True)
        return Relay(folder, workers)

    def forget(self, name: str) -> None:
        """Remove what an iterator whose workers have ended has left."""
        _remove(f"{self.folder()}/{name}-relay", os.getpid())
        with contextlib.suppress(OSError):
            os.unlink(f"{self.folder()}/{name}")


# Only a program with PyTorch has workers. The others are spared these imports, which are slow.


def _in_temporary_folder(path: str) -> str:
    import tempfile

    try:
        return os.path.join(tempfile.gettempdir(), path)
    except FileNotFoundError:  # A machine with nowhere to write can still load without workers.
        return os.path.join("/tmp", path)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner and "torch" in sys.modules:
        import shutil

        shutil.rmtree(_in_temporary_folder(path), ignore_errors=True)
