"""Tells what a picture file holds, with as little decoding as can be. A bad file raises `BadImage`."""

from __future__ import annotations

import io
from typing import NamedTuple

from .._base.units import counted
from . import modes, pillow, stored
from .picture import Data, WouldLoseValues

_MOST_BANDS_IN_PILLOW = 4


class Depth(NamedTuple):
    """How many bands a picture file has, and how many bits each holds."""

    bands: int
    bits: int

    def __str__(self) -> str:
        return f"{counted(self.bands, 'band')} of {self.bits} bits"


def depth_of(data: Data) -> Depth:
    name = pillow.known_format(data)
    with pillow.explained(name):
        if name == "TIFF":
            return Depth(*modes.tiff_depth(next(modes.tiff_pages(data))))
        return Depth(*modes.depth_of(pillow.opened(io.BytesIO(data), name), data))


def pillow_mode(data: Data) -> str:
    name = pillow.known_format(data)
    with pillow.explained(name):
        return str(pillow.opened(io.BytesIO(data), name).mode)


def expect_plain(data: Data) -> None:
    """Raise `WouldLoseValues` if decoding with no mode named would."""
    name = pillow.known_format(data)
    if name == "JPEG":
        return
    # Opening a TIFF of many bands would log an error.
    if name == "TIFF":
        depth = depth_of(data)
        if depth.bands > _MOST_BANDS_IN_PILLOW:
            raise WouldLoseValues(f"it has {depth}, so it needs mode='stored'")
    with pillow.explained(name):
        modes.expect_plain(pillow.opened(io.BytesIO(data), name), data)


def depth_to_keep(data: Data) -> Depth | None:
    """Return a file's depth if it is one frame with more bits or bands than 8-bit colour shows, or else None."""
    try:
        expect_plain(data)
    except WouldLoseValues:
        return None if stored.has_later_frames(data) else depth_of(data)
    return None


def expect_depth(data: Data, first: Depth) -> None:
    """Refuse a picture whose depth is not that of the `first`, which was kept as stored. A batch needs one scale."""
    if stored.has_later_frames(data):
        raise WouldLoseValues(modes.SEVERAL_FRAMES)
    depth = depth_of(data)
    if depth != first:
        raise WouldLoseValues(
            f"it has {depth}, and the first picture has {first}: pass mode='stored' to keep each as it is, "
            "or mode='RGB' to make them alike"
        )
