"""One rank's epochs: their steps, their places as saved states, and which rows each step serves."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._arrays import Array
from .._base.errors import UsageError, warn
from .._base.units import counted
from .._order.order import EXACT, BlockOrder, Layout, Order
from .._order.place import (
    Identity,
    Place,
    expect_same,
    is_from_release_0_1,
    not_a_state,
    read_state,
    to_state,
)
from .._order.schedule import Run, Share, Stint, expect_steps, positions_left
from .._schema.rows import Rows
from .layout import MOST_STRETCHES, choose_layout, is_read_once, lane_layout
from .options import Options
from .surprises import warn_of_blocks, warn_of_short_blocks, warn_of_traffic


class Plan(NamedTuple):
    """What one pass serves. Without an `order`, rows come in their own."""

    rows: Rows
    run: Run
    order: BlockOrder | None = None
    windowed: bool = False  # The order's windows are loaded, rather than each batch's rows.
    width_at: Callable[[int], int] | None = None  # What to pad the batch at a position to.

    def ids(self, positions: Array) -> Array:
        return positions if self.order is None else self.order.rows(positions)


class Epochs:
    """Each rank serves a contiguous share of an epoch's positions. It is immutable.

    `steps` are those of a whole epoch, and the same on every rank. `served` has the features that are read.
    `batch_size` is the rows in one of this rank's batches: in all if `whole_batches`, and else in most.
    """

    batching = ""

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        self.rows, self.options, self.rank, self.world_size = rows, options, rank, world_size
        self.served = rows
        if options.outputs and not options.transforms:
            wanted = (names if isinstance(names, tuple) else [names] for names in options.outputs)
            self.served = rows.select(name for names in wanted for name in names)
        # With a global size, the ranks together serve as one would, and each takes a slice of every step.
        self._slices = world_size if options.is_global else 1
        self.batch_size, rest = divmod(options.batch_size, self._slices)
        if rest:
            raise UsageError(
                f"global_batch_size={options.batch_size} cannot be shared equally among {world_size} ranks.",
                f"Use a multiple of {world_size}.",
            )
        self.whole_batches = options.drop_last and not options.by_tokens
        self._stint = Stint(world_size // self._slices, options.batch_size, options.drop_last, 0)
        self._earlier: dict[int, Epochs] = {}
        self.start = Place(0, self._layout(), (self._stint,))
        self.steps = self._last_step(self.start)

    def __repr__(self) -> str:
        ranks = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        order = "shuffled" if self.options.shuffle else "in order"
        size = f"{self.options.batch_size} tokens" if self.options.by_tokens else self.batch_size
        return f"<Loader of {self.rows.name}: {self.steps:,} batches of {size}, {order}{ranks}>"

    def warn_of_surprises(self) -> None:
        rows = self.rows
        if len(rows) and not self.steps:
            warn(f"With drop_last=True, the {len(rows):,} records of {rows.name} make no whole batch.")
        warn_of_traffic(rows, self.world_size)
        if self.options.shuffle:
            warn_of_short_blocks(rows, self.start.layout)
        if self.options.shuffle and not self.batching:
            warn_of_blocks(rows, self.start.layout, self.batch_size)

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

    def batch_sizes(self, place: Place) -> list[list[int]]:
        """For the first rank and the last, between which all lie, every size of batch that can occur."""
        epochs: Epochs = self._before(place.appends)
        runs = [epochs._run(place, rank) for rank in (0, self.world_size - 1)]
        steps = runs[0].steps
        telling = [steps] if self.options.measure else [steps[:1], steps[-2:]]
        return [[size for some in telling for size in run.spans(some)[1].tolist()] for run in runs]

    def plan(self, place: Place, worker: int = 0, workers: int = 1) -> Plan:
        """Every `workers`th batch from `place` to the epoch's end."""
        epochs: Epochs = self._before(place.appends)
        run = epochs._run(place, self.rank)
        return epochs._plan(place, run._replace(steps=run.steps[place.step + worker :: workers]))

    def to_state(self, place: Place) -> dict[str, Any]:
        epochs: Epochs = self._before(place.appends)
        return to_state(epochs._identity(), place)

    def from_state(self, state: Mapping[str, Any]) -> Place:
        saved, place = read_state(state)
        versions = enumerate(itertools.chain([self.rows], self.rows.earlier()))
        appends = next((number for number, rows in versions if rows.fingerprint == saved.data), 0)
        epochs: Epochs = self._before(appends)
        own = epochs._identity()
        if epochs.rows.corrected and is_from_release_0_1(state):
            expect_same(saved._replace(data=own.data, records=own.records), own, in_mid_epoch=False)
            warn(
                f"The rows of {self.rows.name} have changed since an earlier release saved this state (from "
                f"{saved.records:,} rows to {len(self.rows):,}), as splits no longer leak and mixes redraw. "
                "The loader goes on at the same epoch and step."
            )
            if (saved.records, saved.batching) != (own.records, own.batching):
                step = sum(stint.steps for stint in place.stints)
                return self.at(place.epoch, step) if step < self.steps else self.at(place.epoch + 1)
        else:
            expect_same(saved, own, in_mid_epoch=bool(place.stints))
        if not place.stints:
            return self.at(place.epoch)
        place = place._replace(stints=epochs._continued(place), appends=appends)
        try:
            expect_steps(place.step, self.last_step(place))
        except UsageError:
            raise
        except ValueError as error:
            raise not_a_state(error) from None
        return place

    def _continued(self, saved: Place) -> tuple[Stint, ...]:
        """The stints of a saved place, ending with one that has this loader's settings."""
        if saved.stints[-1]._replace(steps=0) == self._stint:
            return saved.stints
        stints: list[Stint] = []
        for alone, group in itertools.groupby(saved.stints, lambda stint: stint.world_size == 1):
            if alone and not self.batching:  # One rank serves from the front, whatever its batches.
                stints.append(Stint(1, 1, False, sum(one.batch_size * one.steps for one in group)))
            else:
                stints += group
        return *stints, self._stint

    def _identity(self) -> Identity:
        options = self.options
        return Identity(
            self.rows.fingerprint, len(self.rows), bool(options.shuffle), options.seed, self.batching
        )

    def _layout(self) -> Layout:
        return choose_layout(self.rows, self.options.buffer_bytes, self.world_size)

    def _last_step(self, place: Place) -> int:
        return len(self._run(place, self.rank).steps)

    def _run(self, place: Place, rank: int) -> Run:
        """All the steps of the place's last stint."""
        left = positions_left(len(self.rows), place.stints[:-1])
        share = Share(left.size, place.stints[-1], rank // self._slices)
        return Run(left, share.edges, range(share.steps), rank % self._slices, self._slices)

    def _plan(self, place: Place, run: Run) -> Plan:
        rows = self.served.for_epoch(place.epoch)
        if not self.options.shuffle:
            return Plan(rows, run)
        order = Order(len(rows), place.layout, self.options.seed, place.epoch)
        rows = rows.regrouped() if self.rows.footprint.regroups else rows
        return Plan(rows, run, order, place.layout != EXACT or self._holds_all())

    def _holds_all(self) -> bool:
        # Holding all of a small dataset would make each rank fetch the other ranks' shares too.
        shared = self.rows.footprint.cost.metered and self.world_size > 1
        return is_read_once(self.rows, self.options.buffer_bytes) and not shared

    def _expect_a_row_for_each_rank(self, last_rows: int) -> None:
        if 0 < last_rows < self.world_size:
            raise UsageError(
                f"The last step of {self.rows.name} would have {counted(last_rows, 'row')}, which leaves some of "
                f"the {self.world_size} ranks without any.",
                "Pass drop_last=True, or another batch size.",
            )


class GlobalEpochs(Epochs):
    """Each step is the same rows on every world size."""

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        super().__init__(rows, options, rank, world_size)
        self.batching = f"global_batch_size={options.batch_size}"
        if not options.drop_last:
            self._expect_a_row_for_each_rank(len(rows) % options.batch_size)

    def _layout(self) -> Layout:
        return lane_layout(self.rows, self.options.buffer_bytes, self.options.batch_size)

    def _continued(self, saved: Place) -> tuple[Stint, ...]:
        lanes, stretches = self.options.batch_size, saved.layout.stretches
        laid_out = saved.layout == EXACT or (
            stretches % lanes == 0 and stretches <= max(lanes, MOST_STRETCHES)
        )
        if len(saved.stints) > 1 or saved.stints[0][:2] != self._stint[:2] or not laid_out:
            raise not_a_state("it does not fit its global_batch_size")
        return (self._stint._replace(steps=saved.step),)

    def _plan(self, place: Place, run: Run) -> Plan:
        rows, options = self.served.for_epoch(place.epoch), self.options
        if not options.shuffle:
            return Plan(rows, run)
        if place.layout == EXACT:
            return Plan(rows, run, Order(len(rows), EXACT, options.seed, place.epoch), self._holds_all())
        from .._order.lanes import LaneOrder

        order = LaneOrder(
            len(rows), place.layout, options.batch_size, options.seed, place.epoch, self.rank, self.world_size
        )
        return Plan(rows.regrouped(), run, order, True)
