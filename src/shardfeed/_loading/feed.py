"""The Feed joins the four parts of a loader. `serve` is the path of every batch.

where we are      which rows come      getting them      finishing them
   Cursor    -->      Epochs      -->     Reader     -->     Finisher
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import time
from collections.abc import Generator
from typing import Any

import numpy as np

from .._arrays import Array
from .._base.errors import UsageError
from .._schema.rows import Rows
from .agreement import Agreement
from .caller import Caller
from .cursor import Cursor, Pass, epochs_of
from .epochs import Epochs
from .finisher import Convert, Finisher
from .options import Options
from .ranks import RankAndSize, Ranks, threads_here
from .reader import Reader

Batches = Generator[Any, None, None]

_READ_AHEAD = (
    "Accelerate reads ahead through a dataset of your own. Take the state after the loop, or prepare "
    "DataLoader(loader.torch(), batch_size=None)."
)


@dataclasses.dataclass
class Stats:
    """How long a loader's loops have waited for data."""

    batches: int = 0
    wait_seconds: float = 0.0
    total_seconds: float = 0.0

    def as_dict(self) -> dict[str, float]:
        share = self.wait_seconds / self.total_seconds if self.total_seconds else 0.0
        return {**dataclasses.asdict(self), "wait_share": share}


class Feed:
    """All that a Loader and its adapters share. `options` are the user's own."""

    def __init__(self, rows: Rows, options: Options, ranks: Ranks) -> None:
        threads_here(options.threads)  # A wrong number is refused now.
        self.options = options
        self.ranks = ranks
        self.cursor = Cursor(rows, options, ranks)
        self.reader = Reader()
        self.stats = Stats()
        self._agreement = Agreement(ranks)
        self._evaluations: dict[tuple[Caller, RankAndSize], Epochs] = {}

    def serve(self, caller: Caller, convert: Convert | None = None) -> Batches:
        """Begin a pass for that caller, and give its batches."""
        current = self.begin(caller)
        if caller.shares_out:
            current.refusal = _READ_AHEAD
        if caller.holds_back or caller.shares_out or self._agreement.is_needed():
            return self._counted(current, self.read(copy.copy(current), convert), caller.holds_back)
        return self.read(current, convert)

    def begin(self, caller: Caller) -> Pass:
        """Return the caller's next pass, which the cursor follows unless it is an evaluation."""
        current = self.next_pass(caller)
        self.follow(current, caller)
        return current

    def next_pass(self, caller: Caller) -> Pass:
        """Return the caller's next pass, without following it."""
        if caller.unknown_trainer and self.options.shuffle is None:
            raise UsageError(
                f"shardfeed does not know {caller.unknown_trainer}, so it cannot tell whether this loop trains.",
                "Pass shuffle=True to ds.loader for training, and shuffle=False for evaluation.",
            )
        epochs = self.epochs_for(caller)
        if epochs.world_size > 1 and caller.shares_out:
            raise UsageError(
                "Accelerate shares out this IterableDataset itself, and the loader in it has only one rank's "
                "share, so records would be missed.",
                "Pass world_size=1 to ds.loader, or give Accelerate or the Trainer loader.torch() itself.",
            )
        if not self.is_moved_by(caller):
            return Pass(epochs, epochs.arranged(epochs.start, training=False))
        self.cursor.catch_up(caller.epoch)
        return self.cursor.next_pass(training=caller.purpose == "train")

    def follow(self, current: Pass, caller: Caller) -> None:
        """Have the cursor follow this pass, unless the caller only evaluates."""
        if self.is_moved_by(caller):
            self.cursor.follow(current)
            # A trainer that cuts its epochs short means to, also a resumed one.
            if caller.purpose == "train":
                self.cursor.resumed_at = None

    def is_moved_by(self, caller: Caller) -> bool:
        return not caller.evaluates or (caller.resumable and self.epochs_for(caller) is self.cursor.epochs)

    def count(self, current: Pass) -> None:
        """Note that the loop is getting one more batch of a pass, for a reader that runs ahead of it."""
        current.step += 1
        self._agreement.confirm(self.cursor.epochs, current)

    def read(
        self, current: Pass, convert: Convert | None = None, first: int = 0, stride: int = 1, parts: int = 1
    ) -> Batches:
        """Yield every `stride`th batch of a pass, whose `step` moves as they are taken.

        Closing it stops the threads.
        """
        epochs = current.epochs
        stats = self.stats
        clock = time.perf_counter
        steps = itertools.count(current.step + first + 1, stride)
        asked = clock()
        plan = epochs.plan(current.start, first, stride)
        finisher = Finisher(plan.rows, epochs.options, current.start.epoch, plan.ids, plan.width_at, convert)
        with contextlib.closing(self.reader.chunks(epochs, plan, finisher, parts)) as chunks:
            for chunk in chunks:
                stats.wait_seconds += clock() - asked
                step_before = current.step
                try:
                    # The loop's own target moves the pass, so that a batch costs no further statement.
                    for batch, current.step in zip(chunk.batches, steps, strict=False):
                        yield batch
                finally:
                    now = clock()
                    stats.batches += len(range(step_before, current.step, stride))
                    stats.total_seconds += now - asked
                    asked = now
                if chunk.error is not None:
                    raise chunk.error
        current.ran_out = True

    def _counted(self, current: Pass, batches: Batches, held_back: int) -> Batches:
        """Yield the batches, and count each as the loop gets it.

        A caller that holds batches back hands the oldest to the loop when it asks for another.
        """
        with contextlib.closing(batches):
            for number, batch in enumerate(batches):
                if number >= held_back:
                    self.count(current)
                yield batch
        while not current.over:
            self.count(current)
        current.ran_out = True
        current.refusal = ""

    def epochs_for(self, caller: Caller) -> Epochs:
        """Return the loader's own epochs, or those of an evaluation, which may differ in order and ranks."""
        if not caller.evaluates:
            return self.cursor.settle()
        options = self._options_for(caller)
        own_ranks = self.ranks.now()
        if caller.ranks is None:
            self.ranks.expect_confirmed()
        ranks = caller.ranks or own_ranks
        if options == self.cursor.options and ranks == own_ranks:
            return self.cursor.settle()
        key = caller, own_ranks
        if key not in self._evaluations:
            self._evaluations[key] = epochs_of(self.cursor.epochs.rows, options, *ranks)
        if caller.knows_length and self._evaluations[key].steps != self.cursor.settle().steps:
            raise UsageError(
                f"To {caller.purpose}, Keras needs every record in order, and that takes other batches than "
                "it has been told of.",
                "Give it loader.keras() itself, or a loader with world_size=1 and without batch_tokens.",
            )
        return self._evaluations[key]

    def _options_for(self, caller: Caller) -> Options:
        """Return the options of an evaluation by this caller."""
        options = self.options
        if options.shuffle and caller.purpose != "sample":
            options = dataclasses.replace(options, shuffle=False)
        if options.measure is not None and caller.purpose == "predict":
            options = dataclasses.replace(options, keeps_order=True)
        if not caller.equal_steps:
            options = dataclasses.replace(options, equal_steps=False)
        _, world_size = self.ranks.now()
        if options.is_global and caller.ranks == (0, 1) and world_size > 1:
            # A rank that reads every record still has room only for its own part of a batch.
            size = max(options.batch_size // world_size, 1)
            options = dataclasses.replace(options, unit="batch_size", batch_size=size)
        return options


def sample(rows: Rows, options: Options, ids: Array, number: int = 0) -> Any:
    """Return these rows as one finished batch, outside any epoch. Another `number` gives other random draws."""
    finisher = Finisher(rows, options, 0, lambda _: ids)
    with rows.explaining(ids):
        (batch,) = finisher.batches(rows.fetch(ids), [0, len(ids)], np.arange(len(ids)) + number)
    return batch


def first_batch(epochs: Epochs) -> Any:
    """Return the first rows as one finished batch, for an adapter to look at."""
    return sample(epochs.served, epochs.options, np.arange(min(epochs.batch_size, len(epochs.served))))
