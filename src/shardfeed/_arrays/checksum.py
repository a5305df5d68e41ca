"""A checksum of a column's values, which tells whether something has changed them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _core
from .._base.units import MiB
from . import BytesArray, RaggedArray, SparseArray, as_bytes

_PIECE_BYTES = 16 * MiB  # An array that is not contiguous is copied this much at a time.


def column_checksum(column: Any) -> int:
    """Return a CRC of a column's values. Python objects count by their text.

    Saved loader states hold it for joined arrays, so its value must not change.
    """
    if isinstance(column, BytesArray | RaggedArray | SparseArray):
        parts = (getattr(column, name, None) for name in ("data", "values", "indices", "offsets", "shapes"))
        return _core.crc32c(repr([column_checksum(part) for part in parts if part is not None]).encode())
    if not isinstance(column, np.ndarray) or column.dtype.hasobject:
        return _core.crc32c(ascii(list(column)).encode())
    row_bytes = max(column[:1].nbytes, 1)
    step = max(_PIECE_BYTES // row_bytes, 1)
    crc = 0
    for start in range(0, len(column), step):
        crc = _core.crc32c(as_bytes(column[start : start + step]), crc)
    return crc
