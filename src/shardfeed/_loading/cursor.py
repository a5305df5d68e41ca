"""The Cursor: a loader's place in its epochs, which moves as batches are handed out."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import os
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any

from .._base.errors import UsageError, warn, whole_number
from .._base.relay import OFFERED_RELAY
from .._order.place import Place
from .._schema.rows import Rows
from .epochs import Epochs
from .ledger import Ledger, Pass, State
from .options import Options
from .pipeline import Pipeline
from .ranks import Ranks, Worker, current_worker, threads_here
from .stages import Finish

Batches = Generator[Any, None, None]


@dataclasses.dataclass
class Progress:
    """A place that moves. Each iterator has its own, so that an old one cannot move the loader."""

    place: Place
    step: int
    steps: int
    claimed: bool = False
    loaded: bool = False
    placed_by: int = 0  # The process that called `set_epoch` or `load_state_dict`.
    turn: int | None = None  # In a worker: the batches that its DataLoader had given at `place`.


class Cursor:
    """An adapter may set `count_batches`, to say how many batches of a pass of workers the loop has got."""

    def __init__(self, rows: Rows, options: Options, ranks: Ranks) -> None:
        self.options, self.ranks, self.maker = options, ranks, os.getpid()
        threads_here(options.threads)  # A wrong number is refused now.
        self.pipeline = Pipeline(rows, options, *ranks.now())
        self.progress = self._progress_at(self.epochs.start)
        self.ledger = Ledger()
        self.count_batches: Callable[[Ledger, Pass], int | None] | None = None
        self.runs_ahead = ""  # What to say of a state, if batches wait uncounted between here and the loop.
        self._passes = 0
        self._joined: int | None = None  # In a worker: the pass that it has joined and not yet begun.
        self._stats = {"batches": 0, "wait_seconds": 0.0, "total_seconds": 0.0}

    @property
    def epochs(self) -> Epochs:
        return self.pipeline.epochs

    def settle(self) -> Epochs:
        """Take the ranks as they are now. The place is carried over as a state would be."""
        (rank, world_size), before = self.ranks.now(), self.epochs
        size = self.options.batch_size * self.ranks.joined
        resized = (world_size, size) != (before.world_size, before.options.batch_size)
        if not resized and rank == before.rank:
            return before
        pipeline = Pipeline(before.rows, dataclasses.replace(self.options, batch_size=size), rank, world_size)
        # First, so that a place which the new ranks cannot share is refused every time.
        place = pipeline.epochs.from_state(before.to_state(self.upcoming())) if resized else None
        self.pipeline, old = pipeline, self.progress
        if place is not None:
            self.progress = self._progress_at(place, loaded=old.loaded, placed_by=old.placed_by)
            self.epochs.warn_of_surprises()
        return self.epochs

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        epoch = whole_number("epoch", epoch, 0)
        place, progress = self.place(), self.progress
        if whole_number("step", step, 0):
            if step > self.settle().steps:
                raise UsageError(f"There is no step {step:,}: an epoch has {self.epochs.steps:,}.")
            self.restore(self.epochs.at(epoch, int(step)))
        elif progress.loaded and not progress.claimed and place == self.epochs.at(epoch + 1):
            # The state was saved on this epoch's last batch, so nothing is left of it.
            self.move(self.epochs.at(epoch, self.epochs.steps))
        elif place.epoch != epoch or progress.claimed or progress.place.epoch != epoch:
            self.move(self.epochs.at(epoch))
        self.progress.placed_by = os.getpid()

    def state_dict(self) -> State:
        progress = self.progress
        if progress.turn is not None:
            turn = progress.turn + progress.step - progress.place.step
            return {**self.epochs.to_state(progress.place.at_step(progress.step)), "turn": turn}
        latest, progress = self._follow_workers(), self.progress
        if latest is not None and self.count_batches and (count := self.count_batches(self.ledger, latest)):
            progress = dataclasses.replace(progress, step=progress.place.step + count - latest.turn)
        elif latest is not None and latest.running:
            warn(
                "The DataLoader no longer says how many batches the loop got, so this state goes back to "
                "where that pass began. Call state_dict() inside the loop, before leaving it."
            )
        elif self.runs_ahead and progress.claimed and progress.step < progress.steps:
            warn(self.runs_ahead)
        return self.epochs.to_state(self._after(progress))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.restore(self.settle().from_state(state))
        if "turn" in state and (worker := current_worker()) is not None:
            # Now, since the DataLoader waits for every worker to load before it asks any for a batch.
            self._joined = self._join(worker, whole_number("turn", state["turn"], 0))

    def restore(self, place: Place) -> None:
        self.move(place)
        self.progress.loaded, self.progress.placed_by = True, os.getpid()

    def stats(self) -> dict[str, float]:
        total = self._stats["total_seconds"]
        return {**self._stats, "wait_share": self._stats["wait_seconds"] / total if total else 0.0}

    def __getstate__(self) -> dict[str, Any]:
        """A process that is being started shares the ledger. Any other copy goes its own way."""
        from multiprocessing.context import get_spawning_popen

        self.ranks.now()
        self._follow_workers()
        return {**vars(self), "ledger": None if get_spawning_popen() is None else self.ledger}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, ledger=state["ledger"] or Ledger())

    def twin(self, place: Place, shuffle: bool = True) -> Cursor:
        """A cursor at `place` that shares this one's buffers and stats, but moves on its own."""
        twin, epochs = copy.copy(self), self.epochs
        twin.ranks, twin.options = Ranks(epochs.rank, epochs.world_size), epochs.options
        if not shuffle:
            twin.options, feed = dataclasses.replace(epochs.options, shuffle=False), self.pipeline.feed
            twin.pipeline = Pipeline(epochs.rows, twin.options, epochs.rank, epochs.world_size, feed)
        twin.restore(place)
        return twin

    def _follow_workers(self) -> Pass | None:
        """Move to the last pass that worker processes began."""
        latest = self.ledger.latest()
        if latest is not None:
            self.progress = progress = self._progress_at(self.settle().from_state(latest.start), claimed=True)
            progress.step = progress.step if latest.running else progress.steps
        return latest

    def move(self, place: Place) -> None:
        """Make the next epoch served start at `place`."""
        self.progress = self._progress_at(place)
        self.announce()

    def _progress_at(self, place: Place, **marks: Any) -> Progress:
        return Progress(place, place.step, self.epochs.last_step(place), **marks)

    def announce(self) -> None:
        """Tell the workers of the next pass where it starts."""
        self.ledger.announce(lambda: self.epochs.to_state(self.upcoming()))

    def place(self) -> Place:
        """Just after the last batch handed out."""
        self._follow_workers()
        return self._after(self.progress)

    def _after(self, progress: Progress) -> Place:
        """The end of one epoch is the start of the next."""
        if progress.step >= progress.steps and (
            progress.claimed or progress.place.at_step(progress.step) != self.epochs.at(progress.place.epoch)
        ):
            return self.epochs.at(progress.place.epoch + 1)
        return progress.place.at_step(progress.step)

    def claim(self) -> Progress:
        """Begin an epoch, or what is left of a loaded one."""
        self._follow_workers()
        self.settle()
        self.ranks.warn_if_unconfirmed()
        if self.progress.claimed:
            self.move(self.upcoming())
        self.progress.claimed = True
        self.announce()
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
        self, finish: Finish | None = None, progress: Progress | None = None, first: int = 0, stride: int = 1
    ) -> Batches:
        """Every `stride`th batch from `progress`, which moves as they are handed out.

        By default it is the next epoch. That begins with its first batch, so an unread iterator uses nothing up.
        """
        progress = progress or self.claim()
        stats, clock = self._stats, time.perf_counter
        steps, asked = itertools.count(progress.step + first + 1, stride), clock()
        with contextlib.closing(self.pipeline.chunks(progress.place, finish, first, stride)) as chunks:
            for chunk in chunks:
                arrived, first_step = clock(), progress.step
                stats["wait_seconds"] += arrived - asked
                try:
                    for batch, progress.step in zip(chunk.batches, steps, strict=False):
                        yield batch
                finally:
                    now = clock()
                    stats["batches"] += -((first_step - progress.step) // stride)
                    stats["total_seconds"] += now - asked
                    asked = now
                if chunk.error is not None:
                    raise chunk.error

    def worker_batches(self, worker: Worker, finish: Finish | None = None) -> Batches:
        """This worker's turns of the next epoch. The DataLoader puts all the workers' back in order."""
        number, self._joined = self._join(worker, 0) if self._joined is None else self._joined, None
        self._adopt(number)

        def turns() -> Batches:
            progress = self._adopt(number)  # Other workers may have moved the start since.
            OFFERED_RELAY.set(self.ledger.relay(number, worker.of))
            yield from self.serve(finish, progress, (worker.id - (progress.turn or 0)) % worker.of, worker.of)
            with self.ledger.entry(number) as entry:
                entry.running -= 1

        return turns()

    def _join(self, worker: Worker, turn: int) -> int:
        epochs = self.settle()
        self.ranks.warn_if_unconfirmed()
        self._passes += 1  # Persistent workers have all made equally many.
        own, fresh = epochs.to_state(self.upcoming()), epochs.to_state(epochs.start)
        told = self.progress.placed_by == os.getpid()
        return self.ledger.join(worker, self._passes, own, fresh, turn if told else None)

    def _adopt(self, number: int) -> Progress:
        with self.ledger.entry(number) as entry:
            self.progress = self._progress_at(
                self.epochs.from_state(entry.start), claimed=True, turn=entry.turn
            )
        return self.progress
