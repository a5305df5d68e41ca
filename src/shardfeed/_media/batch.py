"""Decoding images of any format, resizing them and turning them upright."""

from __future__ import annotations

import itertools
import math

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, RaggedArray, shaped_rows
from .._base.errors import RowError
from .._base.units import MiB
from .._schema.specs import IMAGE_CHANNELS, Image
from . import jpeg, pillow
from .picture import BadImage, Data, Picture, stored_size, upright

# Pictures wait to be resized together, which gives up the GIL once, but no more than the cache holds.
_MOST_WAITING_BYTES = 1 * MiB


def decode_images(strings: BytesArray, spec: Image) -> Array | RaggedArray:
    """uint8 (n, height, width, channels) if the spec has a size, and otherwise rows with their own shapes."""
    pictures = (_row(row, data, spec) for row, data in enumerate(_views(strings)))
    if spec.size is None:
        images = [upright(picture.pixels, picture.orientation) for picture in pictures]
        flat = np.concatenate([np.empty(0, np.uint8), *(image.reshape(-1) for image in images)])
        return shaped_rows(flat, np.array([image.shape for image in images], np.int64).reshape(-1, 3))
    shape = (len(strings.offsets) - 1, *spec.size, IMAGE_CHANNELS[spec.mode])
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


def decode_image(data: Data, spec: Image) -> Array:
    """The pixels that `decode_images` gives for one image. Raises `BadImage`."""
    return finished(decode_picture(data, spec), spec)


def decode_picture(data: Data, spec: Image) -> Picture:
    decode = jpeg.decode if data[:3] == jpeg.START else pillow.decode
    return decode(data, spec.mode, spec.size, spec.upright)


def finished(picture: Picture, spec: Image) -> Array:
    if spec.size is None:
        return np.ascontiguousarray(upright(picture.pixels, picture.orientation))
    out = np.empty((*spec.size, IMAGE_CHANNELS[spec.mode]), np.uint8)
    _resize([(picture, out)])
    return out


def _views(strings: BytesArray) -> list[memoryview]:
    data = np.ascontiguousarray(strings.data).data
    return [data[start:stop] for start, stop in itertools.pairwise(strings.offsets.tolist())]


def _row(row: int, data: Data, spec: Image) -> Picture:
    try:
        return decode_picture(data, spec)
    except BadImage as error:
        raise RowError(row, f"{error}. To get the bytes undecoded, read it as sf.Fixed('bytes').") from None


def _resize(pairs: list[tuple[Picture, Array]]) -> None:
    """Fill each array with its picture. Turning comes last, when there are usually fewer pixels to move."""
    jobs, turns = [], []
    for (pixels, height, width, orientation), out in pairs:
        target = out
        if orientation != 1:
            target = np.empty(
                (*stored_size((out.shape[0], out.shape[1]), orientation), out.shape[2]), np.uint8
            )
            turns.append((out, upright(target, orientation)))
        jobs.append((pixels, float(height), float(width), target))
    _core.resize(jobs)
    for out, turned in turns:
        out[...] = turned
