"""Encodes columns as framed Examples."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from .. import _core
from .._arrays import Array, Batch, BytesArray, RaggedArray, as_bytes
from .._base.errors import RowError
from .codec import Stored, codec_of
from .dtypes import BYTES, KIND_DTYPES, key_bytes
from .spec import Schema, for_each_feature


def encode(schema: Schema, columns: Batch, present: Mapping[str, Array], rows: int) -> _core.Frames:
    """Encode `rows` records. The spec says how a feature is stored, and the column gives its shapes.

    `present` has a mask for each feature that some rows lack.

    A column is a NumPy array or a `BytesArray` (encoded images too), a `RaggedArray` of either, or a
    `SparseArray`, in native byte order. Raises `RowError` for a record that is too large.
    """
    sources = [
        _source(stored, present.get(name))
        for name, codec in for_each_feature(codec_of, schema).items()
        for stored in codec.store(name, columns[name])
    ]
    try:
        return _core.encode(sources, rows)
    except _core.Fault as fault:
        problem = f"it would take {fault.args[2]:,} bytes, and the limit is 2 GiB."
        raise RowError(fault.args[1], problem, "Cut it into several records.") from None


def _source(stored: Stored, present: Array | None) -> tuple[object, ...]:
    """Describe one key's values as `_core.encode` takes them."""
    key, kind, column = stored
    values = column.values if isinstance(column, RaggedArray) else column
    assert not isinstance(values, RaggedArray)
    data = values.data if isinstance(values, BytesArray) else values
    step = math.prod(values.shape[1:])
    # `rows` and `strings` are each offsets, or else the one length that all have.
    rows: Array | int = column.offsets.astype(np.int64) * step if isinstance(column, RaggedArray) else step
    strings: Array | int = 0
    if isinstance(values, BytesArray):
        strings = np.ascontiguousarray(values.offsets, np.int64)
    elif kind == BYTES:  # The numbers of a row become one string of raw bytes.
        strings = rows * values.dtype.itemsize
        rows = 1
    else:
        data = values.astype(KIND_DTYPES[kind], copy=False)
    mask = None if present is None else as_bytes(present)
    return key_bytes(key), kind, as_bytes(data), strings, rows, mask
