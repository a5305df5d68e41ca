"""Changing a feature's type on request. Floats may be rounded; any other change of value is an error."""

from __future__ import annotations

import math
from typing import Any

from .._arrays import BytesArray, RaggedArray, SparseArray
from .._base.errors import RowError, SchemaError, UsageError
from .dtypes import DType, dtype_name, is_string
from .lists import narrowed, row_of
from .specs import Fixed, Raw, Sparse, Spec, VarLen, sparse_spec, spec_for


def cast_spec(name: str, spec: Spec, dtype: DType) -> Spec:
    """How a feature is stored once its values have another type."""
    old = getattr(spec, "dtype", None)
    if old is None or isinstance(old, Spec) or is_string(old) != is_string(dtype):
        raise UsageError(f"Cannot cast {name!r}, which is {spec!r}, to {dtype_name(dtype)}.")
    if isinstance(spec, Sparse):
        return sparse_spec(name, dtype, spec.size)
    if isinstance(spec, VarLen):
        return spec_for(dtype, (None, *spec.shape), spec.shape_from)
    if isinstance(spec, Fixed | Raw) and spec.shape is not None:
        return spec_for(dtype, spec.shape, getattr(spec, "shape_from", None))
    raise UsageError(f"Cannot cast {name!r}: open it with a shape, rather than as {spec!r}.")


def cast_column(column: Any, dtype: DType) -> Any:
    if isinstance(column, RaggedArray | SparseArray):
        try:
            values = cast_column(column.values, dtype)
        except RowError as error:
            raise RowError(row_of(column.offsets, error.row), error.problem) from None
        if isinstance(column, SparseArray):
            return SparseArray(column.indices, values, column.offsets, column.size)
        return RaggedArray(values, column.offsets, column.shapes)
    if isinstance(column, BytesArray) != is_string(dtype):
        raise SchemaError(f"Cannot cast between text and numbers, as {dtype_name(dtype)} would need.")
    if isinstance(column, BytesArray):
        text = BytesArray(column.data, column.offsets, dtype, column.shape)
        try:
            text.tolist()
        except UnicodeDecodeError as error:
            raise SchemaError(f"Cannot cast {error.object[:40]!r} to str, as it is not UTF-8.") from None
        return text
    if column.dtype == dtype:
        return column
    values, misfit = narrowed(column, dtype)
    if misfit is not None:
        problem = f"{column.flat[misfit]} does not fit {dtype}. Cast to a type that holds it."
        raise RowError(misfit // math.prod(column.shape[1:]), problem)
    return values
