"""A checksum of a column's values, which tells whether something has changed them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _core
from .._base.units import MiB
from . import BytesArray, RaggedArray, SparseArray, as_bytes

_PIECE_BYTES = 16 * MiB  # Of an array that is not contiguous, so much is copied at once.


def column_checksum(column: Any) -> int:
    """Saved loader states depend on its value for joined arrays. Python's objects count by their text."""
    if isinstance(column, BytesArray | RaggedArray | SparseArray):
        parts = (getattr(column, name, None) for name in ("data", "values", "indices", "offsets", "shapes"))
        return _core.crc32c(repr([column_checksum(part) for part in parts if part is not None]).encode())
    if not isinstance(column, np.ndarray) or column.dtype.hasobject:
        return _core.crc32c(ascii(list(column)).encode())
    crc, step = 0, max(_PIECE_BYTES // max(column[:1].nbytes, 1), 1)
    for start in range(0, len(column), step):
        crc = _core.crc32c(as_bytes(column[start : start + step]), crc)
    return crc
