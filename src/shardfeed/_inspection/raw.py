"""Guessing the type and shape of arrays that were stored by `tobytes()`, which records neither.

The shape comes from other features that are named like one, such as `shape` or `height`, if their sizes fit the
bytes. Failing that, strings of one length are a vector, or a square picture if they are uint8. The type is the first
under which the numbers look sensible: integers that are not huge, and floats that are neither huge nor tiny.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np

from .._arrays import Array, BytesArray
from .._schema.specs import Fixed, Raw
from .encoded import head_of, spread_rows
from .sample import Sample
from .text import shared_start

_LOOKED_AT_BYTES = 1 << 14
# Shorter strings that look like nothing else are more likely ids or hashes than arrays of bytes.
_FEWEST_PIXELS = _FEWEST_WORDS = 64
_SHAPE = re.compile(r"shape|(?<![a-z])dims?$", re.IGNORECASE)
_SIDES = (r"height|rows|h", r"width|cols|columns|w", r"depth|channels?|c")


def guess_raw(sample: Sample, name: str, strings: BytesArray) -> Raw | None:
    """Guess the spec that reads a feature's strings as arrays, or give None if they do not look like any."""
    sizes = np.diff(strings.offsets)
    heads = (
        np.frombuffer(head_of(strings, row, _LOOKED_AT_BYTES), np.uint8)
        for row in spread_rows(len(strings), 64)
    )
    # Long strings are cut to a multiple of 8 bytes, so that the values of the next one stay aligned.
    data = np.concatenate([head[: len(head) // 8 * 8] if len(head) > 64 else head for head in heads])
    uniform = bool((sizes == sizes[0]).all())
    if _SHAPE.search(name) and not (sizes % 4).any():
        wide = not (sizes % 8).any() and not data.view("<i4")[1::2].any()
        return Raw("int64" if wide else "int32", (int(sizes[0]) // (8 if wide else 4),) if uniform else None)
    for keys in _shape_keys(sample, name) if len(strings) == len(sample) else ():
        for width in (1, 4, 8, 2):
            if sample.try_read(name, Raw(f"int{8 * width}", shape_from=keys)) is not None:
                return Raw(_likely_type(data, [width]) or f"int{8 * width}", shape_from=keys)
        if len(keys) == 2 and isinstance(keys, tuple) and (spec := _with_channels(sample, keys, sizes, data)):
            return spec
    dtype = _likely_type(data, [width for width in (8, 4, 2, 1) if not (sizes % width).any()]) or "uint8"
    if dtype == "uint8" and (not uniform or sizes[0] < _FEWEST_PIXELS):
        return None
    count = int(sizes[0]) // np.dtype(dtype).itemsize
    shape = _square(count) if dtype == "uint8" else (count,)
    return Raw(dtype, shape if uniform else None)


def _shape_keys(sample: Sample, name: str) -> Iterator[str | tuple[str, ...]]:
    """Give the features that may hold its shape, with those of a similar name first."""
    others = sorted(
        (key for key in sample.records.full_schema if key != name),
        key=lambda key: -len(shared_start([key, name])),
    )
    yield from [key for key in others if _SHAPE.search(key)][:3]
    sides = []
    for words in _SIDES:
        ending = re.compile(rf"(?<![a-z])({words})$", re.IGNORECASE)
        sides.append(next((key for key in others if ending.search(key)), None))
    height, width, depth = sides
    if height and width:
        if depth:
            yield height, width, depth
        yield height, width


def _with_channels(sample: Sample, keys: tuple[str, ...], sizes: Array, data: Array) -> Raw | None:
    """Guess the spec of colour images whose records give only a height and a width."""
    height, width = (sample.try_read(key, Fixed("int64")) for key in keys)
    if not isinstance(height, np.ndarray) or not isinstance(width, np.ndarray):
        return None
    for itemsize in (1, 4, 8):
        if (height * width * 3 * itemsize == sizes).all():
            dtype = _likely_type(data, [itemsize]) or f"int{8 * itemsize}"
            if not np.ptp(width):
                return Raw(dtype, (None if np.ptp(height) else int(height[0]), int(width[0]), 3))
            return Raw(dtype, (None, 3))
    return None


def _square(count: int) -> tuple[int, ...]:
    """Give the shape of a square picture with so many values, grey or in colour, or else that of a vector."""
    for channels in ((), (3,)):
        side = math.isqrt(count // math.prod(channels))
        if side * side * math.prod(channels) == count:
            return side, side, *channels
    return (count,)


def _is_two_bytes_wide(data: Array) -> bool:
    """Say whether values have two bytes. Their high and low bytes are then spread differently, and neighbours alike."""
    words = data[: len(data) // 4 * 4].view("<u2")
    evens, odds = (half[half != 0] for half in (words[::2], words[1::2]))
    if min(len(evens), len(odds)) < _FEWEST_WORDS:
        return False

    def distance(one: Array, other: Array) -> float:
        first, second = (np.bincount(values >> 3, minlength=32) / len(values) for values in (one, other))
        return float(np.abs(first - second).sum() / 2)

    return distance(evens >> 8, odds >> 8) < 0.25 and distance(evens >> 8, evens & 255) > 0.4


def _likely_type(data: Array, widths: list[int]) -> str | None:
    """Pick a type of one of these widths.

    Bytes read as the wrong one give huge integers, and floats of absurd sizes.
    """
    if 2 in widths and len(widths) > 1:
        # Two such values also make a sensible float32.
        widths = [2] if _is_two_bytes_wide(data) else [width for width in widths if width != 2]
    if widths == [2]:
        with np.errstate(all="ignore"):
            sizes = np.abs(data.view("float16")[data.view("<u2") != 0].astype(np.float64))
        is_sensible = len(sizes) and np.isfinite(sizes).all() and 1e-4 < np.median(sizes) < 1e4
        return "float16" if is_sensible else "int16"
    # Whole numbers as float64 look like float32 values with zeros between them.
    doubles = 8 in widths and not data.view("<u4")[::2].any()
    for name in ("int64", "int32", "float64" if doubles else "float32", "float64"):
        if np.dtype(name).itemsize in widths and (data.any() or 1 not in widths):
            with np.errstate(all="ignore"):
                sizes = np.abs(data.view(name).astype(np.float64))
            least, most = {"int64": (0, 2**31), "int32": (0, 2**24)}.get(name, (1e-12, 1e12))
            sizes = sizes[sizes != 0]
            sensible = (sizes > least) & (sizes < most)
            share_needed = 1 if name.startswith("int") else 0.95
            if sensible.sum() >= share_needed * len(sizes):
                return name
    return "uint8" if 1 in widths else None
