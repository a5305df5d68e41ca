"""Where a loader stands: an epoch, how that epoch is ordered, and what has been served of it."""

from __future__ import annotations

import enum
from typing import NamedTuple

from .order import Layout
from .schedule import Stint


class Arrangement(enum.IntEnum):
    """How an epoch's rows are ordered and shared among ranks. States store these numbers."""

    UNDECIDED = 0  # `shuffle=None`, and nobody has begun to read the epoch.
    SHUFFLED = 1
    IN_TURN = 2  # In stored order, with the batches dealt to the ranks in turn.
    IN_SHARES = 3  # In stored order, with a contiguous share for each rank. States of formats 1 and 2 use it.


class Place(NamedTuple):
    """A point in a loader's epochs.

    A stint is some steps that were taken with one world size and batch size. `stints` are what has been served of the
    epoch, and the last has the loader's own settings.
    """

    epoch: int
    arrangement: Arrangement
    layout: Layout
    stints: tuple[Stint, ...]
    appends: int = 0  # Which of `Rows.earlier`, counted from 1, this epoch began with. 0 is today's rows.

    @property
    def step(self) -> int:
        """Return the steps that have been taken.

        After a change of world size or batch size, they count from that change.
        """
        return self.stints[-1].steps

    @property
    def is_epoch_start(self) -> bool:
        return not any(stint.steps for stint in self.stints)

    @property
    def was_resized(self) -> bool:
        return len(self.stints) > 1

    @property
    def shuffled(self) -> bool:
        return self.arrangement is Arrangement.SHUFFLED

    @property
    def in_turn(self) -> bool:
        return self.arrangement in (Arrangement.IN_TURN, Arrangement.UNDECIDED)

    def at_step(self, step: int) -> Place:
        return self._replace(stints=(*self.stints[:-1], self.stints[-1]._replace(steps=step)))
