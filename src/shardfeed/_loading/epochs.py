"""Which rows come: one rank's epochs, their steps, and the rows that each step serves."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._arrays import Array
from .._base.errors import UsageError, warn
from .._base.units import counted
from .._order.order import EXACT, BlockOrder, Layout, Order
from .._order.place import Arrangement, Place
from .._order.schedule import Run, Stint, expect_steps, positions_left, run_of
from .._order.state import (
    MOST_BATCH_SIZE,
    Batching,
    Identity,
    State,
    digest,
    expect_same,
    is_from_release_0_1,
    not_a_state,
    read_state,
    stored_seed,
    to_state,
)
from .._schema.rows import SHORT_BLOCK_ROWS, Rows
from .cost_warnings import warn_of_blocks, warn_of_short_blocks, warn_of_traffic
from .layout import MOST_STRETCHES, choose_layout, is_read_once, lane_layout
from .options import Options

_ARRANGEMENTS = {None: Arrangement.UNDECIDED, True: Arrangement.SHUFFLED, False: Arrangement.IN_TURN}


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
    """One rank's epochs, in each of which it serves its own share of the positions. It is immutable.

    `steps` are this rank's in a whole epoch. `served` has the features that are read. `batch_size` is the rows
    in one of this rank's batches: in all if `whole_batches`, and else in most.
    """

    batching = Batching()

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        self.rows = rows
        self.options = options
        self.rank, self.world_size = rank, world_size
        self.served = rows
        if options.outputs and not options.transforms:
            wanted = (names if isinstance(names, tuple) else [names] for names in options.outputs)
            self.served = rows.select(name for names in wanted for name in names)
        if options.is_global:
            devices = world_size * options.parts
            if options.batch_size % devices:
                raise UsageError(
                    f"global_batch_size={options.batch_size} cannot be shared equally among {devices} ranks.",
                    f"Use a multiple of {devices}.",
                )
            # The ranks together serve as one would, and each takes a slice of every step.
            self.batch_size = options.batch_size // world_size
            self._stint = Stint(1, options.batch_size, options.drop_last, 0)
        else:
            self.batch_size = min(options.batch_size * options.parts, MOST_BATCH_SIZE)
            equal_steps = options.equal_steps or world_size == 1
            self._stint = Stint(world_size, self.batch_size, options.drop_last, 0, equal_steps)
        self.whole_batches = options.drop_last and not options.by_tokens
        self._earlier: dict[int, Epochs] = {}
        self.start = Place(0, _ARRANGEMENTS[options.shuffle], self._layout(), (self._stint,))
        self.steps = self._last_step(self.start, rank)

    def __repr__(self) -> str:
        ranks = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        order = {None: "shuffled for training", True: "shuffled", False: "in order"}[self.options.shuffle]
        size = f"{self.options.batch_size} tokens" if self.options.by_tokens else self.batch_size
        return f"<Loader of {self.rows.name}: {self.steps:,} batches of {size}, {order}{ranks}>"

    def expect_a_batch(self) -> None:
        """Raise if an epoch has no batch, since a loop over such epochs would end well, having done nothing."""
        if not len(self.rows):
            raise UsageError(
                f"{self.rows.name} has no records, so an epoch would have no batch.",
                "Check the split, slice or filter that made it, or test len(ds) first.",
            )
        if not self.last_step(self.start, rank=0):
            ranks = f" on each of {self.world_size} ranks" if self.world_size > 1 else ""
            raise UsageError(
                f"With drop_last=True, {counted(len(self.rows), 'record')} of {self.rows.name} make no whole "
                f"batch{ranks}, so an epoch would have none.",
                "Use a smaller batch, or leave drop_last out.",
            )

    def warn_of_traffic(self) -> None:
        warn_of_traffic(self.rows, self.world_size)

    def warn_of_poor_shuffling(self) -> None:
        warn_of_short_blocks(self.rows, self.start.layout)
        if self.batching == Batching():
            warn_of_blocks(self.rows, self.start.layout, self.batch_size)

    def at(self, epoch: int, step: int = 0) -> Place:
        return self.start._replace(epoch=epoch).at_step(step)

    def arranged(self, place: Place, training: bool) -> Place:
        """Return the place with its order decided.

        With `shuffle=None`, the reader decides the order of an epoch, unless some of it has been served.
        """
        if self.options.shuffle is None and (
            place.is_epoch_start or place.arrangement is Arrangement.UNDECIDED
        ):
            return place._replace(arrangement=_ARRANGEMENTS[training])
        return place

    def _before(self, appends: int) -> Epochs:
        """Return these epochs over the rows as they were so many appends ago."""
        if not appends:
            return self
        if appends not in self._earlier:
            rows = next(itertools.islice(self.rows.earlier(), appends - 1, None))
            self._earlier[appends] = type(self)(rows, self.options, self.rank, self.world_size)
        return self._earlier[appends]

    def last_step(self, place: Place, rank: int | None = None) -> int:
        """Return the `step` at which the epoch of `place` ends, on this rank or another. Rank 0 has the most."""
        epochs: Epochs = self._before(place.appends)
        return epochs._last_step(place, self.rank if rank is None else rank)

    def batch_sizes(self, place: Place, rank: int) -> list[int]:
        """Return every size of batch that a rank can get in the epoch of `place`.

        The last is that of its last batch.
        """
        epochs: Epochs = self._before(place.appends)
        run = epochs._run(place, rank)
        telling = [run.steps] if self.options.measure else [run.steps[:1], run.steps[-2:]]
        return [size for steps in telling for size in run.spans(steps)[1].tolist()]

    def plan(self, place: Place, worker: int = 0, workers: int = 1) -> Plan:
        """Return the plan of every `workers`th batch from `place` to the epoch's end."""
        epochs: Epochs = self._before(place.appends)
        run = epochs._run(place, self.rank)
        return epochs._plan(place, run._replace(steps=run.steps[place.step + worker :: workers]))

    def to_state(self, place: Place) -> State:
        epochs: Epochs = self._before(place.appends)
        return to_state(epochs._identity(), epochs.at(place.epoch) if place.is_epoch_start else place)

    def from_state(self, state: Mapping[str, Any]) -> Place:
        """Return the place at which a saved state goes on, and raise if the state does not fit this loader."""
        saved, place = read_state(state)
        versions = enumerate(itertools.chain([self.rows], self.rows.earlier()))
        appends = next((number for number, rows in versions if digest(rows.fingerprint) == saved.data), 0)
        epochs: Epochs = self._before(appends)
        own = epochs._identity()
        if epochs.rows.corrected and is_from_release_0_1(state):
            expect_same(saved._replace(data=own.data, records=own.records, batching=own.batching), own, place)
            warn(
                f"The rows of {self.rows.name} have changed since an earlier release saved this state (from "
                f"{saved.records:,} rows to {len(self.rows):,}), as splits no longer leak and mixes redraw. "
                "The loader goes on at the same epoch and step."
            )
            if (saved.records, saved.batching) != (own.records, own.batching):
                step = sum(stint.steps for stint in place.stints)
                return self.at(place.epoch, step) if step < self.steps else self.at(place.epoch + 1)
        else:
            expect_same(saved, own, place)
        if place.is_epoch_start:
            return self.at(place.epoch)
        place = place._replace(stints=epochs._continued(place), appends=appends)
        try:
            expect_steps(place.step, self.last_step(place, rank=0))
        except UsageError:
            raise
        except ValueError as error:
            raise not_a_state(error) from None
        return place

    def _continued(self, saved: Place) -> tuple[Stint, ...]:
        """Return the stints of a saved place, ending with one that has this loader's settings."""
        if saved.stints[-1]._replace(steps=0) == self._stint:
            return saved.stints
        if self.batching.buckets:
            return *saved.stints, self._stint
        stints: list[Stint] = []
        for alone, group in itertools.groupby(saved.stints, lambda stint: stint.world_size == 1):
            if alone:  # One rank serves from the front, whatever its batches, so such stints make one.
                stints.append(Stint(1, 1, False, sum(one.batch_size * one.steps for one in group)))
            else:
                stints += group
        return *stints, self._stint

    def _identity(self) -> Identity:
        data = digest(self.rows.fingerprint)
        seed = stored_seed(self.options.seed)
        return Identity(data, len(self.rows), self.options.shuffle, seed, self.batching)

    def _layout(self) -> Layout:
        return choose_layout(self.rows, self.options.buffer_bytes, self.world_size)

    def _last_step(self, place: Place, rank: int) -> int:
        return len(self._run(place, rank).steps)

    def _run(self, place: Place, rank: int) -> Run:
        """Return all the steps of the place's last stint."""
        left = positions_left(len(self.rows), place.stints[:-1], place.in_turn)
        return run_of(left, place.stints[-1], rank, place.in_turn)

    def _plan(self, place: Place, run: Run) -> Plan:
        rows = self.served.for_epoch(place.epoch)
        if not place.shuffled:
            return Plan(rows, run)
        order = Order(len(rows), place.layout, self.options.seed, place.epoch)
        rows = rows.regrouped() if self.rows.footprint.regroups else rows
        return Plan(rows, run, order, place.layout != EXACT or self._holds_all())

    def _holds_all(self) -> bool:
        """Return whether all the rows are loaded as one window, and kept for the next epoch."""
        # Holding all of a small dataset makes each rank fetch the other ranks' shares too. That is still the
        # cheaper way for rows that are dear when they are read singly.
        footprint = self.rows.footprint
        shared = footprint.cost.metered and self.world_size > 1 and footprint.block_rows <= SHORT_BLOCK_ROWS
        return is_read_once(self.rows, self.options.buffer_bytes) and not shared

    def _expect_a_row_for_each_rank(self, last_rows: int) -> None:
        if 0 < last_rows < self.world_size:
            raise UsageError(
                f"The last step of {self.rows.name} would have {counted(last_rows, 'row')}, which leaves some of "
                f"the {self.world_size} ranks without any.",
                "To evaluate, pass equal_steps=False. To train, pass drop_last=True, or another batch size.",
            )


class GlobalEpochs(Epochs):
    """Epochs with a `global_batch_size`, in which each step is the same rows on every world size."""

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        super().__init__(rows, options, rank, world_size)
        self.batching = Batching(global_batch_size=options.batch_size)
        if options.equal_steps and not options.drop_last:
            self._expect_a_row_for_each_rank(len(rows) % options.batch_size)

    def _layout(self) -> Layout:
        return lane_layout(self.rows, self.options.buffer_bytes, self.options.batch_size)

    def _continued(self, saved: Place) -> tuple[Stint, ...]:
        lanes = self.options.batch_size
        stretches = saved.layout.stretches
        laid_out = lanes % stretches == 0 or (stretches % lanes == 0 and stretches <= MOST_STRETCHES)
        if len(saved.stints) > 1 or saved.stints[0][:2] != self._stint[:2] or not laid_out:
            raise not_a_state("it does not fit its global_batch_size")
        return (self._stint._replace(steps=saved.step),)

    def _run(self, place: Place, rank: int) -> Run:
        return super()._run(place, 0).sliced(rank, self.world_size)

    def _plan(self, place: Place, run: Run) -> Plan:
        rows = self.served.for_epoch(place.epoch)
        options = self.options
        if not place.shuffled:
            return Plan(rows, run)
        if place.layout == EXACT:
            return Plan(rows, run, Order(len(rows), EXACT, options.seed, place.epoch), self._holds_all())
        from .._order.lanes import LaneOrder

        order = LaneOrder(
            len(rows), place.layout, options.batch_size, options.seed, place.epoch, self.rank, self.world_size
        )
        # The few long blocks of wide lanes hold every source of a mix only if it stays interleaved.
        has_wide_lanes = place.layout.stretches < options.batch_size
        if self.rows.footprint.regroups or not has_wide_lanes:
            rows = rows.regrouped()
        return Plan(rows, run, order, True)
