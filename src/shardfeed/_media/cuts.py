"""Where each frame's pixels come from, after any run of crops and flips with one resize among them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._arrays import Array
from .._base.errors import SchemaError

# A frame has two axes, each with these fields. `length` outputs cover the source from `origin`, `step` pixels
# each. Only its pixels from `low` up to `high` count. See native/resize.h.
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
    # It counts as sticking out, so that a row is made alike whether or not others in its batch do.
    pads: bool = False
    only_mirrors: bool = False  # The window is all of each picture.

    @classmethod
    def mirror(cls, sizes: Array, mirrored: Array | None) -> Move:
        return cls(np.zeros(sizes.shape, sizes.dtype), sizes, None, mirrored, only_mirrors=True)

    @classmethod
    def stretch(cls, sizes: Array, size: Array, interpolation: str = "bilinear") -> Move:
        """All of each picture, at a new size."""
        return cls(np.zeros_like(sizes), sizes, size, interpolation=interpolation)

    @property
    def result(self) -> Array:
        return self.extent if self.size is None else self.size

    def sticks_out(self, sizes: Array) -> bool:
        if self.pads or self.only_mirrors:
            return self.pads
        return bool((self.corner < 0).any() or (self.corner + self.extent > sizes).any())

    def repeated(self, counts: Array) -> Move:
        """For each frame of rows that have so many."""
        corner, extent, size, mirrored = (
            a if a is None or a.ndim < 2 else a.repeat(counts, 0) for a in self[:4]
        )
        assert corner is not None and extent is not None
        return self._replace(corner=corner, extent=extent, size=size, mirrored=mirrored)


def whole(sizes: Array, orientations: Array | None = None) -> Array:
    """The axes that give all of each frame, upright. `sizes` are as stored."""
    axes = np.zeros((len(sizes), 2, 6))
    if orientations is not None:
        sizes = np.where(orientations[:, None] > 4, sizes[:, ::-1], sizes)
        axes[..., REVERSED] = REVERSALS[orientations]
    axes[..., HIGH], axes[..., STEP], axes[..., LENGTH] = sizes, 1, sizes
    return axes


def moved(axes: Array, move: Move, resized: bool) -> Array:
    """After a resize, the filter has already seen past the window's edge, so the limits stay."""
    axes = axes.copy()
    low, high, origin, step, length, backwards = axes.transpose(2, 0, 1)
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
    """The axes that resize one whole frame."""
    return np.array([(0, old, 0, old / new, new, 0) for old, new in zip(own, size, strict=True)])


def nearest(pixels: Array, axes: Array, fill: float) -> Array:
    """One frame with no value blended, and `fill` past its limits."""
    for axis, (low, high, origin, step, length, backwards) in enumerate(axes.tolist()):
        # The nudge keeps rounding from deciding which of two equally near pixels is taken.
        places = np.floor(origin + (np.arange(length) + 0.5) * step + 1e-7).astype(np.intp)
        places = places[::-1] if backwards else places
        pixels = pixels.take(places, axis, mode="clip")
        if (outside := (places < low) | (places >= high)).any():
            if np.array(fill).astype(pixels.dtype) != fill:
                raise SchemaError(f"cannot fill {pixels.dtype} masks with {fill}.", "Pick another mask_fill.")
            pixels.swapaxes(0, axis)[outside] = fill
    return pixels


def blended(pixels: Array, axes: Array, interpolation: str = "bilinear") -> Array:
    """One frame of any type and any number of channels, resized by Pillow in float32."""
    from PIL import Image

    low, high, origin, step, length, backwards = axes.T
    (top, left), (bottom, right), size = low.astype(int), high.astype(int), length.astype(int).tolist()
    start, stop = (origin - low).clip(0), (origin + step * length).clip(max=high) - low
    box = start[1], start[0], stop[1], stop[0]
    planes = np.moveaxis(pixels[top:bottom, left:right], 2, 0).astype(np.float32, order="C")
    kernel = Image.Resampling[interpolation.upper()]
    resized = np.dstack([np.asarray(Image.fromarray(p).resize(size[::-1], kernel, box)) for p in planes])
    if interpolation == "bicubic":
        # It overshoots, and only the values themselves show where their scale ends.
        resized = resized.clip(np.fmin.reduce(planes, None), np.fmax.reduce(planes, None))
    resized = resized[:: -1 if backwards[0] else 1, :: -1 if backwards[1] else 1]
    return (resized.round() if pixels.dtype.kind in "iub" else resized).astype(pixels.dtype)
