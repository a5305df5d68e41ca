"""One rank's epochs: their steps, their places as saved states, and which rows each step serves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base.errors import warn
from .._order.order import Order
from .._order.place import Identity, Place, from_state, to_state
from .._order.schedule import Run, Share, Stint, positions_left, step_count
from .._schema.rows import Rows
from .layout import choose_layout, warn_of_costs
from .options import Options


class Plan(NamedTuple):
    """What one pass serves. Without an `order`, rows come in their own."""

    rows: Rows
    order: Order | None
    run: Run


class Epochs:
    """Immutable. `steps` are those of a whole epoch, and the same on every rank."""

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        self.rows, self.options, self.rank, self.world_size = rows, options, rank, world_size
        stint = Stint(world_size, options.batch_size, options.drop_last, 0)
        self.start = Place(0, choose_layout(rows, options.buffer_bytes, world_size), (stint,))
        self.steps = step_count(len(rows), stint)

    @property
    def batch_size(self) -> int:
        """The most rows that one of this rank's batches has."""
        return self.options.batch_size

    @property
    def whole_batches(self) -> bool:
        """Whether every batch has `batch_size` rows."""
        return self.options.drop_last

    def warn_of_surprises(self) -> None:
        rows = self.rows
        if len(rows) and not self.steps:
            warn(f"With drop_last=True, the {len(rows):,} records of {rows.name} make no whole batch.")
        if self.options.shuffle:
            warn_of_costs(rows, self.start.layout, self.batch_size)

    def at(self, epoch: int, step: int = 0) -> Place:
        return self.start._replace(epoch=epoch).at_step(step)

    def last_step(self, place: Place) -> int:
        """The `step` at which the epoch of `place` ends. After a resize, steps count from the resize."""
        return self._share(place, self.rank).steps

    def batch_sizes(self, place: Place) -> list[tuple[int, ...]]:
        """For each rank, the sizes of the batches that can differ: the first and the last two."""
        shares = [self._share(place, rank) for rank in range(self.world_size)]
        steps = range(shares[0].steps)
        return [
            tuple(share.first_index(step + 1) - share.first_index(step) for step in (*steps[:1], *steps[-2:]))
            for share in shares
        ]

    def plan(self, place: Place, worker: int = 0, workers: int = 1) -> Plan:
        """Every `workers`th batch from `place` to the epoch's end."""
        shuffle, seed = self.options.shuffle, self.options.seed
        order = Order(len(self.rows), place.layout, seed, place.epoch) if shuffle else None
        return Plan(self.rows, order, Run(self._share(place, self.rank), place.step + worker, workers))

    def to_state(self, place: Place) -> dict[str, Any]:
        return to_state(self._identity(), place)

    def from_state(self, state: Mapping[str, Any]) -> Place:
        return from_state(state, self._identity(), self.start)

    def _identity(self) -> Identity:
        return Identity(self.rows.fingerprint, len(self.rows), self.options.shuffle, self.options.seed)

    def _share(self, place: Place, rank: int) -> Share:
        return Share(positions_left(len(self.rows), place.stints[:-1]), place.stints[-1], rank)
