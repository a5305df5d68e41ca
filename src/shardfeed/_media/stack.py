"""A column of pictures, clips or lists of masks as one flat run of frames, and back again."""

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

    offsets: Array  # The frames of each row.
    lead: tuple[int, ...] | None  # The column's axes before a frame's, or None if rows differ in frames.
    has_channels: bool
    only_heights_vary: bool = False
    channels_first: bool = False  # In the column. Frames in hand always have them last.

    @classmethod
    def regular(cls, lead: tuple[int, ...], has_channels: bool) -> Nesting:
        return cls(np.arange(lead[0] + 1) * math.prod(lead[1:]), lead, has_channels)

    @property
    def has_single_frames(self) -> bool:
        """Whether the rows are pictures, and not clips or lists."""
        return self.lead is not None and len(self.lead) == 1

    def column(self, values: Array, shapes: Array, blank: tuple[int, ...]) -> Array | RaggedArray:
        """From flat values and each frame's shape. `blank` is the shape to use if there are no frames."""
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
        """The bytes of a batch for each painting."""
        canvases = [Canvas(painting, self.channels * self.dtype.itemsize) for painting in paintings]
        offsets = self.offsets * self.dtype.itemsize
        paint(canvases, self.values.view(np.uint8), offsets[:-1], offsets[1:], self.sizes)
        return [canvas.bytes for canvas in canvases]


def are_channels_first(column: object) -> bool | None:
    """Whether a column's pictures are (channels, height, width), or None if their shape reads both ways."""
    if isinstance(column, np.ndarray) and column.shape[-1] <= _MOST_COLOUR_CHANNELS:
        return False  # The usual case is settled at once, which small batches feel.
    while isinstance(column, RaggedArray) and isinstance(column.values, RaggedArray):
        column = column.values
    if not isinstance(column, np.ndarray | RaggedArray):
        return False
    shapes = np.array([column.shape[1:]]) if isinstance(column, np.ndarray) else row_shapes(column)
    only_heights_vary = isinstance(column, RaggedArray) and column.shapes is None and shapes.shape[1] == 3
    if shapes.shape[1] < 3 or only_heights_vary:
        return False
    first, middle, last = shapes[:, -3:].T
    can_be_first, can_be_last = (first == first[:1]).all(), (last == last[:1]).all()
    if not (can_be_first and can_be_last):
        return bool(can_be_first and not can_be_last and (last > _MOST_COLOUR_CHANNELS).any())
    if (last <= _MOST_COLOUR_CHANNELS).all() or (first == middle).all():
        return False
    if (first <= _MOST_COLOUR_CHANNELS).all() or (middle == last).all():
        return True
    return False if (last < np.minimum(first, middle)).all() else None


def with_channels_last(column: object) -> Array | RaggedArray:
    """From pictures of (channels, height, width), of any sizes and in lists of any length."""
    if isinstance(column, np.ndarray) and column.ndim > 3:
        return np.moveaxis(column, -3, -1)
    if isinstance(column, RaggedArray) and column.shapes is None:
        return RaggedArray(with_channels_last(column.values), column.offsets)
    if isinstance(column, RaggedArray) and column.shapes is not None and column.shapes.shape[1] > 2:
        rows = [np.moveaxis(row, -3, -1).reshape(-1) for row in column]
        shapes = np.column_stack([column.shapes[:, :-3], column.shapes[:, -2:], column.shapes[:, -3]])
        return shaped_rows(np.concatenate([np.asarray(column.values)[:0], *rows]), shapes)
    raise SchemaError("expected images as (batch[, time], channels, height, width), but found too few axes.")


def unstacked(
    column: object, has_channels: bool | None = None
) -> tuple[DecodedFrames, Nesting, tuple[int, ...]]:
    """Also the size of its frames, for when it has none. Rows of three or more axes end in channels by default."""
    if isinstance(column, RaggedArray) and isinstance(column.values, RaggedArray):
        stack, inner, size = unstacked(column.values, has_channels)
        if inner.has_single_frames:
            return stack, Nesting(column.offsets, None, inner.has_channels), size
    elif isinstance(column, RaggedArray | np.ndarray) and not isinstance(column.dtype, type):
        dense = isinstance(column, np.ndarray)
        shapes = np.array([column.shape[1:]]) if isinstance(column, np.ndarray) else row_shapes(column)
        has_channels = shapes.shape[1] > 2 if has_channels is None else has_channels
        extra = shapes.shape[1] - 2 - has_channels
        channels = set(shapes[:, -1].tolist()) if has_channels and extra >= 0 else {1}
        if extra >= 0 and (dense or extra < 2) and len(channels) < 2 and column.dtype.kind in "iubfV":
            if isinstance(column, np.ndarray):
                nesting, values = Nesting.regular(column.shape[: extra + 1], has_channels), column
                counts = nesting.offsets[-1:]
            else:
                counts = shapes[:, :extra].prod(axis=1)
                tall = not extra and column.shapes is None
                nesting = Nesting(offsets_of(counts), None if extra else (len(column),), has_channels, tall)
                values = np.asarray(column.values)[column.offsets[0] : column.offsets[-1]]
            sizes = shapes[:, extra : extra + 2]
            flat = np.ascontiguousarray(values).reshape(-1)
            stack = DecodedFrames(flat, sizes.repeat(counts, axis=0), max(channels, default=3))
            return stack, nesting, tuple(sizes.max(axis=0, initial=0).tolist())
    found = f"the shape {column.shape}" if isinstance(column, np.ndarray) else repr(column)
    advice = "Read it as sf.Image(), or put T.Decode first." if isinstance(column, BytesArray) else ""
    raise SchemaError(
        f"expected images as (batch[, time], height, width[, channels]), but found {found}.", advice
    )
