"""How a loader and its copies in worker processes agree on where each pass starts.

A DataLoader tells neither the dataset nor its workers that an epoch has begun, and may keep the workers or
make new ones. So the first worker of a pass writes the pass down, and the others, and the loader, read it.
It is a file because a file's lock survives fork and spawn alike, and is released if its holder is killed.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._base.locks import locked
from .._order.place import Place

# More than one, as several iterators may start at once.
_PASSES_KEPT = 8


class Ledger:
    """`count_batches(ledger, key)` says how many batches of that pass the loop has got, if it can tell."""

    def __init__(self, count_batches: Callable[[Ledger, Sequence[int]], int | None]) -> None:
        self._count_batches = count_batches
        self._folder = tempfile.mkdtemp(prefix="shardfeed-")
        weakref.finalize(self, _remove, self._folder, os.getpid())

    def announce(self, place: Place) -> None:
        """For the loader: the next pass starts here."""
        with self._page(os.getpid()) as page:
            page["next"], page["latest"] = place, None

    def latest(self) -> tuple[Place, bool] | None:
        """For the loader: the last pass since it announced one, and whether the workers finished it."""
        with self._page(os.getpid()) as page:
            for entry in page["passes"]:
                if entry["number"] == page["latest"]:
                    return entry["place"], not entry["running"]
        return None

    def progress(self) -> Place | None:
        """For the loader: just after the last batch of that pass that the loop got, if that is known."""
        with self._page(os.getpid()) as page:
            entry = next((entry for entry in page["passes"] if entry["number"] == page["latest"]), None)
        if entry is None or not (count := self._count_batches(self, entry["key"])):
            return None
        place: Place = entry["place"]
        return place.at_step(place.step + count)

    def join(
        self, key: Sequence[int], worker: int, workers: int, upcoming: Place, start: Place
    ) -> tuple[int, Place]:
        """For a worker: the number and place of its pass. The workers of one pass have the same `key`."""
        with self._page(_parent()) as page:
            passes = page["passes"]
            entry = next((entry for entry in reversed(passes) if entry["key"] == key), None)
            if entry is None or worker in entry["joined"]:
                place = page["next"] or upcoming
                number = passes[-1]["number"] + 1 if passes else 0
                entry = {"number": number, "key": key, "place": place, "joined": [], "running": workers}
                page["passes"] = [*passes, entry][-_PASSES_KEPT:]
                page["next"], page["latest"] = start._replace(epoch=place.epoch + 1), number
            entry["joined"].append(worker)
            return entry["number"], entry["place"]

    def finish(self, number: int) -> None:
        with self._page(_parent()) as page:
            for entry in page["passes"]:
                entry["running"] -= entry["number"] == number

    @contextlib.contextmanager
    def _page(self, process: int) -> Iterator[dict[str, Any]]:
        """Each training process has its own, since several may inherit one loader."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        with locked(f"{self._folder}/{process}") as handle:
            before = os.pread(handle, os.fstat(handle).st_size, 0)
            page = pickle.loads(before) if before else {"next": None, "latest": None, "passes": []}
            yield page
            # One write that covers the old page, so that a killed worker cannot leave half of it.
            if (after := pickle.dumps(page).ljust(len(before))) != before:
                os.pwrite(handle, after, 0)


def _parent() -> int:
    parent = multiprocessing.parent_process()
    return (parent and parent.pid) or os.getppid()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
