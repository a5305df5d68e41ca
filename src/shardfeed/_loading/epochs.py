"""One rank's epochs: their steps, their places as saved states, and which rows each step serves."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array
from .._base.errors import UsageError, warn
from .._base.units import counted
from .._order.lanes import LaneOrder
from .._order.order import EXACT, BlockOrder, Layout, Order
from .._order.place import Identity, Place, compacted, expect_same, not_a_state, read_state, to_state
from .._order.schedule import Run, Share, ShareRun, SliceRun, Stint, positions_left, step_count
from .._schema.rows import Rows
from .layout import choose_layout, fits, is_large, lane_layout, warn_of_costs
from .options import Options
from .traffic import warn_of_traffic


class Plan(NamedTuple):
    """What one pass serves. Without an `order`, rows come in their own."""

    rows: Rows
    order: BlockOrder | None
    run: Run
    windowed: bool  # The order's windows are loaded, rather than each batch's rows.
    width_at: Callable[[int], int] | None = None  # What to pad the batch at a position to.

    def ids(self, positions: Array) -> Array:
        return positions if self.order is None else self.order.rows(positions)


class Epochs:
    """Each rank serves a contiguous share of an epoch's positions. It is immutable.

    `steps` are those of a whole epoch, and the same on every rank. `served` has the features that are read.
    """

    batching = ""

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        self.rows, self.options, self.rank, self.world_size = rows, options, rank, world_size
        self.served = rows
        if options.outputs and not options.transforms:
            wanted = (names if isinstance(names, tuple) else [names] for names in options.outputs)
            self.served = rows.select(name for names in wanted for name in names)
        self._earlier: dict[int, Epochs] = {}
        self.start = Place(0, self._layout(), (self._stint(),))
        self.steps = self._last_step(self.start)

    def _layout(self) -> Layout:
        return choose_layout(self.rows, self.options.buffer_bytes, self.world_size)

    def _stint(self) -> Stint:
        return Stint(self.world_size, self.options.batch_size, self.options.drop_last, 0)

    @property
    def batch_size(self) -> int:
        """The rows in one of this rank's batches, or about that where their lengths decide."""
        return self.options.batch_size

    @property
    def whole_batches(self) -> bool:
        """Whether every batch has `batch_size` rows."""
        return self.options.drop_last

    def warn_of_surprises(self) -> None:
        rows = self.rows
        if len(rows) and not self.steps:
            warn(f"With drop_last=True, the {len(rows):,} records of {rows.name} make no whole batch.")
        warn_of_traffic(rows, self.world_size)
        if self.options.shuffle and not self.batching:
            warn_of_costs(rows, self.start.layout, self.batch_size)

    def at(self, epoch: int, step: int = 0) -> Place:
        return self.start._replace(epoch=epoch).at_step(step)

    def _before(self, appends: int) -> Epochs:
        """The same over the rows as they were so many appends ago."""
        if not appends:
            return self
        if appends not in self._earlier:
            rows = next(itertools.islice(self.rows.earlier(), appends - 1, None))
            self._earlier[appends] = type(self)(rows, self.options, self.rank, self.world_size)
        return self._earlier[appends]

    def last_step(self, place: Place) -> int:
        """The `step` at which the epoch of `place` ends. After a resize, steps count from the resize."""
        epochs: Epochs = self._before(place.appends)
        return epochs._last_step(place)

    def batch_sizes(self, place: Place) -> list[tuple[int, ...]]:
        """For the first rank and the last, between which all lie, every size of batch that can occur."""
        epochs: Epochs = self._before(place.appends)
        return [epochs._batch_sizes(place, rank) for rank in (0, self.world_size - 1)]

    def plan(self, place: Place, worker: int = 0, workers: int = 1) -> Plan:
        """Every `workers`th batch from `place` to the epoch's end."""
        epochs: Epochs = self._before(place.appends)
        return epochs._plan(place, place.step + worker, workers)

    def to_state(self, place: Place) -> dict[str, Any]:
        epochs: Epochs = self._before(place.appends)
        return to_state(epochs._identity(), place)

    def from_state(self, state: Mapping[str, Any]) -> Place:
        saved, place = read_state(state)
        versions = enumerate(itertools.chain([self.rows], self.rows.earlier()))
        appends = next((number for number, rows in versions if rows.fingerprint == saved.data), 0)
        epochs: Epochs = self._before(appends)
        expect_same(saved, epochs._identity(), in_mid_epoch=bool(place.stints))
        if not place.stints:
            return self.at(place.epoch)
        place = place._replace(stints=epochs._continued(place), appends=appends)
        try:
            if place.step > self.last_step(place):
                raise ValueError(f"it has taken {place.step:,} steps of {self.last_step(place):,}")
        except UsageError:
            raise
        except ValueError as error:
            raise not_a_state(error) from None
        return place

    def _continued(self, saved: Place) -> tuple[Stint, ...]:
        """The stints of a saved place, ending with one that has this loader's settings."""
        if saved.stints[-1]._replace(steps=0) == self._stint():
            return saved.stints
        return *compacted(saved.stints), self._stint()

    def _identity(self) -> Identity:
        options = self.options
        return Identity(self.rows.fingerprint, len(self.rows), options.shuffle, options.seed, self.batching)

    def _last_step(self, place: Place) -> int:
        return step_count(sum(map(len, positions_left(len(self.rows), place.stints[:-1]))), place.stints[-1])

    def _share(self, place: Place, rank: int) -> Share:
        return Share(positions_left(len(self.rows), place.stints[:-1]), place.stints[-1], rank)

    def _batch_sizes(self, place: Place, rank: int) -> tuple[int, ...]:
        share = self._share(place, rank)
        steps = range(share.steps)
        return tuple(
            share.first_index(step + 1) - share.first_index(step) for step in (*steps[:1], *steps[-2:])
        )

    def _plan(self, place: Place, first_step: int, stride: int) -> Plan:
        rows, run = (
            self.served.for_epoch(place.epoch),
            ShareRun(self._share(place, self.rank), first_step, stride),
        )
        if not self.options.shuffle:
            return Plan(rows, None, run, False)
        order = Order(len(rows), place.layout, self.options.seed, place.epoch)
        rows = rows.regrouped() if self.rows.footprint.regroups else rows
        return Plan(rows, order, run, place.layout != EXACT or self._holds_all())

    def _holds_all(self) -> bool:
        # Holding all of a small dataset would make each rank fetch the other ranks' shares too.
        shared = self.rows.footprint.cost.metered and self.world_size > 1
        return fits(self.rows, self.options.buffer_bytes) and not shared and not is_large(self.rows)


def rank_batch_size(options: Options, world_size: int) -> int:
    if options.is_global and options.batch_size % world_size:
        raise UsageError(
            f"global_batch_size={options.batch_size} cannot be shared equally among {world_size} ranks.",
            f"Use a multiple of {world_size}.",
        )
    return options.batch_size // world_size if options.is_global else options.batch_size


def expect_a_row_for_each_rank(rows: Rows, rest: int, world_size: int) -> None:
    if 0 < rest < world_size:
        raise UsageError(
            f"The last step of {rows.name} would have {counted(rest, 'row')}, which leaves some of the "
            f"{world_size} ranks without any.",
            "Pass drop_last=True, or another batch size.",
        )


class GlobalEpochs(Epochs):
    """Each step is the same rows on every world size, and each rank serves a slice of it."""

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        self.batching, self._batch_size = (
            f"global_batch_size={options.batch_size}",
            rank_batch_size(options, world_size),
        )
        expect_a_row_for_each_rank(
            rows, 0 if options.drop_last else len(rows) % options.batch_size, world_size
        )
        super().__init__(rows, options, rank, world_size)

    def _layout(self) -> Layout:
        return lane_layout(self.rows, self.options.buffer_bytes, self.options.batch_size)

    def _stint(self) -> Stint:
        return Stint(1, self.options.batch_size, self.options.drop_last, 0)

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def _continued(self, saved: Place) -> tuple[Stint, ...]:
        if len(saved.stints) > 1 or (
            saved.layout != EXACT and saved.layout.stretches % self.options.batch_size
        ):
            raise not_a_state("it does not fit its global_batch_size")
        return (
            self._stint()._replace(
                steps=min(saved.step, self.steps) if self.options.drop_last else saved.step
            ),
        )

    def _run(self, rank: int, first_step: int, stride: int = 1) -> Run:
        edges = functools.partial(_step_starts, self.options.batch_size, len(self.rows))
        return SliceRun(edges, range(first_step, self.steps, stride), rank, self.world_size)

    def _batch_sizes(self, place: Place, rank: int) -> tuple[int, ...]:
        return tuple(np.diff(self._run(rank, max(self.steps - 2, 0)).bounds(0, 2)).tolist())

    def _plan(self, place: Place, first_step: int, stride: int) -> Plan:
        rows, run = self.served.for_epoch(place.epoch), self._run(self.rank, first_step, stride)
        size, options = len(rows), self.options
        if not options.shuffle:
            return Plan(rows, None, run, False)
        if place.layout == EXACT:
            return Plan(rows, Order(size, EXACT, options.seed, place.epoch), run, self._holds_all())
        order = LaneOrder(
            size, place.layout, options.batch_size, options.seed, place.epoch, self.rank, self.world_size
        )
        return Plan(rows.regrouped(), order, run, True)


def _step_starts(batch_size: int, size: int, steps: Array) -> Array:
    starts: Array = np.minimum(steps * batch_size, size)
    return starts
