"""From stored records to the Arrow tables that Ray Data calls blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray

from .._arrays import Array, RaggedArray, SparseArray, arrow_column, as_lists, row_shapes, shaped_rows
from .._base.errors import SchemaError
from .._schema.codec import codec_of
from .._schema.rows import Rows
from .._schema.specs import Spec, shape_keys
from .._writing.staging import stored_rows


def read_block(records: Rows, positions: Array) -> Any:
    """Read and decode these rows, as an Arrow table in which an absent feature is null."""
    rows = stored_rows(records, positions)
    arrays = {}
    with records.explaining(positions):
        # JSON stays text, since Arrow would force its values into one type, or refuse them.
        encoded = {
            name: one for name, one in rows.columns.items() if not codec_of(records.schema[name]).is_json
        }
        rows.columns |= records.decode(encoded)
    for name, spec in records.schema.items():
        try:
            arrays[name] = _array(spec, rows.columns[name])
        except pa.ArrowNotImplementedError:
            problem = f"{name!r} in {records.name} is {spec!r}, which Arrow cannot hold."
            raise SchemaError(problem, "select() the others.") from None
        if (present := rows.present.get(name)) is not None:
            arrays[name] = arrays[name].take(pa.array(np.arange(len(present)), mask=~present))
    return pa.table(arrays)


def _array(spec: Spec, column: Any) -> Any:
    """Give a column as an Arrow array, or as one of Ray's tensors, which Ray later turns into NumPy arrays.

    The type follows from the spec and not from these rows, so that all blocks agree.
    """
    if codec_of(spec).item.layout == "open" or shape_keys(spec):
        column = _with_own_shapes(spec, column)
    numeric = not isinstance(column.dtype, type) and column.dtype.kind in "iufb"
    if isinstance(column, np.ndarray) and numeric and column.ndim > 1 and column.size:
        return ArrowTensorArray.from_numpy(column)
    shapes = column.shapes if isinstance(column, RaggedArray) else None
    if numeric and shapes is not None and shapes.shape[1] > 1:
        flat = RaggedArray(column.values, column.offsets).to_arrow()
        kind = ArrowVariableShapedTensorArray.from_numpy([column[0]]).type
        storage = pa.StructArray.from_arrays([flat, arrow_column(shapes)], ["data", "shape"])
        return kind.wrap_array(storage.cast(kind.storage_type))
    return arrow_column(column)


def _with_own_shapes(spec: Spec, column: Any) -> Any:
    """Give each row a shape of its own. A batch is dense when its rows happen to share one, but the next may not be."""
    if inner := codec_of(spec).inner:
        column = as_lists(column)  # A window is dense.
        return RaggedArray(_with_own_shapes(inner.spec, column.values), column.offsets)
    ragged = isinstance(column, RaggedArray)
    if isinstance(column, SparseArray) or (not ragged and len(column.shape) == 1):
        return column
    return shaped_rows((column.values if ragged else column).reshape((-1,)), row_shapes(column))
