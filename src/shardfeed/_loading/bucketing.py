"""Epochs whose batches hold rows of about one length."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, as_bytes, row_of
from .._base.errors import SchemaError, UsageError
from .._base.keys import BUCKETS, derive_key
from .._order.buckets import (
    BucketSteps,
    ListedOrder,
    find_buckets,
    leftover_steps,
    plan_steps,
    steps_in_order,
    topped_up,
    with_step_count,
)
from .._order.order import Layout, Order, Ranges
from .._order.place import Place
from .._order.schedule import Run, Stint, expect_steps
from .._order.state import bucket_batching
from .._schema.rows import Rows
from .epochs import Epochs, Plan
from .layout import is_large, portable_layout, window_capacity
from .options import Options

_PIECE_ROWS = 1 << 20
# Beside the buckets' own shapes: an epoch's last batch, and the one that it may take rows from.
_ODD_SHAPES = 2
# Of rows that are redrawn: the epochs that are looked at to find a count of steps that holds any epoch.
_SURVEYED_EPOCHS = 8


class BucketEpochs(Epochs):
    """Epochs in which each step is rows from one bucket, and each rank serves a slice of it."""

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        assert options.measure is not None
        lengths = options.measure(rows.pool)
        most = options.max_shapes
        if options.by_tokens and lengths.max(initial=0) > options.batch_size:
            row = int((lengths > options.batch_size).argmax())
            raise SchemaError(
                f"Row {row:,} of {rows.name} has {lengths[row]:,} values, more than batch_tokens={options.batch_size}.",
                f"Pass at least {lengths.max()}, or filter out the longer rows, or pack them with split=True.",
            )
        odd = 0 if options.drop_last and not options.by_tokens else _ODD_SHAPES
        if most is not None and most <= odd:
            raise UsageError(
                f"max_shapes must be at least {odd + 1} here, as an epoch's last batches are short."
            )
        if most is not None and not any(hasattr(one, "at_width") for one in options.transforms):
            raise UsageError(
                "max_shapes decides the widths that rows are padded to.", "Add a T.Pad to the transforms."
            )
        self._buckets = find_buckets(lengths, None if most is None else most - odd)
        self._step_counts_differ = rows.redraws and options.by_tokens and not options.keeps_order
        self._counts = [
            np.bincount(self._numbers(rows, epoch), minlength=len(self._buckets.widths))
            for epoch in range(_SURVEYED_EPOCHS if self._step_counts_differ else 1)
        ]
        checksum = _core.crc32c(as_bytes(self._buckets.numbers))
        # States of format 2 hold this very text.
        description = f"{options.unit}, bucket_by ({len(self._buckets.widths)} buckets, {checksum:08x})"
        self.batching = bucket_batching(description)
        self._planned: tuple[Place, int, BucketSteps] | None = None
        super().__init__(rows, options, rank, world_size)
        if options.by_tokens:
            self.batch_size = max(-(-len(rows) // max(self.steps * world_size, 1)), 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_planned": None}

    def _numbers(self, rows: Rows, epoch: int) -> Array:
        """Return the bucket of each row of that epoch."""
        if not rows.redraws:
            return self._buckets.numbers
        numbers = np.empty(len(rows), self._buckets.numbers.dtype)
        for start in range(0, len(rows), _PIECE_ROWS):
            ids = np.arange(start, min(start + _PIECE_ROWS, len(rows)))
            numbers[ids] = self._buckets.numbers[rows.pool_ids(epoch, ids)]
        return numbers

    def _layout(self) -> Layout:
        return portable_layout(self.rows, self.options.buffer_bytes)

    def _capacities(self, stint: Stint) -> Array:
        """Return the rows in a step of each bucket, on all ranks together."""
        widths = self._buckets.widths
        rows: Array = np.full_like(widths, stint.batch_size)
        if self.options.by_tokens:
            rows //= widths.clip(1)
            rows -= rows % self.options.parts  # So that each part stays within the tokens.
        if not rows.all():
            raise ValueError("its batches cannot hold the longest row")
        return rows * stint.world_size

    def _last_step(self, place: Place, rank: int) -> int:
        """Return the step at which the epoch ends. A whole epoch of equal steps is counted without planning it."""
        stint = place.stints[-1]
        if place.was_resized or self.options.keeps_order or not self.options.equal_steps:
            return len(self._run(place, rank).steps)
        if self.whole_batches:
            return len(self.rows) // (stint.batch_size * stint.world_size)
        return self._whole_epoch_steps(stint)

    def _whole_epoch_steps(self, stint: Stint) -> int:
        """Return the steps of an epoch that is one stint.

        Trainers ask for the length once, so epochs whose tokens differ all get a count that has room to spare.
        """
        capacities = self._capacities(stint)
        totals = []
        for counts in self._counts:
            sizes, _ = leftover_steps(counts, capacities)
            steps = int((counts // capacities).sum()) + len(sizes)
            if self._lacks_rows(stint, len(self.rows), steps, sizes[-1] if sizes else 0):
                steps -= 1
            totals.append(steps)
        if not self._step_counts_differ:
            return totals[0]
        spare = max(totals) - min(totals) + 1
        return min(max(totals) + spare, len(self.rows) // stint.world_size)

    def _lacks_rows(self, stint: Stint, rows: int, steps: int, last: int) -> bool:
        """Return whether the last step must be dropped, since nothing can give all its ranks a row."""
        if not (stint.equal_steps and self.options.equal_steps):
            return False
        lacking = steps * stint.world_size > rows
        if not stint.drop_last and (lacking or self.options.is_global):
            self._expect_a_row_for_each_rank(last)
        return lacking

    def _arrivals(self, place: Place) -> Array:
        """Return the rows in the order in which they arrive at their buckets."""
        size = len(self.rows)
        arriving = np.arange(size, dtype=np.min_scalar_type(size))
        if place.shuffled:
            order = Order(size, place.layout, self.options.seed, place.epoch)
            for start in range(0, size, _PIECE_ROWS):
                piece = arriving[start : start + _PIECE_ROWS]
                piece[:] = order.rows(piece.astype(np.int64))
        return arriving

    def _steps_of(self, place: Place) -> tuple[int, BucketSteps]:
        """Return how many rows the earlier stints served, and the steps of the last."""
        place = place.at_step(0)
        planned = self._planned
        if planned is not None and planned[0] == place:
            return planned[1:]
        arriving = self._arrivals(place)
        numbers = self._numbers(self.rows, place.epoch)
        for stint in place.stints:
            steps = self._stint_steps(arriving, numbers, stint, place)
            if self._step_counts_differ and len(arriving) == len(self.rows):
                steps = with_step_count(steps, self._whole_epoch_steps(stint), stint.world_size)
            expect_steps(stint.steps, len(steps.buckets))
            if stint.steps:
                left = np.ones(len(self.rows), bool)
                left[steps.sequence[: steps.starts[stint.steps]]] = False
                arriving = arriving[left[arriving]]
        served = len(self.rows) - len(arriving)
        self._planned = place, served, steps
        return served, steps

    def _stint_steps(self, arriving: Array, numbers: Array, stint: Stint, place: Place) -> BucketSteps:
        if stint.drop_last and not self.options.by_tokens:
            arriving = arriving[: len(arriving) - len(arriving) % (stint.batch_size * stint.world_size)]
        capacities = self._capacities(stint)
        if self.options.keeps_order:
            steps = steps_in_order(
                arriving, numbers[arriving], int(capacities.min(initial=len(arriving) + 1))
            )
        else:
            key = derive_key(BUCKETS, self.options.seed, place.epoch) if place.shuffled else None
            steps = plan_steps(arriving, numbers[arriving], capacities, key)
        count = len(steps.buckets)
        if count and self._lacks_rows(stint, len(arriving), count, int(steps.starts[-1] - steps.starts[-2])):
            steps = BucketSteps(steps.sequence[: steps.starts[-2]], steps.starts[:-1], steps.buckets[:-1])
        # Topping up moves rows, and is needed only for equal steps.
        if stint.equal_steps and not self.options.keeps_order:
            return topped_up(steps, stint.world_size)
        return steps

    def _run(self, place: Place, rank: int) -> Run:
        first, steps = self._steps_of(place)
        left = Ranges(np.array([first]), steps.starts[-1:])
        return Run(left, range(len(steps.buckets)), steps.starts.take).sliced(rank, self.world_size)

    def _plan(self, place: Place, run: Run) -> Plan:
        first, steps = self._steps_of(place)

        def width_at(position: int) -> int:
            return int(self._buckets.widths[steps.buckets[row_of(steps.starts, position - first)]])

        rows = self.served.for_epoch(place.epoch)
        window_rows = None if self._holds_all() else window_capacity(rows, self.options.buffer_bytes)
        order = ListedOrder(steps.sequence, first, len(rows), window_rows)
        return Plan(rows, run, order, not is_large(rows), width_at if self.options.max_shapes else None)
