"""Decoding images of any format, resizing them and turning them upright."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, RaggedArray, shaped_rows
from .._base.errors import RowError
from .._base.units import MiB
from . import jpeg, pillow
from .picture import CHANNELS, BadImage, Data, Picture, Size, stored_size, turned

# Pictures wait to be resized together, which gives up the GIL once, but no more than the cache holds.
_MOST_WAITING_BYTES = 1 * MiB


def decode_images(
    strings: BytesArray, size: Size | None = None, mode: str = "RGB", upright: bool = False
) -> Array | RaggedArray:
    """uint8 (n, height, width, channels) with a `size`, and otherwise rows with their own shapes."""
    pictures = _pictures(strings, size, mode, upright)
    if size is None:
        images = [turned(picture.pixels, picture.orientation) for picture in pictures]
        flat = np.concatenate([np.empty(0, np.uint8), *(image.reshape(-1) for image in images)])
        return shaped_rows(flat, np.array([image.shape for image in images], np.int64).reshape(-1, 3))
    shape = (len(strings.offsets) - 1, *size, CHANNELS[mode])
    batch = _core.pooled_bytes(math.prod(shape)).reshape(shape)
    waiting, held = [], 0
    for picture, out in zip(pictures, batch, strict=True):
        waiting.append((picture, out))
        held += picture.pixels.size
        if held >= _MOST_WAITING_BYTES:
            _resize(waiting)
            waiting, held = [], 0
    _resize(waiting)
    return batch


def decode_image(data: Data, size: Size | None = None, mode: str = "RGB", upright: bool = False) -> Array:
    """The pixels that `decode_images` gives for one image. Raises `BadImage`."""
    picture = _picture(data, size, mode, upright)
    if size is None:
        return np.ascontiguousarray(turned(picture.pixels, picture.orientation))
    out = np.empty((*size, CHANNELS[mode]), np.uint8)
    _resize([(picture, out)])
    return out


def _picture(data: Data, size: Size | None, mode: str, upright: bool) -> Picture:
    return (jpeg.decode if data[:3] == jpeg.START else pillow.decode)(data, mode, size, upright)


def _pictures(strings: BytesArray, size: Size | None, mode: str, upright: bool) -> Iterator[Picture]:
    data = np.ascontiguousarray(strings.data).data
    for row, (start, stop) in enumerate(itertools.pairwise(strings.offsets.tolist())):
        try:
            yield _picture(data[start:stop], size, mode, upright)
        except BadImage as error:
            raise RowError(
                row, f"{error}. To get the bytes undecoded, read it as sf.Fixed('bytes')."
            ) from None


def _resize(pairs: list[tuple[Picture, Array]]) -> None:
    """Fill each array with its picture. Turning comes last, when there are usually fewer pixels to move."""
    jobs, turns = [], []
    for (pixels, height, width, orientation), out in pairs:
        target = out
        if orientation != 1:
            target = np.empty((*stored_size(out.shape[:2], orientation), out.shape[2]), np.uint8)
            turns.append((out, turned(target, orientation)))
        jobs.append((pixels, float(height), float(width), target))
    _core.resize(jobs)
    for out, view in turns:
        out[...] = view
