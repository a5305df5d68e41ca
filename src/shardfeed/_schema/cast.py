"""Changes a feature's type on request. Floats may be rounded; any other change of value is an error."""

from __future__ import annotations

import copy
import math
from typing import TypeVar

from .._arrays import Array, BytesArray, Column, RaggedArray, SparseArray, row_of
from .._base.errors import RowError, SchemaError, UsageError
from .codec import codec_of
from .dtypes import DType, dtype_name, is_string
from .lists import narrowed
from .spec import Spec, known_sizes
from .specs import sparse_spec, spec_for

C = TypeVar("C", bound=Column)


def cast_spec(name: str, spec: Spec, dtype: DType) -> Spec:
    """Return the spec that stores a feature once its values have another type."""
    codec = codec_of(spec)
    if codec.inner or codec.is_encoded or is_string(codec.dtype) != is_string(dtype):
        raise UsageError(f"Cannot cast {name!r}, which is {spec!r}, to {dtype_name(dtype)}.")
    if codec.shape is None or len(codec.shape_keys) > 1:
        raise UsageError(f"Cannot cast {name!r}: open it with a shape, rather than as {spec!r}.")
    if codec.layout == "sparse":
        return sparse_spec(name, dtype, *known_sizes(codec.shape))
    return codec.with_role(spec_for(dtype, codec.shape, *codec.shape_keys))


def cast_column(column: C, dtype: DType) -> C:
    """Return the column with values of another type. A value that does not fit raises `RowError`."""
    if not isinstance(column, RaggedArray | SparseArray):
        return _cast_values(column, dtype)  # type: ignore[return-value]
    cast = copy.copy(column)
    try:
        cast.values = cast_column(column.values, dtype)
    except RowError as error:
        error.row = row_of(column.offsets, error.row)
        raise
    return cast


def _cast_values(column: Array | BytesArray, dtype: DType) -> Array | BytesArray:
    if isinstance(column, BytesArray) and is_string(dtype):
        text = BytesArray(column.data, column.offsets, dtype, column.shape)
        try:
            text.tolist()
        except UnicodeDecodeError as error:
            raise SchemaError(f"Cannot cast {error.object[:40]!r} to str, as it is not UTF-8.") from None
        return text
    if isinstance(column, BytesArray) or is_string(dtype):
        raise SchemaError(f"Cannot cast between text and numbers, as {dtype_name(dtype)} would need.")
    if column.dtype == dtype:
        return column
    values, misfit = narrowed(column, dtype)
    if misfit is not None:
        problem = f"{column.flat[misfit]} does not fit {dtype}."
        raise RowError(misfit // math.prod(column.shape[1:]), problem, "Cast to a type that holds it.")
    return values
