"""Erases and mixes the flat values of a painted batch, in place. See native/patches.h."""

from __future__ import annotations

import numpy as np

from .. import _core
from .._arrays import Array, offsets_of

_START, _PLANES, _HEIGHT, _WIDTH, _TOP, _LEFT, _BOTTOM, _RIGHT = range(8)


def erase(values: Array, sizes: Array, channels: int, channels_first: bool, holes: Array) -> None:
    """Erase holes in each frame. `holes` is (frames, holes, 4): the top, left, bottom and right of each."""
    patches = _patches(values, sizes, channels, channels_first, holes)
    _core.erase(values.view(np.uint8), patches.reshape(-1, 8))


def swap_between_pairs(rows: Array, size: Array, channels: int, channels_first: bool, boxes: Array) -> None:
    """Rows 0 and 1 swap what lies in the first box, and so on. A row is any number of frames of one `size`."""
    patches = _patches(rows, np.tile(size, (len(boxes), 1)), channels, channels_first, boxes[:, None])[:, 0]
    patches[:, _START] = np.arange(len(boxes)) * 2 * rows.shape[1] * rows.itemsize
    patches[:, _PLANES] *= rows.shape[1] // (size.prod() * channels)
    _core.swap_patches(rows.reshape(-1).view(np.uint8), patches)


def blend_pairs(rows: Array, shares: Array) -> None:
    """Rows 0 and 1 each keep the first share of their values and take the rest from the other, and so on."""
    if rows.dtype in (np.uint8, np.float32):
        return _core.blend_pairs(rows, shares.astype(np.float32))
    floats = rows.astype(np.float32)
    _core.blend_pairs(floats, shares.astype(np.float32))
    rows[...] = floats.round() if rows.dtype.kind in "iub" else floats


def _patches(values: Array, sizes: Array, channels: int, channels_first: bool, boxes: Array) -> Array:
    """Describe boxes of (frames, boxes, 4) to the core, for frames of these sizes that lie end to end.

    The core counts in bytes, so a width, a left and a right are multiplied by the bytes of a pixel.
    """
    pixel_bytes = values.itemsize * (1 if channels_first else channels)
    patches = np.empty((*boxes.shape[:2], 8), np.int64)
    patches[..., _START] = offsets_of(sizes[:, 0] * sizes[:, 1] * (channels * values.itemsize))[:-1, None]
    patches[..., _PLANES] = channels if channels_first else 1
    patches[..., _HEIGHT] = sizes[:, :1]
    patches[..., _WIDTH] = sizes[:, 1:] * pixel_bytes
    patches[..., _TOP:] = boxes * (1, pixel_bytes, 1, pixel_bytes)
    return patches
