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
from . import cuts, patches
from .batch import IDS, EncodedFrames, joined
from .cuts import Move
from .painting import Levels, Painting
from .picture import MOST_PIXELS
from .stack import DecodedFrames, Nesting, unstacked, with_channels_last
from .steps import moves_pixels


@dataclass(frozen=True)
class Pending:
    """A column of pictures, and the changes still to be made to them. Each change returns a new `Pending`.

    A change that cannot share a pass with the earlier ones first has those made, by `settled`.
    """

    source: DecodedFrames | EncodedFrames
    nesting: Nesting
    axes: Array  # The cut. See cuts.py.
    blank: tuple[int, ...]  # The size to give a frame, for when there is none.
    is_mask: bool = False
    fill: float = 0
    # After the cut, a pass runs each frame's steps (see steps.py), applies the levels, and erases the holes.
    steps: Array | None = None
    levels: Levels | None = None
    holes: Array | None = None
    # These say what the cut holds so far, since some changes cannot follow others in the same pass.
    changed: bool = False
    resized: bool = False
    padded: bool = False
    mirrored: bool = False
    interpolation: str = "bilinear"

    @classmethod
    def decoded(
        cls, column: object, has_channels: bool | None = None, channels_first: bool = False
    ) -> Pending:
        """Wrap a column of pictures that are arrays already."""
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
        """Wrap a column of files, of any shape or in lists. Return None if the column holds anything else.

        A bad header raises `FeatureError`.
        """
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

        files = EncodedFrames(strings, mode, upright, drops_alpha, in_its_row)
        return cls(files, nesting, files.whole(), (0, 0), is_mask=mode == IDS)

    def __len__(self) -> int:
        return len(self.nesting.offsets) - 1

    @property
    def frame_sizes(self) -> Array:
        return self.axes[..., cuts.LENGTH].astype(np.int64)

    @property
    def counts(self) -> Array:
        """The number of frames in each row."""
        return np.diff(self.nesting.offsets)

    @property
    def has_planar_values(self) -> bool:
        """Whether `values` gives each frame with its channels first."""
        return self.levels is not None and self.levels.channels_first

    def for_frames(self, lines: Array) -> Array:
        """Repeat an array that has one line for each row, so that it has one for each frame."""
        return lines if self.nesting.has_single_frames else lines.repeat(self.counts, 0)

    def row_sizes(self) -> Array:
        """Return the height and width that each row's frames share. A row with none is given the largest."""
        if self.nesting.has_single_frames:
            return self.frame_sizes
        frames, counts = self.frame_sizes, self.counts
        sizes = np.tile(frames.max(axis=0) if len(frames) else np.maximum(self.blank, 1), (len(self), 1))
        sizes[counts > 0] = frames[self.nesting.offsets[:-1][counts > 0]]
        if not self.fits(sizes):
            raise SchemaError("the frames of one row differ in size.", "Read them with sf.Image(size=...).")
        return sizes

    def fits(self, row_sizes: Array) -> bool:
        """Whether every frame has the size that is given for its row."""
        same_rows = len(self) == len(row_sizes)
        return same_rows and np.array_equal(self.for_frames(row_sizes), self.frame_sizes)

    def moved(self, move: Move, is_mask: bool = False, fill: float = 0) -> Pending:
        """Add a move of each row. A mask's values are never blended, and `fill` is what it is padded with."""
        if self.has_planar_values:
            raise SchemaError("its channels are first by now.", "Put Normalize last.")
        is_mask |= self.is_mask
        frames = move if self.nesting.has_single_frames else move.repeated(self.counts)
        resizes = move.size is not None
        pads = frames.sticks_out(self.frame_sizes)
        start = self if self._can_also(frames, pads, is_mask) else self.settled()
        has_frames = len(self.axes) or not move.result.size
        interpolation = start.interpolation
        if resizes:
            interpolation = "nearest" if is_mask else move.interpolation
        return replace(
            start,
            axes=cuts.moved(start.axes, frames, start.resized),
            blank=self.blank if has_frames else tuple(move.result.reshape(-1, 2).max(axis=0).tolist()),
            is_mask=is_mask,
            fill=fill if pads else start.fill,
            changed=True,
            resized=start.resized or resizes,
            padded=start.padded or pads,
            mirrored=start.mirrored or move.mirrored is not None,
            interpolation=interpolation,
        )

    def _can_also(self, move: Move, pads: bool, is_mask: bool) -> bool:
        """Whether the cut can take on this move of the frames, with the result that a second pass would give."""
        resizes = move.size is not None
        if self.levels or self.holes is not None or (self.resized and is_mask != self.is_mask):
            return False
        if (self.resized or self.padded) and (resizes or pads):
            return False
        if self.steps is not None:  # Steps that move no pixels do the same to a mirror image.
            return move.only_mirrors and not moves_pixels(self.steps)
        # Resizing a mirror image by the nearest pixel would take the other of two equally near ones.
        if resizes and is_mask:
            return not self.mirrored
        return not (resizes and move.interpolation == "nearest" and self.axes[..., cuts.REVERSED].any())

    def leveled(self, levels: Levels) -> Pending:
        """Add a normalisation. `levels` has one mean and deviation, or one for each channel."""
        mean, std = (np.full(self.source.channels, moment, np.float32) for moment in levels[:2])
        start = self if self.holes is None else self.settled()
        return replace(start, levels=levels._replace(mean=mean, std=std), changed=True)

    def retouched(self, steps: Array, dtype: type[np.generic]) -> Pending:
        """Add steps for each frame, which work in uint8 or float32. There must be no levels, and at most 4 channels."""
        if self.source.dtype == dtype == np.uint8 and self.holes is None and self.is_for_the_core:
            return replace(self, steps=_appended(self.steps, steps), changed=True)
        result = self.settled()
        assert isinstance(result.source, DecodedFrames)
        stack = result.source._replace(values=result.source.values.astype(dtype, copy=False))
        _core.retouch(stack.values, stack.sizes, stack.channels, steps)
        return replace(result, source=stack)

    def erased(self, holes: Array) -> Pending:
        """Add a hole to each frame. `holes` is (frames, 4): its top, left, bottom and right."""
        return replace(self, holes=_appended(self.holes, holes[:, None]), changed=True)

    def shares_a_pass_with(self, earlier: Pending) -> bool:
        """Whether all that was done since `earlier` is still pending, so that it can be undone for single rows."""
        return self.source is earlier.source and self.levels is earlier.levels

    def undone(self, rows: Array, earlier: Pending) -> Pending:
        """Put the rows for which the mask `rows` is true back as they were `earlier`."""
        frames = self.for_frames(rows)

        def cleared(now: Array | None, before: Array | None) -> Array | None:
            if now is None or now is before:
                return now
            now = now.copy()
            now[frames, 0 if before is None else before.shape[1] :] = 0
            return now

        axes = self.axes
        if axes is not earlier.axes:
            axes = np.where(frames[:, None, None], earlier.axes, axes)
        steps = cleared(self.steps, earlier.steps)
        holes = cleared(self.holes, earlier.holes)
        return replace(self, axes=axes, steps=steps, holes=holes)

    def settled(self) -> Pending:
        """Make the changes, and return the pictures in new memory with none pending. It raises `FeatureError`."""
        sizes = self.frame_sizes
        stack = DecodedFrames(self.values(), sizes, self.source.channels)
        return Pending(stack, self.nesting, cuts.whole(sizes), self.blank, self.is_mask)

    def finished(self) -> Array | RaggedArray:
        """Make the changes, and return the column that a batch holds."""
        if isinstance(self.source, DecodedFrames) and not self.changed:
            return self.column_of(self.source.values)
        return self.column_of(self.values())

    def column_of(self, values: Array) -> Array | RaggedArray:
        """Shape the flat values of all the frames into rows."""
        shapes = np.empty((3, len(self.axes)), np.int64)  # NumPy is quicker along a few long lines.
        shapes[:2] = self.frame_sizes.T
        shapes[2] = self.source.channels
        is_planar = self.has_planar_values
        if self.nesting.channels_first and not is_planar:
            frames = DecodedFrames(values, self.frame_sizes, self.source.channels).frames()
            values = joined([values[:0], *(np.moveaxis(frame, 2, 0) for frame in frames)])
            is_planar = True
        order = [0, 1, 2] if self.nesting.has_channels else [0, 1]
        if is_planar:
            order = [2, 0, 1]
        blank = tuple((*self.blank, self.source.channels)[axis] for axis in order)
        return self.nesting.column(values, shapes[order].T, blank)

    @property
    def is_for_the_core(self) -> bool:
        """Whether the core can paint this. It copies any pixels, but computes only with up to four uint8 channels.

        It also pads only with 0, and decodes no masks.
        """
        source = self.source
        can_change = (source.dtype == np.uint8 and source.channels <= 4) or not (self._blends or self.levels)
        can_read = source.mode != IDS if isinstance(source, EncodedFrames) else source.values.size > 0
        return can_read and can_change and not self.fill

    @property
    def _blends(self) -> bool:
        return self.resized and self.interpolation != "nearest"

    def painting(self) -> Painting:
        largest = int((self.axes[:, 0, cuts.LENGTH] * self.axes[:, 1, cuts.LENGTH]).max(initial=0))
        if largest > MOST_PIXELS:
            raise SchemaError(f"a picture would have {largest:,} pixels, and the limit is {MOST_PIXELS:,}.")
        return Painting(self.axes, self.interpolation, self.steps, self.levels)

    def values(self, painted: Array | None = None) -> Array:
        """Return all the frames, flat and in new memory. `painted` is the bytes of `painting`, if those are made."""
        source = self.source
        levels = self.levels
        painting = self.painting()
        dtype = levels.dtype if levels else source.dtype
        if self.is_for_the_core:
            values = (source.painted([painting])[0] if painted is None else painted).view(dtype)
        else:
            frames = [np.empty(0, dtype)]
            for pixels, axes in zip(source.frames(), self.axes, strict=True):
                if self._blends:
                    moved = cuts.blended(pixels, axes, self.interpolation)
                else:
                    moved = cuts.nearest(pixels, axes, self.fill)
                frames.append(levels.applied(moved) if levels else moved)
            values = joined(frames)
        if self.holes is not None:
            patches.erase(values, self.frame_sizes, source.channels, self.has_planar_values, self.holes)
        return values


def _appended(lists: Array | None, more: Array) -> Array:
    """Add to the end of each frame's list. Both arrays are (frames, items, fields)."""
    return more if lists is None else np.concatenate([lists, more], axis=1)


# A draft is a batch in which pictures may still be pending.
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
    """Make all pending changes in a draft. It raises `FeatureError`.

    Whatever else a user's function made of a batch is left as it is.
    """
    if not isinstance(draft, dict) or not any(isinstance(column, Pending) for column in draft.values()):
        return cast(Batch, draft)
    batch = dict(draft)
    # Columns that come from the same files are painted together, so that each file is decoded once.
    views_of_files: dict[EncodedFrames, dict[str, Pending]] = {}
    for name, column in draft.items():
        if not isinstance(column, Pending):
            continue
        if isinstance(column.source, EncodedFrames) and column.is_for_the_core:
            views_of_files.setdefault(column.source, {})[name] = column
        else:
            batch[name] = column.finished()
    for files, views in views_of_files.items():
        canvases = files.painted([view.painting() for view in views.values()])
        for (name, view), painted in zip(views.items(), canvases, strict=True):
            batch[name] = view.column_of(view.values(painted))
    return batch


def drafted(transform: Callable[[Any, Any], Any], draft: Any, rng: np.random.Generator | None) -> Any:
    """Apply one more transform to a draft. Any but a built-in one gets the finished batch."""
    if is_built_in(transform) and isinstance(draft, Mapping):
        return transform.draft(draft, rng)
    return transform(finished(draft), rng)


@contextlib.contextmanager
def in_the_batch() -> Iterator[None]:
    """Report a fault by its row in the batch, where it is not known which record that row came from."""
    try:
        yield
    except FeatureError as error:
        where = f"{error.name!r} in row {error.row} of the batch"
        raise SchemaError(f"{where}: {error.problem}", error.advice) from None
