"""Changing a feature's type on request. Floats may be rounded; any other change of value is an error."""

from __future__ import annotations

import math
from typing import Any

from .._arrays import BytesArray, RaggedArray, SparseArray, row_of
from .._base.errors import RowError, SchemaError, UsageError
from .codec import codec_of
from .dtypes import DType, dtype_name, is_string
from .lists import narrowed
from .spec import Spec, known_sizes
from .specs import sparse_spec, spec_for


def cast_spec(name: str, spec: Spec, dtype: DType) -> Spec:
    """How a feature is stored once its values have another type."""
    codec = codec_of(spec)
    if codec.inner or codec.media or is_string(codec.dtype) != is_string(dtype):
        raise UsageError(f"Cannot cast {name!r}, which is {spec!r}, to {dtype_name(dtype)}.")
    if codec.shape is None or len(codec.shape_keys) > 1:
        raise UsageError(f"Cannot cast {name!r}: open it with a shape, rather than as {spec!r}.")
    if codec.layout == "sparse":
        return sparse_spec(name, dtype, *known_sizes(codec.shape))
    return spec_for(dtype, codec.shape, *codec.shape_keys)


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
    if is_string(dtype):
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
