"""Epochs whose batches hold rows of about one length."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array
from .._arrays.joining import as_bytes
from .._base.errors import SchemaError, UsageError
from .._base.keys import BUCKETS, derive_key
from .._order.buckets import ListedOrder, Steps, find_buckets, leftover_steps, plan_steps, topped_up
from .._order.order import Layout, Order
from .._order.place import Place
from .._order.schedule import SliceRun, Stint
from .._schema.rows import Rows
from .epochs import Epochs, Plan, expect_a_row_for_each_rank, rank_batch_size
from .layout import is_large, portable_layout, window_capacity
from .options import Options

_PIECE_ROWS = 1 << 20
# Beside the buckets' own shapes: an epoch's last batch, and the one that it may take rows from.
_ODD_SHAPES = 2


class BucketEpochs(Epochs):
    """Each step is rows from one bucket, and each rank serves a slice of it."""

    def __init__(self, rows: Rows, options: Options, rank: int, world_size: int) -> None:
        assert options.measure is not None
        lengths, most = options.measure(rows), options.max_shapes
        self._by_tokens = options.unit == "batch_tokens"
        if self._by_tokens and lengths.max(initial=0) > options.batch_size:
            row = int((lengths > options.batch_size).argmax())
            raise SchemaError(
                f"Row {row:,} of {rows.name} has {lengths[row]:,} values, more than batch_tokens={options.batch_size}.",
                f"Pass at least {lengths.max()}, or filter out the longer rows, or pack them with split=True.",
            )
        odd = 0 if options.drop_last and not self._by_tokens else _ODD_SHAPES
        if most is not None and most <= odd:
            raise UsageError(
                f"max_shapes must be at least {odd + 1} here, as an epoch's last batches are short."
            )
        self._buckets = find_buckets(lengths, most and most - odd)
        self._counts = np.bincount(self._buckets.numbers, minlength=len(self._buckets.widths))
        self._rank_size = rank_batch_size(options, world_size)
        checksum = _core.crc32c(as_bytes(self._buckets.numbers))
        self.batching = f"{options.unit}, bucket_by ({len(self._counts)} buckets, {checksum:08x})"
        self._planned: tuple[Place, int, Steps] | None = None
        super().__init__(rows, options, rank, world_size)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_planned": None}

    def _layout(self) -> Layout:
        return portable_layout(self.rows, self.options.buffer_bytes)

    def _stint(self) -> Stint:
        stint = super()._stint()
        return stint._replace(world_size=1) if self.options.is_global else stint

    @property
    def batch_size(self) -> int:
        mean = -(-len(self.rows) // max(self.steps * self.world_size, 1))
        return max(mean, 1) if self._by_tokens else self._rank_size

    @property
    def whole_batches(self) -> bool:
        return self.options.drop_last and not self._by_tokens

    def _continued(self, saved: Place) -> tuple[Stint, ...]:
        same = saved.stints[-1]._replace(steps=0) == self._stint()
        return saved.stints if same else (*saved.stints, self._stint())

    def _capacities(self, stint: Stint) -> Array:
        """The rows in a step of each bucket, on all ranks together."""
        widths = self._buckets.widths
        rows = (
            stint.batch_size // widths.clip(1) if self._by_tokens else np.full_like(widths, stint.batch_size)
        )
        if not rows.all():
            raise ValueError("its batches cannot hold the longest row")
        return rows * stint.world_size

    def _last_step(self, place: Place) -> int:
        stint = place.stints[-1]
        if len(place.stints) > 1:
            return len(self._steps_of(place)[1].buckets)
        if self.whole_batches:
            return len(self.rows) // (stint.batch_size * stint.world_size)
        capacities = self._capacities(stint)
        sizes, _ = leftover_steps(self._counts, capacities)
        steps = int((self._counts // capacities).sum()) + len(sizes)
        return steps - self._lacks_rows(stint, len(self.rows), steps, sizes[-1] if sizes else 0)

    def _lacks_rows(self, stint: Stint, rows: int, steps: int, last: int) -> bool:
        """Whether the last step must be dropped, since nothing can give all its ranks a row."""
        lacking = steps * stint.world_size > rows
        if not stint.drop_last and (lacking or self.options.is_global):
            expect_a_row_for_each_rank(self.rows, last, self.world_size)
        return lacking

    def _arrivals(self, place: Place) -> Array:
        size, options = len(self.rows), self.options
        arriving = np.arange(size, dtype=np.min_scalar_type(size))
        if options.shuffle:
            order = Order(size, place.layout, options.seed, place.epoch)
            for start in range(0, size, _PIECE_ROWS):
                piece = arriving[start : start + _PIECE_ROWS]
                piece[:] = order.rows(piece.astype(np.int64))
        return arriving

    def _steps_of(self, place: Place) -> tuple[int, Steps]:
        """How many rows the earlier stints served, and the steps of the last."""
        place = place.at_step(0)
        if (planned := self._planned) is not None and planned[0] == place:
            return planned[1:]
        arriving, key = self._arrivals(place), derive_key(BUCKETS, self.options.seed, place.epoch)
        for stint in place.stints:
            whole = stint.drop_last and not self._by_tokens
            kept = arriving[
                : len(arriving) - (len(arriving) % (stint.batch_size * stint.world_size) if whole else 0)
            ]
            steps = plan_steps(
                kept,
                self._buckets.numbers[kept],
                self._capacities(stint),
                key if self.options.shuffle else None,
            )
            count = len(steps.buckets)
            if count and self._lacks_rows(stint, len(kept), count, int(np.diff(steps.starts[-2:])[0])):
                steps = Steps(steps.sequence[: steps.starts[-2]], steps.starts[:-1], steps.buckets[:-1])
            steps = topped_up(steps, stint.world_size)
            if stint.steps > len(steps.buckets):
                raise ValueError(f"it has taken {stint.steps:,} steps of {len(steps.buckets):,}")
            if stint.steps:
                left = np.ones(len(self.rows), bool)
                left[steps.sequence[: steps.starts[stint.steps]]] = False
                arriving = arriving[left[arriving]]
        self._planned = place, len(self.rows) - len(arriving), steps
        return self._planned[1:]

    def _batch_sizes(self, place: Place, rank: int) -> tuple[int, ...]:
        fewest, extra = np.divmod(np.unique(np.diff(self._steps_of(place)[1].starts)), self.world_size)
        return tuple((fewest + (rank < extra)).tolist())

    def _plan(self, place: Place, first_step: int, stride: int) -> Plan:
        first, steps = self._steps_of(place)
        rows, starts, held = self.served, steps.starts + first, self._holds_all()
        run = SliceRun(starts.take, range(first_step, len(steps.buckets), stride), self.rank, self.world_size)
        window_rows = None if held else window_capacity(rows, self.options.buffer_bytes)
        order = ListedOrder(steps.sequence, first, len(rows), window_rows)
        width_at = functools.partial(_width_at, starts, self._buckets.widths[steps.buckets])
        return Plan(rows, order, run, not is_large(rows), width_at if self.options.max_shapes else None)


def _width_at(starts: Array, widths: Array, position: int) -> int:
    return int(widths[starts.searchsorted(position, "right") - 1])
