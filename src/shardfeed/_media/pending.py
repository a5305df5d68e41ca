"""Pictures with changes that are chosen but not yet made, so that they can all be made in one pass.

A loader hands these to the built-in transforms in place of arrays. If the pictures are still encoded when the
pass comes, only what is left of them is decoded.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias, TypeGuard, cast

import numpy as np

from .. import _core
from .._arrays import Array, Batch, BytesArray, Column, RaggedArray, row_of
from .._base.errors import FeatureError, RowError, SchemaError
from . import cuts
from .batch import IDS, Encoded, joined
from .cuts import Move
from .painting import Levels
from .picture import MOST_PIXELS
from .stack import Nesting, Stack, unstacked, with_channels_last


@dataclass(frozen=True)
class Pending:
    source: Stack | Encoded
    nesting: Nesting
    axes: Array
    blank: tuple[int, ...]  # The size of a frame, for when there is none.
    is_mask: bool = False
    fill: float = 0
    levels: Levels | None = None
    # What the axes hold. Some changes cannot follow others in the same pass.
    changed: bool = False
    resized: bool = False
    padded: bool = False
    mirrored: bool = False

    @classmethod
    def decoded(
        cls, column: object, has_channels: bool | None = None, channels_first: bool = False
    ) -> Pending:
        stack, nesting, blank = unstacked(
            with_channels_last(column) if channels_first else column, has_channels
        )
        if channels_first:
            nesting = nesting._replace(channels_first=True)
        return cls(stack, nesting, cuts.whole(stack.sizes), blank)

    @classmethod
    def encoded(
        cls, name: str, column: Column, mode: str, upright: bool, drops_alpha: bool = False
    ) -> Pending | None:
        """None unless the column is strings, of any shape or in lists. Raises `FeatureError`."""
        if isinstance(column, BytesArray):
            strings, nesting = column, Nesting.regular(column.shape, mode != IDS)
        elif isinstance(column, RaggedArray) and isinstance(column.values, BytesArray):
            if len(column.values.shape) > 1:
                return None
            strings, nesting = column.values, Nesting(column.offsets, None, mode != IDS)
        else:
            return None

        def in_its_row(frame: int, problem: str, advice: str) -> RowError:
            row = row_of(nesting.offsets, frame)
            which = "" if nesting.lead == (len(column),) else f"frame {frame - nesting.offsets[row]}: "
            return FeatureError(name, row, which + problem, advice)

        files = Encoded(strings, mode, upright, drops_alpha, in_its_row)
        return cls(files, nesting, files.whole(), (0, 0), is_mask=mode == IDS)

    def __len__(self) -> int:
        return len(self.nesting.offsets) - 1

    @property
    def frame_sizes(self) -> Array:
        return self.axes[..., cuts.LENGTH].astype(np.int64)

    @property
    def counts(self) -> Array:
        """The frames in each row."""
        return np.diff(self.nesting.offsets)

    def row_sizes(self) -> Array:
        """The height and width that each row's frames share. A row with none is given the largest."""
        frames, counts = self.frame_sizes, self.counts
        sizes = np.tile(frames.max(axis=0) if len(frames) else np.maximum(self.blank, 1), (len(self), 1))
        sizes[counts > 0] = frames[self.nesting.offsets[:-1][counts > 0]]
        if not self.fits(sizes):
            raise SchemaError("the frames of one row differ in size.", "Read them with sf.Image(size=...).")
        return sizes

    def fits(self, row_sizes: Array) -> bool:
        same_rows = len(self) == len(row_sizes)
        return same_rows and np.array_equal(row_sizes.repeat(self.counts, 0), self.frame_sizes)

    def moved(self, move: Move, is_mask: bool = False, fill: float = 0) -> Pending:
        """`move` is for rows. A mask's values are never blended, and `fill` is what it is padded with."""
        if self.levels is not None and self.levels.channels_first:
            raise SchemaError("its channels are first by now.", "Put Normalize last.")
        is_mask |= self.is_mask
        frames = move.repeated(self.counts)
        resizes, pads = move.size is not None, frames.sticks_out(self.frame_sizes)
        clash = (self.resized or self.padded) and (resizes or pads)
        clash |= resizes and is_mask and self.mirrored  # Of two equally near pixels, it would take the other.
        start = self.settled() if clash or self.levels or (self.resized and is_mask != self.is_mask) else self
        return replace(
            start,
            axes=cuts.moved(start.axes, frames, start.resized),
            blank=tuple(move.result.reshape(-1, 2).max(axis=0).tolist()) if move.result.size else self.blank,
            is_mask=is_mask,
            fill=fill if pads else start.fill,
            changed=True,
            resized=start.resized or resizes,
            padded=start.padded or pads,
            mirrored=start.mirrored or move.mirrored is not None,
        )

    def leveled(self, levels: Levels) -> Pending:
        """`levels` has one mean and deviation, or one for each channel."""
        mean, std = (
            np.broadcast_to(moment, self.source.channels).astype(np.float32) for moment in levels[:2]
        )
        return replace(self, levels=levels._replace(mean=mean, std=std), changed=True)

    def jittered(self, dtype: type[np.generic], adjustments: Array, amounts: Array) -> Pending:
        """With a line of each for every row. See native/jitter.h."""
        result = self.settled()
        assert isinstance(result.source, Stack)
        stack = result.source._replace(values=result.source.values.astype(dtype, copy=False))
        lines = (np.ascontiguousarray(each.repeat(self.counts, 0)) for each in (adjustments, amounts))
        _core.jitter(stack.values, stack.offsets, stack.channels, *lines)
        return replace(result, source=stack)

    def settled(self) -> Pending:
        """The same pictures in new memory, with nothing left to do. Raises `FeatureError`."""
        sizes = self.frame_sizes
        stack = Stack(self._values(), sizes, self.source.channels)
        return Pending(stack, self.nesting, cuts.whole(sizes), self.blank, self.is_mask)

    def finished(self) -> Array | RaggedArray:
        values = self.source.values if isinstance(self.source, Stack) and not self.changed else self._values()
        shapes = np.column_stack([self.frame_sizes, np.full(len(self.axes), self.source.channels)])
        first = self.levels is not None and self.levels.channels_first
        if self.nesting.channels_first and not first:
            frames = Stack(values, self.frame_sizes, self.source.channels).frames()
            values, first = joined([values[:0], *(np.moveaxis(frame, 2, 0) for frame in frames)]), True
        order = [2, 0, 1] if first else [0, 1, 2] if self.nesting.has_channels else [0, 1]
        blank = tuple((*self.blank, self.source.channels)[axis] for axis in order)
        return self.nesting.column(values, shapes[:, order], blank)

    def _values(self) -> Array:
        source, levels = self.source, self.levels
        dtype = levels.dtype if levels else source.dtype
        if (largest := int(self.frame_sizes.prod(axis=1).max(initial=0))) > MOST_PIXELS:
            raise SchemaError(f"a picture would have {largest:,} pixels, and the limit is {MOST_PIXELS:,}.")
        # The core copies pixels of any type, but computes only with up to four bytes, blends, and pads with 0.
        computes = source.dtype == np.uint8 and source.channels <= 4
        can_change = (computes or not (self.resized or levels)) and not (self.is_mask and self.resized)
        can_read = source.mode != IDS if isinstance(source, Encoded) else source.values.size
        if can_read and can_change and not self.fill:
            return source.painted(self.axes, levels).view(dtype)
        frames, blends = [np.empty(0, dtype)], self.resized and not self.is_mask
        for pixels, axes in zip(source.frames(), self.axes, strict=True):
            moved = cuts.blended(pixels, axes) if blends else cuts.nearest(pixels, axes, self.fill)
            frames.append(levels.applied(moved) if levels else moved)
        return joined(frames)


Draft: TypeAlias = dict[str, Column | Pending]


class BuiltIn(Protocol):
    """A transform that takes and gives drafts, keeps the rows as they are, and can draw for each row."""

    @property
    def by_row(self) -> bool:
        """Whether a row's result is the same in any batch."""

    @property
    def takes_pending(self) -> tuple[str, ...]:
        """The features that it would rather have still encoded."""

    def draft(self, batch: Mapping[str, Column | Pending], rng: np.random.Generator | None) -> Draft: ...


def is_built_in(transform: object) -> TypeGuard[BuiltIn]:
    return getattr(transform, "built_in", False) is True


def finished(draft: Any) -> Batch:
    """Whatever a user's function made of a batch is left as it is. Raises `FeatureError`."""
    if not isinstance(draft, dict) or not any(isinstance(column, Pending) for column in draft.values()):
        return cast(Batch, draft)
    return {
        name: column.finished() if isinstance(column, Pending) else column for name, column in draft.items()
    }


def drafted(transform: Callable[[Any, Any], Any], draft: Any, rng: np.random.Generator | None) -> Any:
    """One more transform, of any kind."""
    if is_built_in(transform) and isinstance(draft, Mapping):
        return transform.draft(draft, rng)
    return transform(finished(draft), rng)


@contextlib.contextmanager
def in_the_batch() -> Iterator[None]:
    """For where it is not known which record a row came from."""
    try:
        yield
    except FeatureError as error:
        where = f"{error.name!r} in row {error.row} of the batch"
        raise SchemaError(f"{where}: {error.problem}", error.advice) from None
