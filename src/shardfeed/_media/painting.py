"""Calls the core to paint frames, encoded or not: to cut, retouch and normalise them into a batch in one pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, offsets_of
from .cuts import INTERPOLATIONS, LENGTH

# These are the columns that describe each source frame to `_core.paint`.
START, STOP, HEIGHT, WIDTH, TRANSPOSED, SHRINK = range(6)
_NO_FLOATS = np.empty(0, np.float32)
_NO_TABLE = np.empty(0, np.uint16)


class Levels(NamedTuple):
    """A normalisation: each value becomes `(value - mean) / std`, with a float32 mean and std for each channel."""

    mean: Array
    std: Array
    dtype: np.dtype[np.generic]
    channels_first: bool = False

    def applied(self, pixels: Array) -> Array:
        values: Array = ((pixels.astype(np.float32) - self.mean) / self.std).astype(self.dtype)
        return np.moveaxis(values, -1, 0) if self.channels_first else values


class Painting(NamedTuple):
    """What to make of each frame in one pass: a cut, then steps (see steps.py), then levels."""

    axes: Array
    interpolation: str = "bilinear"
    steps: Array | None = None
    levels: Levels | None = None


class Canvas:
    """The bytes of a batch, in which each frame has the size that its axes say."""

    def __init__(self, painting: Painting, pixel_bytes: int) -> None:
        axes, interpolation, steps, levels = painting
        self.pixel_bytes = pixel_bytes
        self._axes = axes
        self._kernel = INTERPOLATIONS.index(interpolation)
        self._steps = np.empty((len(axes), 0, 2), np.float32) if steps is None else steps
        self._levels = _NO_FLOATS, _NO_FLOATS, _NO_TABLE, False
        if levels is not None and levels.dtype == np.float32:
            self._levels = levels.mean, levels.std, _NO_TABLE, levels.channels_first
        elif levels is not None:
            # For 16-bit floats, the core looks each byte up in a table of (channels, 256).
            table = levels._replace(channels_first=True).applied(np.arange(256)[:, None])
            self._levels = _NO_FLOATS, _NO_FLOATS, table.ravel().view(np.uint16), levels.channels_first
        item_bytes = 1 if levels is None else levels.dtype.itemsize
        pixels = (axes[:, 0, LENGTH] * axes[:, 1, LENGTH]).astype(np.int64)
        self._places = offsets_of(pixels * (pixel_bytes * item_bytes))
        self.bytes = _core.pooled_bytes(int(self._places[-1]))

    def __len__(self) -> int:
        return len(self._axes)

    def for_the_core(self, frames: slice) -> tuple[object, ...]:
        """Describe some of the frames as `_core.paint` takes a canvas."""
        places, axes, steps = self._places[:-1][frames], self._axes[frames], self._steps[frames]
        return places, axes, self._kernel, steps, *self._levels, self.bytes


def paint(
    canvases: Sequence[Canvas],
    data: Array,
    starts: Array | int,
    stops: Array | int,
    sizes: Array | None,
    transposed: Array | int = 0,
    shrinks: Array | int = 1,
    frames: slice = slice(None),
) -> list[int]:
    """Paint `frames` of the canvases, and return the numbers of any that the core could not decode.

    `data` holds decoded frames of these `sizes`, or encoded files if `sizes` is None.
    """
    count = len(range(len(canvases[0]))[frames])
    sources = np.zeros((count, 6), np.int64)
    sources[:, START] = starts
    sources[:, STOP] = stops
    sources[:, TRANSPOSED] = transposed
    sources[:, SHRINK] = shrinks
    if sizes is not None:
        sources[:, HEIGHT : WIDTH + 1] = sizes
    outputs = [canvas.for_the_core(frames) for canvas in canvases]
    return _core.paint(data, sizes is None, canvases[0].pixel_bytes, sources, outputs)
