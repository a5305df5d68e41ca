"""Calling the core to cut frames, encoded or not, into a batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, offsets_of
from .cuts import LENGTH

START, STOP, HEIGHT, WIDTH, TRANSPOSED, SHRINK, PLACE = range(7)
_NO_FLOATS, _NO_TABLE = np.empty(0, np.float32), np.empty(0, np.uint16)


class Levels(NamedTuple):
    """Each value becomes `(value - mean) / std`, with float32 moments for each channel."""

    mean: Array
    std: Array
    dtype: np.dtype[np.generic]
    channels_first: bool = False

    def applied(self, pixels: Array) -> Array:
        values: Array = ((pixels.astype(np.float32) - self.mean) / self.std).astype(self.dtype)
        return np.moveaxis(values, -1, 0) if self.channels_first else values


class Canvas:
    """The bytes of a batch, in which each frame has the size that its axes say."""

    def __init__(self, axes: Array, pixel_bytes: int, levels: Levels | None = None) -> None:
        self._axes, self._pixel_bytes = axes, pixel_bytes
        self._levels = _NO_FLOATS, _NO_FLOATS, _NO_TABLE, False
        if levels is not None and levels.dtype == np.float32:
            self._levels = levels.mean, levels.std, _NO_TABLE, levels.channels_first
        elif levels is not None:
            table = levels._replace(channels_first=True).applied(np.arange(256)[:, None])
            self._levels = _NO_FLOATS, _NO_FLOATS, table.ravel().view(np.uint16), levels.channels_first
        item_bytes = 1 if levels is None else levels.dtype.itemsize
        self._places = offsets_of(axes[..., LENGTH].astype(np.int64).prod(axis=1) * pixel_bytes * item_bytes)
        self.bytes = _core.pooled_bytes(int(self._places[-1]))

    def paint(
        self,
        data: Array,
        starts: Array | int,
        stops: Array | int,
        sizes: Array | None,
        transposed: Array | int = 0,
        shrinks: Array | int = 1,
        frames: slice = slice(None),
    ) -> list[int]:
        """From decoded frames of these `sizes` in `data`, or else from JPEGs. Gives those that it could not decode."""
        axes = self._axes[frames]
        sources = np.zeros((len(axes), 7), np.int64)
        sources[:, START], sources[:, STOP], sources[:, PLACE] = starts, stops, self._places[:-1][frames]
        sources[:, TRANSPOSED], sources[:, SHRINK] = transposed, shrinks
        sources[:, HEIGHT : WIDTH + 1] = 0 if sizes is None else sizes
        return _core.paint(data, sizes is None, self._pixel_bytes, sources, axes, *self._levels, self.bytes)
