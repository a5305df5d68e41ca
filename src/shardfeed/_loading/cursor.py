"""The Cursor: a loader's place in its epochs, which moves as batches are handed out."""

from __future__ import annotations

import contextlib
import copy
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from .._base.errors import warn, whole_number
from .._order.place import Place
from .epochs import Epochs
from .pipeline import Pipeline


class Workers(Protocol):
    """Copies of a cursor in other processes, which serve its epochs."""

    def announce(self, place: Place) -> None: ...
    def latest(self) -> tuple[Place, bool] | None: ...
    def progress(self) -> Place | None: ...


@dataclass
class Progress:
    """A place that moves. Each iterator has its own, so that an old one cannot move the loader."""

    place: Place
    step: int
    steps: int
    claimed: bool = False
    loaded: bool = False


class Cursor:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.progress = Progress(self.epochs.start, 0, self.epochs.steps)
        self.ledger: Workers | None = None
        self._stats = {"batches": 0, "wait_seconds": 0.0, "total_seconds": 0.0}

    @property
    def epochs(self) -> Epochs:
        return self.pipeline.epochs

    @property
    def epoch(self) -> int:
        return self.place().epoch

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0)
        place = self.place()
        if self.progress.loaded and not self.progress.claimed and place == self.epochs.at(epoch + 1):
            # The state was saved on this epoch's last batch, so nothing is left of it.
            self.move(self.epochs.at(epoch, self.epochs.steps))
        elif place.epoch != epoch or self.progress.claimed or self.progress.place.epoch != epoch:
            self.move(self.epochs.at(epoch))

    def state_dict(self) -> dict[str, Any]:
        if self.ledger is not None and (place := self.ledger.progress()) is not None:
            return self.twin(place).state_dict()
        if self._follow_workers():
            warn(
                "The DataLoader no longer says how many batches the loop got, so this state goes back to "
                "where that pass began. Call state_dict() inside the loop, before leaving it."
            )
        return self.epochs.to_state(self.place())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.move(self.epochs.from_state(state))
        self.progress.loaded = True

    def stats(self) -> dict[str, float]:
        total = self._stats["total_seconds"]
        return {**self._stats, "wait_share": self._stats["wait_seconds"] / total if total else 0.0}

    def __getstate__(self) -> dict[str, Any]:
        self._follow_workers()
        return {**vars(self), "ledger": None}

    def twin(self, place: Place, shuffle: bool = True) -> Cursor:
        """A cursor at `place` that shares this one's buffers and stats, but moves on its own."""
        twin = copy.copy(self)
        twin.pipeline = self.pipeline if shuffle else self.pipeline.in_order()
        twin.move(place)
        return twin

    def _follow_workers(self) -> bool:
        """Move to the last pass that worker processes began. Returns whether that is unfinished."""
        latest = None if self.ledger is None else self.ledger.latest()
        if latest is None:
            return False
        place, finished = latest
        steps = self.epochs.last_step(place)
        self.progress = Progress(place, steps if finished else place.step, steps, claimed=True)
        return not finished

    def move(self, place: Place) -> None:
        """Make the next epoch served start at `place`."""
        self.progress = Progress(place, place.step, self.epochs.last_step(place))
        if self.ledger is not None:
            self.ledger.announce(place)

    def place(self) -> Place:
        """Just after the last batch handed out. The end of one epoch is the start of the next."""
        self._follow_workers()
        progress = self.progress
        if progress.step >= progress.steps and (
            progress.claimed or progress.step or len(progress.place.stints) > 1
        ):
            return self.epochs.at(progress.place.epoch + 1)
        return progress.place.at_step(progress.step)

    def claim(self) -> Progress:
        """Begin an epoch, or what is left of a loaded one."""
        self._follow_workers()
        if self.progress.claimed:
            self.move(self.upcoming())
        self.progress.claimed = True
        if self.ledger is not None:
            self.ledger.announce(self.upcoming())
        return self.progress

    def upcoming(self) -> Place:
        """Where the next `for` starts."""
        progress = self.progress
        return self.epochs.at(progress.place.epoch + 1) if progress.claimed else progress.place

    def skip(self, steps: int) -> None:
        """Count batches that a twin served as handed out, going on into later epochs."""
        while steps > (left := self.progress.steps - self.progress.step):
            self.progress.step, steps = self.progress.steps, steps - left
            self.claim()
        self.progress.step += steps

    def serve(
        self, progress: Progress, finish: Callable[[Any], Any] | None = None
    ) -> Generator[Any, None, None]:
        """The batches from `progress`, which moves as they are handed out."""
        stats, clock = self._stats, time.perf_counter
        asked = clock()
        with contextlib.closing(self.pipeline.chunks(progress.place, finish)) as chunks:
            for chunk in chunks:
                arrived, first_step = clock(), progress.step
                stats["wait_seconds"] += arrived - asked
                try:
                    for progress.step, batch in enumerate(chunk.batches, first_step + 1):
                        yield batch
                finally:
                    now = clock()
                    stats["batches"] += progress.step - first_step
                    stats["total_seconds"] += now - asked
                    asked = now
                if chunk.error is not None:
                    raise chunk.error
