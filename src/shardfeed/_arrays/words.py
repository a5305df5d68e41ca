"""Strings and integers in the form that the core's `WordTable` takes."""

from __future__ import annotations

import numpy as np

from . import Array, BytesArray


def word_parts(values: Array | BytesArray) -> tuple[Array, Array]:
    """Return the values as flat bytes and offsets. An integer becomes the eight bytes of an int64."""
    if isinstance(values, BytesArray):
        return np.ascontiguousarray(values.data), np.ascontiguousarray(values.offsets, np.int64)
    data = np.ascontiguousarray(values, np.int64).ravel().view(np.uint8)
    return data, np.arange(0, len(data) + 1, 8)
