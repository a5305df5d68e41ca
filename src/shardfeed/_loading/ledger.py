"""How a loader and its copies in worker processes agree on where each pass starts.

A DataLoader tells neither the dataset nor its workers that an epoch has begun, and may keep the workers or
make new ones. So the first worker of a pass writes the pass down, and the others, and the loader, read it.
It is a file because a file's lock survives fork and spawn alike, and is released if its holder is killed.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from .._base.locks import locked
from .._base.relay import Relay
from .ranks import Worker

State = dict[str, Any]

# More than one, as several iterators may start at once.
_PASSES_KEPT = 8


@dataclass
class Pass:
    """Its workers have the same `key`. The DataLoader had given `turn` batches of it when it was at `start`."""

    number: int
    key: list[int]  # The workers' seed, how many passes each has made, and how many they are.
    start: State
    running: int
    turn: int = 0
    placed: bool = False  # A worker was given the start.
    joined: list[int] = field(default_factory=list)


@dataclass
class _Page:
    """`announced` is where the next pass starts, if the loader has moved since the last began."""

    announced: State | None
    passes: list[Pass]


class Ledger:
    """Nothing is written until a worker joins, unless workers are `expected`."""

    def __init__(self) -> None:
        self.expected = False
        self._name = f"shardfeed-{os.urandom(12).hex()}"
        weakref.finalize(self, _remove, self._name, os.getpid())

    @functools.cached_property
    def folder(self) -> str:
        return _in_temporary_folder(self._name)

    def announce(self, start: Callable[[], State]) -> None:
        """For the loader: the next pass starts here."""
        if self.expected or self._has_page():
            with self._page(os.getpid()) as page:
                page.announced = start()

    def latest(self) -> Pass | None:
        """For the loader: the last pass, if that began since it announced one."""
        if not self._has_page():
            return None
        with self._page(os.getpid()) as page:
            return page.passes[-1] if page.passes and page.announced is None else None

    def join(self, worker: Worker, passes: int, own: State, fresh: State, turn: int | None) -> int:
        """For a worker: the number of its pass.

        The first pass starts at the worker's `own` place, and the others as `fresh` does, an epoch after the last.
        With a `turn`, the worker was told its place. Each knows only its own last batch, so the furthest counts.
        """
        key = [worker.seed, passes, worker.of]
        with self._page(_parent()) as page:
            last = page.passes[-1] if page.passes else None
            entry = next((entry for entry in reversed(page.passes) if entry.key == key), None)
            if entry is None or worker.id in entry.joined:
                start = page.announced or (fresh | {"epoch": last.start["epoch"] + 1} if last else own)
                entry = Pass(last.number + 1 if last else 0, key, start, worker.of)
                page.announced, page.passes = None, [*page.passes, entry][-_PASSES_KEPT:]
            entry.joined.append(worker.id)
            if turn is not None and not (
                entry.placed and (own["epoch"], turn) < (entry.start["epoch"], entry.turn)
            ):
                entry.start, entry.turn, entry.placed = own, turn, True
            return entry.number

    @contextlib.contextmanager
    def entry(self, number: int) -> Iterator[Pass]:
        """For a worker: its pass, to read or change. One that lags too far gets the oldest that is kept."""
        with self._page(_parent()) as page:
            yield next(entry for entry in page.passes if entry.number >= number)

    def relay(self, number: int, workers: int) -> Relay:
        """For a worker: that of its pass. What the pass before last left unread goes."""
        _remove(f"{self.folder}/{_parent()}-{number - 2}", os.getpid())
        os.makedirs(folder := f"{self.folder}/{_parent()}-{number}", exist_ok=True)
        return Relay(folder, workers)

    def _has_page(self) -> bool:
        return "torch" in sys.modules and os.path.exists(f"{self.folder}/{os.getpid()}")

    @contextlib.contextmanager
    def _page(self, process: int) -> Iterator[_Page]:
        """Each training process has its own, since several may inherit one loader."""
        os.makedirs(self.folder, 0o700, exist_ok=True)
        with locked(f"{self.folder}/{process}") as handle:
            before = os.pread(handle, os.fstat(handle).st_size, 0)
            stored = json.loads(before) if before else {"announced": None, "passes": []}
            page = _Page(stored["announced"], [Pass(**entry) for entry in stored["passes"]])
            yield page
            # One write that covers the old text, so that a killed worker cannot leave half of it.
            if (after := json.dumps(asdict(page)).encode().ljust(len(before))) != before:
                os.pwrite(handle, after, 0)


# Only a program with PyTorch has workers. The others are spared these imports, which are slow.


def _parent() -> int:
    import multiprocessing

    parent = multiprocessing.parent_process()
    return (parent and parent.pid) or os.getppid()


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
