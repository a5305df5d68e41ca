"""Tracks where each frame's pixels come from, after any run of crops and flips with one resize among them.

Such a run is called a cut. It is held in an array called `axes`, of (frames, vertical and horizontal, 6 fields).
`length` outputs cover the source from `origin`, `step` pixels each, and only the source's pixels from `low` up to
`high` count. See native/resize.h. For an axis of 100 pixels:

                                  low  high  origin  step  length  reversed
    all of it                       0   100       0     1     100         0
    crop 40 pixels from 10         10    50      10     1      40         0
    resize those to 20, and flip   10    50      10     2      20         1
    crop the first 5               10    50      40     2       5         1
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._arrays import Array
from .._base.errors import SchemaError
from .picture import is_transposed

LOW, HIGH, ORIGIN, STEP, LENGTH, REVERSED = range(6)

INTERPOLATIONS = "bilinear", "bicubic", "nearest"  # In the order of native/resize.h.

# By EXIF orientation: whether rows, and whether columns, run backwards once they are the right way round.
REVERSALS = np.array([(0, 0), (0, 0), (0, 1), (1, 1), (1, 0), (0, 0), (0, 1), (1, 1), (1, 0)])


class Move(NamedTuple):
    """What a transform does to each row: it cuts a window, which may stick out, resizes it, and mirrors it.

    Each array has (vertical, horizontal) for every row, or once for all.
    """

    corner: Array
    extent: Array
    size: Array | None = None  # None leaves the window at its own size.
    mirrored: Array | None = None
    interpolation: str = "bilinear"
    # If set, the window counts as sticking out, so that a row is made alike whether or not others in its batch do.
    pads: bool = False
    only_mirrors: bool = False  # The window is all of each picture.

    @classmethod
    def mirror(cls, sizes: Array, mirrored: Array | None) -> Move:
        return cls(np.zeros(sizes.shape, sizes.dtype), sizes, None, mirrored, only_mirrors=True)

    @classmethod
    def stretch(cls, sizes: Array, size: Array, interpolation: str = "bilinear") -> Move:
        """Return the move that gives all of each picture at a new size."""
        return cls(np.zeros_like(sizes), sizes, size, interpolation=interpolation)

    @property
    def result(self) -> Array:
        """The height and width that the move gives."""
        return self.extent if self.size is None else self.size

    def sticks_out(self, sizes: Array) -> bool:
        if self.pads or self.only_mirrors:
            return self.pads
        return bool((self.corner < 0).any() or (self.corner + self.extent > sizes).any())

    def repeated(self, counts: Array) -> Move:
        """Turn a move of rows into one of frames, where row `i` has `counts[i]` frames."""
        corner, extent, size, mirrored = (
            a if a is None or a.ndim < 2 else a.repeat(counts, 0) for a in self[:4]
        )
        assert corner is not None and extent is not None
        return self._replace(corner=corner, extent=extent, size=size, mirrored=mirrored)


def whole(sizes: Array, orientations: Array | None = None) -> Array:
    """Return the axes that give all of each frame, upright. `sizes` are as stored."""
    axes = np.zeros((len(sizes), 2, 6))
    if orientations is not None:
        sizes = np.where(is_transposed(orientations[:, None]), sizes[:, ::-1], sizes)
        axes[..., REVERSED] = REVERSALS[orientations]
    axes[..., HIGH] = axes[..., LENGTH] = sizes
    axes[..., STEP] = 1
    return axes


def moved(axes: Array, move: Move, resized: bool) -> Array:
    """Return the axes after one more move.

    If they were `resized` already, the filter has seen past the new window's edge, so `low` and `high` stay.
    """
    axes = axes.copy()
    low, high, origin, step, length, backwards = axes.transpose(2, 0, 1)  # Each is a view of (frames, 2).
    if not move.only_mirrors:
        # NumPy is slow to repeat a pair along a long array, so that is done once.
        extent = np.empty(origin.shape)
        extent[:, 0], extent[:, 1] = move.extent[..., 0], move.extent[..., 1]
        origin += step * np.where(backwards, length - move.corner - extent, move.corner)
        if not resized:
            low[...], high[...] = (
                np.minimum(np.maximum(end, low), high) for end in (origin, origin + extent)
            )
        if move.size is not None:
            step *= extent / move.size
        length[...] = extent if move.size is None else move.size
    if move.mirrored is not None:
        backwards[...] = backwards != move.mirrored
    return axes


def stretching(own: tuple[int, ...], size: tuple[int, int]) -> Array:
    """Return the axes that resize one whole frame."""
    return np.array([(0, old, 0, old / new, new, 0) for old, new in zip(own, size, strict=True)])


def nearest(pixels: Array, axes: Array, fill: float) -> Array:
    """Cut one frame by taking the nearest pixels, with `fill` past its limits."""
    for axis, (low, high, origin, step, length, backwards) in enumerate(axes.tolist()):
        # The nudge keeps rounding from deciding which of two equally near pixels is taken.
        places = np.floor(origin + (np.arange(length) + 0.5) * step + 1e-7).astype(np.intp)
        places = places[::-1] if backwards else places
        pixels = pixels.take(places, axis, mode="clip")
        outside = (places < low) | (places >= high)
        if outside.any():
            if np.array(fill).astype(pixels.dtype) != fill:
                raise SchemaError(f"cannot fill {pixels.dtype} masks with {fill}.", "Pick another mask_fill.")
            pixels.swapaxes(0, axis)[outside] = fill
    return pixels


def blended(pixels: Array, axes: Array, interpolation: str = "bilinear") -> Array:
    """Cut one frame of any type and any number of channels, by resizing with Pillow in float32."""
    from PIL import Image

    low, high, origin, step, length, backwards = axes.T
    top, left = low.astype(int)
    bottom, right = high.astype(int)
    size = length.astype(int).tolist()
    start = (origin - low).clip(0)
    stop = (origin + step * length).clip(max=high) - low
    box = start[1], start[0], stop[1], stop[0]
    planes = np.moveaxis(pixels[top:bottom, left:right], 2, 0).astype(np.float32, order="C")
    kernel = Image.Resampling[interpolation.upper()]
    resized = np.dstack([np.asarray(Image.fromarray(p).resize(size[::-1], kernel, box)) for p in planes])
    if interpolation == "bicubic":
        # It overshoots, and only the values themselves show where their scale ends.
        resized = resized.clip(np.fmin.reduce(planes, None), np.fmax.reduce(planes, None))
    resized = resized[:: -1 if backwards[0] else 1, :: -1 if backwards[1] else 1]
    return (resized.round() if pixels.dtype.kind in "iub" else resized).astype(pixels.dtype)
