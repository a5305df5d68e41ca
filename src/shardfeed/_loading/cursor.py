"""Where we are: a loader's place in its epochs, which moves as the loop gets batches.

The cursor follows one pass, its `current`. The next `for` starts where this drawing says:

       move, resume
            |
            v          first batch                  last batch
        NOT BEGUN  ------------------->  BEGUN  ------------------->  OVER
      the same place                  the next epoch, or          the next epoch
                                      the next batch if the
                                      epoch was resumed

So a pass that gave the loop nothing uses nothing up, and a resumed epoch is finished before the next begins.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from .._base.errors import UsageError, whole_number
from .._order.place import Place
from .._order.state import State
from .._schema.rows import Rows
from .epochs import Epochs, GlobalEpochs
from .options import Options
from .ranks import Ranks


def epochs_of(rows: Rows, options: Options, rank: int, world_size: int) -> Epochs:
    """Return the kind of Epochs that these options ask for."""
    kind = GlobalEpochs if options.is_global else Epochs
    if options.measure is not None:
        from .bucketing import BucketEpochs

        kind = BucketEpochs
    epochs = kind(rows, options, rank, world_size)
    epochs.expect_a_batch()
    return epochs


class Pass:
    """One loop over the rest of an epoch. Each iterator has its own, so an old one cannot move the loader."""

    def __init__(self, epochs: Epochs, start: Place) -> None:
        self.epochs = epochs
        self.start = start
        self.step = start.step
        self.end = epochs.last_step(start)
        self.ran_out = False  # The loop has been told that there are no more batches.
        self.refusal = ""  # Why there is no state, if `step` may count batches that the loop has not got.

    @property
    def begun(self) -> bool:
        return self.step > self.start.step or self.ran_out

    @property
    def over(self) -> bool:
        return self.step >= self.end or self.ran_out

    @property
    def left(self) -> int:
        return self.end - self.step

    def place(self) -> Place:
        """Return the place just after the last batch that the loop got.

        The end of one epoch is the start of the next.
        """
        # Before its first batch, a rank that is a step short of the others is still in their epoch.
        over = self.over if self.begun else self.step >= self.epochs.last_step(self.start, rank=0)
        return self.epochs.at(self.start.epoch + 1) if over else self.start.at_step(self.step)


class Cursor:
    """A loader's place in its epochs.

    `options` are those in force, which an adapter may have adjusted.
    """

    def __init__(self, rows: Rows, options: Options, ranks: Ranks) -> None:
        self.options = options
        self.ranks = ranks
        rank_and_size = ranks.now()
        try:
            self.epochs = epochs_of(rows, options, *rank_and_size)
        except UsageError:
            if ranks.given:
                raise
            # An evaluation may yet read the records whole. If not, `settle` raises this again.
            self.epochs = epochs_of(rows, options, 0, 1)
        self.current = Pass(self.epochs, self.epochs.start)
        self.resumed_at: Place | None = None  # Where the current epoch was resumed, if it was.
        self._warn_of_costs()

    def settle(self) -> Epochs:
        """Take the ranks and options as they are now. The place is carried over as a state would be."""
        rank, world_size = self.ranks.now()
        before = self.epochs
        if (rank, world_size) == (before.rank, before.world_size) and self.options is before.options:
            return before
        epochs = epochs_of(before.rows, self.options, rank, world_size)
        # This comes first, so that a place which the new ranks cannot share is refused every time.
        place = epochs.from_state(before.to_state(self.upcoming()))
        resumed = self.resumed_at is not None and self.resumed_at.epoch == place.epoch
        self.epochs = epochs
        self.move(place, resumed)
        self._warn_of_costs()
        return epochs

    def adjust(self, **changes: Any) -> Epochs:
        """Change options for an adapter whose framework needs that, and return the new epochs."""
        if any(getattr(self.options, name) != value for name, value in changes.items()):
            self.options = dataclasses.replace(self.options, **changes)
        return self.settle()

    def _warn_of_costs(self) -> None:
        self.epochs.warn_of_traffic()
        if self.options.shuffle:
            self.epochs.warn_of_poor_shuffling()

    def place(self) -> Place:
        return self.current.place()

    def upcoming(self) -> Place:
        """Return where the next `for` starts."""
        current = self.current
        if not current.begun:
            return current.start
        return self.epochs.at(current.start.epoch + 1) if self.resumed_at is None else current.place()

    def next_pass(self, training: bool) -> Pass:
        """Return the pass that the next `for` makes. The cursor does not follow it yet."""
        epochs = self.settle()
        self.ranks.expect_confirmed()
        start = epochs.arranged(self.upcoming(), training)
        if start.shuffled and self.options.shuffle is None and not self.current.start.shuffled:
            epochs.warn_of_poor_shuffling()
        return Pass(epochs, start)

    def follow(self, current: Pass) -> Pass:
        """Make this pass the one whose batches move the cursor."""
        if self.resumed_at is not None and self.resumed_at.epoch != current.start.epoch:
            self.resumed_at = None
        self.current = current
        return current

    def move(self, place: Place, resumed: bool = False) -> None:
        """Make the next pass start at `place`."""
        self.current = Pass(self.epochs, place)
        self.resumed_at = place if resumed else None

    def catch_up(self, epoch: int) -> None:
        """Go to a trainer's epoch, unless this loader has been read, or placed by a state."""
        if epoch and not self.current.begun and self.resumed_at is None:
            self.move(self.epochs.at(epoch))

    def set_epoch(self, epoch: int, step: int) -> None:
        """Make the next pass this epoch. Without a `step`, a state that was loaded for it keeps its place."""
        epoch = whole_number("epoch", epoch, 0)
        step = whole_number("step", step, 0)
        resumed_at = self.resumed_at
        if step:
            epochs = self.settle()
            steps = epochs.last_step(epochs.start, rank=0)
            if step > steps:
                raise UsageError(f"There is no step {step:,}: an epoch has {steps:,}.")
            self.move(epochs.at(epoch, step), resumed=True)
        elif resumed_at is None or (self.current.begun and self.current.over):
            self.move(self.epochs.at(epoch))
        elif resumed_at.epoch == epoch:
            self.move(resumed_at, resumed=True)
        elif resumed_at == self.epochs.at(epoch + 1) and not self.current.begun:
            # The state was saved on this epoch's last batch, so nothing is left of it.
            self.move(self.epochs.at(epoch, self.epochs.last_step(self.epochs.start, rank=0)), resumed=True)
        else:
            self.move(self.epochs.at(epoch))

    def state_dict(self) -> State:
        if self.current.refusal:
            raise UsageError(
                "The loader cannot tell how many batches the loop has got, so a state would be wrong.",
                self.current.refusal,
            )
        return self.epochs.to_state(self.place())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.move(self.settle().from_state(state), resumed=True)
