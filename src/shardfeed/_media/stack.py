"""Lays a column of pictures, clips or lists of masks out as one flat run of frames, and shapes it back again."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray, offsets_of, row_shapes, shaped_rows
from .._base.errors import SchemaError
from .painting import Canvas, Painting, paint

_MOST_COLOUR_CHANNELS = 4


class Nesting(NamedTuple):
    """How frames make up the rows of a column."""

    offsets: Array  # Row `i` has the frames from `offsets[i]` to `offsets[i + 1]`.
    lead: tuple[int, ...] | None  # The column's axes before a frame's, or None if rows differ in frames.
    has_channels: bool
    only_heights_vary: bool = (
        False  # The column is ragged in its first axis alone, and goes back to that form.
    )
    channels_first: bool = (
        False  # This is true of the column. Frames that are laid out always have them last.
    )

    @classmethod
    def regular(cls, lead: tuple[int, ...], has_channels: bool) -> Nesting:
        """Return the nesting of a dense column, whose axes before a frame's are `lead`."""
        return cls(np.arange(lead[0] + 1) * math.prod(lead[1:]), lead, has_channels)

    @property
    def has_single_frames(self) -> bool:
        """Whether the rows are pictures, and not clips or lists."""
        return self.lead is not None and len(self.lead) == 1

    def column(self, values: Array, shapes: Array, blank: tuple[int, ...]) -> Array | RaggedArray:
        """Make the column from flat values and each frame's shape. `blank` is the shape if there are no frames."""
        if (shapes == shapes[:1]).all():
            shape = tuple(shapes[0].tolist()) if len(shapes) else blank
            dense = values.reshape(*(self.lead or [len(shapes)]), *shape)
            return dense if self.lead else RaggedArray(dense, self.offsets)
        if self.only_heights_vary and (shapes[:, 1:] == shapes[0, 1:]).all():
            return RaggedArray(values.reshape(-1, *shapes[0, 1:]), offsets_of(shapes[:, 0]))
        frames = shaped_rows(values, shapes)
        return frames if self.has_single_frames else RaggedArray(frames, self.offsets)


class DecodedFrames(NamedTuple):
    """Decoded frames, end to end."""

    values: Array
    sizes: Array  # Each frame's height and width.
    channels: int

    @property
    def offsets(self) -> Array:
        return offsets_of(self.sizes[:, 0] * self.sizes[:, 1] * self.channels)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        dtype: np.dtype[np.generic] = self.values.dtype
        return dtype

    def frames(self) -> Iterator[Array]:
        for start, (height, width) in zip(self.offsets.tolist(), self.sizes.tolist(), strict=False):
            yield self.values[start : start + height * width * self.channels].reshape(
                height, width, self.channels
            )

    def painted(self, paintings: Sequence[Painting]) -> list[Array]:
        """Return the bytes of a batch for each painting."""
        canvases = [Canvas(painting, self.channels * self.dtype.itemsize) for painting in paintings]
        offsets = self.offsets * self.dtype.itemsize
        paint(canvases, self.values.view(np.uint8), offsets[:-1], offsets[1:], self.sizes)
        return [canvas.bytes for canvas in canvases]


def are_channels_first(column: object) -> bool | None:
    """Whether a column's pictures are (channels, height, width), or None if their shape reads both ways."""
    if isinstance(column, np.ndarray) and column.shape[-1] <= _MOST_COLOUR_CHANNELS:
        return False  # The usual case is settled at once, which matters for small batches.
    while isinstance(column, RaggedArray) and isinstance(column.values, RaggedArray):
        column = column.values
    if not isinstance(column, np.ndarray | RaggedArray):
        return False
    shapes = np.array([column.shape[1:]]) if isinstance(column, np.ndarray) else row_shapes(column)
    only_heights_vary = isinstance(column, RaggedArray) and column.shapes is None and shapes.shape[1] == 3
    if shapes.shape[1] < 3 or only_heights_vary:
        return False
    first, middle, last = shapes[:, -3:].T
    # All pictures have one count of channels, so an axis that varies is not theirs.
    can_be_first = (first == first[:1]).all()
    can_be_last = (last == last[:1]).all()
    if not (can_be_first and can_be_last):
        return bool(can_be_first and not can_be_last and (last > _MOST_COLOUR_CHANNELS).any())
    # Either could be. Channels are few, and two equal axes are likely the sides of a square.
    if (last <= _MOST_COLOUR_CHANNELS).all() or (first == middle).all():
        return False
    if (first <= _MOST_COLOUR_CHANNELS).all() or (middle == last).all():
        return True
    return False if (last < np.minimum(first, middle)).all() else None


def with_channels_last(column: object) -> Array | RaggedArray:
    """Move the channels of (channels, height, width) pictures last. They may have any sizes, and be in lists."""
    if isinstance(column, np.ndarray) and column.ndim > 3:
        return np.moveaxis(column, -3, -1)
    if isinstance(column, RaggedArray) and column.shapes is None:
        return RaggedArray(with_channels_last(column.values), column.offsets)
    if isinstance(column, RaggedArray) and column.shapes is not None and column.shapes.shape[1] > 2:
        rows = [np.moveaxis(row, -3, -1).reshape(-1) for row in column]
        shapes = np.column_stack([column.shapes[:, :-3], column.shapes[:, -2:], column.shapes[:, -3]])
        return shaped_rows(np.concatenate([np.asarray(column.values)[:0], *rows]), shapes)
    raise SchemaError("expected images as (batch[, time], channels, height, width), but found too few axes.")


# A column's frames, how they nest, and the size to give a frame if there are none.
Unstacked = tuple[DecodedFrames, Nesting, tuple[int, ...]]


def unstacked(column: object, has_channels: bool | None = None) -> Unstacked:
    """Lay a column out as frames. By default, rows of three or more axes are taken to end in channels."""
    if isinstance(column, RaggedArray) and isinstance(column.values, RaggedArray):
        stack, inner, size = unstacked(column.values, has_channels)
        if inner.has_single_frames:
            return stack, Nesting(column.offsets, None, inner.has_channels), size
    elif isinstance(column, RaggedArray | np.ndarray):
        result = _unstacked_numbers(column, has_channels)
        if result is not None:
            return result
    found = f"the shape {column.shape}" if isinstance(column, np.ndarray) else repr(column)
    advice = "Read it as sf.Image(), or put T.Decode first." if isinstance(column, BytesArray) else ""
    raise SchemaError(
        f"expected images as (batch[, time], height, width[, channels]), but found {found}.", advice
    )


def _unstacked_numbers(column: Array | RaggedArray, has_channels: bool | None) -> Unstacked | None:
    """Do as `unstacked` does for a column with at most one ragged level, or return None if it holds no pictures."""
    if isinstance(column.dtype, type) or column.dtype.kind not in "iubfV":
        return None
    # This is (rows, rank), or just one line for a dense column.
    shapes = np.array([column.shape[1:]]) if isinstance(column, np.ndarray) else row_shapes(column)
    rank = shapes.shape[1]
    if has_channels is None:
        has_channels = rank > 2
    outer = rank - (3 if has_channels else 2)  # A row has this many axes, such as time, before a frame's.
    if outer < 0 or (outer > 1 and isinstance(column, RaggedArray)):
        return None
    channels = set(shapes[:, -1].tolist()) if has_channels else {1}
    if len(channels) > 1:
        return None

    if isinstance(column, np.ndarray):
        nesting = Nesting.regular(column.shape[: outer + 1], has_channels)
        counts = nesting.offsets[-1:]
        values = column
    else:
        counts = shapes[:, :outer].prod(axis=1)
        lead = None if outer else (len(column),)
        only_heights_vary = not outer and column.shapes is None
        nesting = Nesting(offsets_of(counts), lead, has_channels, only_heights_vary)
        values = np.asarray(column.values)[column.offsets[0] : column.offsets[-1]]
    sizes = shapes[:, outer : outer + 2]
    flat = np.ascontiguousarray(values).reshape(-1)
    stack = DecodedFrames(flat, sizes.repeat(counts, axis=0), max(channels, default=3))
    return stack, nesting, tuple(sizes.max(axis=0, initial=0).tolist())
