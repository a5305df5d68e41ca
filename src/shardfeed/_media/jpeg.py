"""Decoding JPEG with libjpeg-turbo, strictly.

libjpeg paints over damage and only warns, so every warning is an error here. The few that cameras and
editors cause in whole pictures are avoided by mending the file's framing and decoding again.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import simplejpeg

from .. import _core
from .._arrays import Array
from .._base.units import MiB
from . import pillow
from .picture import CHANNELS, BadImage, Data, Picture, Size, check_pixels, exif_orientation, stored_size

START = b"\xff\xd8\xff"
_END = b"\xff\xd9"
_JFIF, _EXIF, _ADOBE, _SCAN = 0xE0, 0xE1, 0xEE, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_COLORSPACES = {"L": "GRAY", "RGB": "RGB", "RGBA": "RGBA"}
_CUT_SHORT = "the JPEG is cut short"

# Below this, several of libjpeg's scales give the same size, so the size does not say which it took.
_LEAST_SCALED_SIDE = 16
_MOST_POOLED_BYTES = 4 * MiB


def decode(data: Data, mode: str, size: Size | None, upright: bool) -> Picture:
    """With `size`, the picture may come back smaller than it is, but no smaller than that."""
    height, width, orientation = _header(data)
    orientation = orientation if upright else 1
    check_pixels(height, width)
    shrink = 1
    if size is not None and min(height, width) >= _LEAST_SCALED_SIDE:
        wanted = stored_size(size, orientation)
        # Other eighths have no SIMD code, and take longer than the next power of two.
        room = min(height // wanted[0], width // wanted[1])
        shrink = 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1
    scaled = -(-height // shrink), -(-width // shrink)
    # A picture that is only to be resized is soon freed, and malloc would fault its pages in each time.
    count = scaled[0] * scaled[1] * CHANNELS[mode]
    buffer = _core.pooled_bytes(count) if size is not None and count <= _MOST_POOLED_BYTES else None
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
    """(marker, start, stop) of each segment, up to the header of the first scan."""
    at, marker = 2, 0
    while marker != _SCAN:
        found = _SEGMENT.search(data, at)
        if found is None or (start := found.start()) + 4 > len(data):
            raise BadImage(_CUT_SHORT)
        marker, at = data[start + 1], start + 2 + (data[start + 2] << 8 | data[start + 3])
        if at > len(data):
            raise BadImage(_CUT_SHORT)
        yield marker, start, at


def _header(data: Data) -> tuple[int, int, int]:
    """Height, width and orientation. Asking the library would give up the GIL once more for each image."""
    size, orientation = None, 0
    for marker, start, stop in _segments(data):
        if marker in _FRAMES and size is None and stop - start >= 9:
            size = data[start + 5] << 8 | data[start + 6], data[start + 7] << 8 | data[start + 8]
        elif marker == _EXIF and not orientation and data[start + 4 : start + 8] == b"Exif":
            orientation = exif_orientation(data[start + 4 : stop])
    if size is None:
        raise BadImage("the JPEG is damaged: it has no frame header")
    return *size, orientation or 1


def _mended_header(data: Data) -> bytes:
    """The same picture without stray bytes between segments, metadata, or fields that libjpeg ignores."""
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
