"""Decodes one JPEG with simplejpeg, strictly. This has the last word on whatever the core leaves alone.

libjpeg paints over damage and only warns, so every warning is an error here. The few that cameras and
editors cause in whole pictures are avoided by mending the file's framing and decoding again.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import numpy as np
import simplejpeg

from .. import _core
from .._arrays import Array
from .._base.units import MiB
from . import pillow
from .picture import CHANNELS, PLAIN, BadImage, Data, Picture, Size, check_pixels, stored_size

START = b"\xff\xd8\xff"
_END = b"\xff\xd9"
_JFIF, _ADOBE, _SCAN = 0xE0, 0xEE, 0xDA
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_COLORSPACES = {PLAIN: "RGB", "L": "GRAY", "RGB": "RGB", "RGBA": "RGBA"}
_CUT_SHORT = "the JPEG is cut short"

# Below this, several of libjpeg's scales give the same size, so the size does not say which it took.
_LEAST_SCALED_SIDE = 16
# This maps how many times smaller a picture could be to how many times smaller it is decoded. libjpeg's other
# scales have no SIMD code, and take longer than the next power of two.
_SHRINKS = np.array([1, 1, 2, 2, 4, 4, 4, 4, 8])
_MOST_POOLED_BYTES = 4 * MiB


def header(data: Data, upright: bool) -> tuple[Size, int]:
    """Return a JPEG's size as stored, and its EXIF orientation."""
    height, width, orientation, whole, scans = _core.jpeg_headers(
        np.frombuffer(data, np.uint8), np.array([0, len(data)])
    ).tolist()
    if height or width:
        check_pixels(height, width)
    if not whole:
        raise BadImage(_CUT_SHORT)
    if not height and not width:
        raise BadImage("the JPEG is damaged: it has no frame header")
    if scans > _core.MOST_SCANS:
        raise BadImage(f"the JPEG has over {_core.MOST_SCANS} scans, which is the limit")
    return (height, width), orientation if upright else 1


def shrinks(sizes: Array, room: Array) -> Array:
    """Return how many times smaller to decode pictures that could be `room` times smaller."""
    return np.where(sizes.min(axis=1) >= _LEAST_SCALED_SIDE, _SHRINKS[room.clip(max=8).astype(np.intp)], 1)


def decode(data: Data, mode: str, upright: bool, *, size: Size | None = None, shrink: int = 1) -> Picture:
    """Decode a JPEG `shrink` times smaller than it is. With `size` instead, it shrinks to no less than that."""
    (height, width), orientation = header(data, upright)
    if size is not None and min(height, width) >= _LEAST_SCALED_SIDE:
        wanted = stored_size(size, orientation)
        shrink = int(_SHRINKS[min(height // wanted[0], width // wanted[1], 8)])
    scaled = -(-height // shrink), -(-width // shrink)
    # The pixels are soon freed, and malloc would fault its pages in each time.
    count = scaled[0] * scaled[1] * CHANNELS[mode]
    buffer = _core.pooled_bytes(count) if count <= _MOST_POOLED_BYTES else None
    try:
        pixels = _strictly(data, mode, scaled if shrink > 1 else (0, 0), buffer)
    except ValueError:
        pixels = _unusual(_mended_header(data), mode, scaled, shrink)
    if pixels.shape[:2] != scaled:
        raise BadImage("the JPEG's headers disagree about its size")
    return Picture(pixels, height / shrink, width / shrink, orientation)


def _strictly(data: Data, mode: str, least: Size, buffer: Array | None = None) -> Array:
    try:
        pixels: Array = simplejpeg.decode_jpeg(
            data, _COLORSPACES[mode], False, False, *least, buffer=buffer, strict=True
        )
    except KeyError:
        raise ValueError(pillow.ODD_SAMPLING) from None
    return pixels


def _segments(data: Data) -> Iterator[tuple[int, int, int]]:
    """Yield (marker, start, stop) of each segment, up to the header of the first scan."""
    at = 2
    marker = 0
    while marker != _SCAN:
        found = _SEGMENT.search(data, at)
        if found is None or found.start() + 4 > len(data):
            raise BadImage(_CUT_SHORT)
        start = found.start()
        marker = data[start + 1]
        # The length counts itself, but not the marker.
        at = start + 2 + (data[start + 2] << 8 | data[start + 3])
        if at > len(data):
            raise BadImage(_CUT_SHORT)
        yield marker, start, at


def _mended_header(data: Data) -> bytes:
    """Return the same picture without stray bytes between segments, metadata, or fields that libjpeg ignores."""
    parts: list[Data | bytearray] = [START[:2]]
    sequential = False
    for marker, start, stop in _segments(data):
        segment = bytearray(data[start:stop])
        sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _JFIF and segment[4:9] == b"JFIF\0" and len(segment) > 9:
            segment[9] = 1  # The major version.
        elif marker == _SCAN and sequential:
            segment[-3:] = b"\x00\x3f\x00"  # All coefficients in full, as in every sequential scan.
        if marker < _JFIF or marker in (_JFIF, _ADOBE):
            parts.append(segment)
    return b"".join([*parts, data[stop:]])


def _unusual(data: bytes, mode: str, scaled: Size, shrink: int) -> Array:
    """Decode a JPEG that failed once, if its fault is one that loses no pixels. Otherwise raise `BadImage`."""
    least = scaled if shrink > 1 else (0, 0)
    end = data.find(_END, max(stop for _, _, stop in _segments(data)))
    if end < 0:
        raise BadImage(_CUT_SHORT)
    try:
        return _strictly(data, mode, least)
    except ValueError as error:
        problem = str(error)
    if pillow.ODD_SAMPLING in problem:
        return pillow.decode_odd_jpeg(data[:end], mode, shrink)
    if "extraneous bytes before marker 0xd9" in problem:
        # A run of one byte is padding if the picture is whole without it. Other leftovers mean that decoding
        # lost its place. The run's first byte may belong to the last block.
        run = len(data[:end].rstrip(data[end - 1 : end]))
        for cut in (run, run + 1):
            with contextlib.suppress(ValueError):
                return _strictly(data[:cut] + _END, mode, least)
    raise BadImage(f"the JPEG cannot be decoded ({problem.rpartition('(): ')[2]})")
