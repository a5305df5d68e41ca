"""The columns inside a batch, however it nests them, and the checks that frameworks share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray, SparseArray
from .._base.errors import SchemaError
from .._loading.options import Outputs

Convert = Callable[[str, Any], Any]

_NARROWER = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}
_LAST_DENSE_FLOAT32 = 2.0**24
_NARROWER_DTYPES = {np.dtype(wide): np.dtype(narrow) for wide, narrow in _NARROWER.items()}


def map_columns(names: Outputs, convert: Convert, batch: Any, into_lists: bool = True) -> Any:
    """Return the same batch, with `convert(name, column)` for each column, also inside lists that make no array."""
    if len(names) > 1:
        return tuple(
            [_mapped(convert, into_lists, name, part) for name, part in zip(names, batch, strict=True)]
        )
    return _mapped(convert, into_lists, names[0] if names else "batch", batch)


def _mapped(convert: Convert, into_lists: bool, name: Any, value: Any) -> Any:
    if type(value) is np.ndarray and value.dtype.isnative and not value.dtype.hasobject:
        return convert(name, value)
    if type(value) in (RaggedArray, BytesArray, SparseArray):
        return convert(name, value)
    if isinstance(value, Mapping):
        return {key: _mapped(convert, into_lists, key, item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple([_mapped(convert, into_lists, f"{name}[{i}]", item) for i, item in enumerate(value)])
    column = _as_column(value)
    if into_lists and isinstance(column, list):
        return [_mapped(convert, into_lists, name, item) for item in column]
    return convert(name, column)


def map_leaves(change: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """Return for what `map_columns` gave: the same, with `change` applied to all that is of this kind."""
    if isinstance(value, dict):
        return {key: map_leaves(change, kind, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map_leaves(change, kind, item) for item in value)
    return change(value) if isinstance(value, kind) else value


def _as_column(value: Any) -> Any:
    """Return what a transform has left in a batch as one of our own types, where there is one."""
    if hasattr(value, "tocsr"):
        matrix = value.tocsr()
        indices, offsets = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
        return SparseArray(indices, matrix.data, offsets, matrix.shape[1])
    if isinstance(value, np.ndarray | np.generic | int | float | list):
        try:
            array = np.asarray(value, object if _starts_with_text(value) else None)
        except ValueError:
            return value
        if array.dtype.hasobject and array.size and not isinstance(array.flat[0], str | bytes):
            return value if isinstance(value, list) else array.tolist()
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return value


def _starts_with_text(value: Any) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, str | bytes)


def named_columns(names: Outputs, batch: Any) -> list[tuple[str, Any]]:
    """Return each column of a batch with its name, however the batch nests them."""
    found: list[tuple[str, Any]] = []
    map_columns(names, lambda name, column: found.append((name, column)), batch, into_lists=False)
    return found


def part_of(names: Outputs, batch: Any, number: int, parts: int) -> Any:
    """Return one of so many parts of one size. If the rows do not divide, the first ones are repeated at the end."""
    sizes = {name: len(column) for name, column in named_columns(names, batch) if _has_rows(column)}
    if len(set(sizes.values())) != 1:
        raise SchemaError(
            f"A step cannot be divided among the ranks, since its columns have unlike numbers of rows: {sizes}.",
            "Pass rank= and world_size= to ds.loader, so that each rank makes batches of its own.",
        )
    rows = next(iter(sizes.values()))
    each = -(-rows // parts)
    kept = np.arange(number * each, (number + 1) * each) % rows

    def cut(name: str, column: Any) -> Any:
        if isinstance(column, list):
            return [column[row] for row in kept]
        return column[kept] if _has_rows(column) else column

    return map_columns(names, cut, batch, into_lists=False)


def _has_rows(column: Any) -> bool:
    return isinstance(column, list) or bool(getattr(column, "shape", ())) or isinstance(column, RaggedArray)


def is_text(column: Any) -> bool:
    if isinstance(column, RaggedArray | SparseArray):
        return is_text(column.values)
    return isinstance(column, BytesArray) or (isinstance(column, np.ndarray) and column.dtype.kind in "OSUT")


def coordinates(column: SparseArray) -> tuple[Array, Array]:
    """Return each entry's row and column."""
    return np.repeat(np.arange(len(column)), np.diff(column.offsets)), column.indices


def in_32_bits(name: str, values: Array, framework: str, remedy: str) -> Array:
    """Return 64-bit values in 32 bits, as the framework would make them, but refusing any whose whole part changes."""
    dtype = _NARROWER_DTYPES.get(values.dtype)
    if dtype is None:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    if dtype.kind in "iu":
        lost = narrow != values
    elif dtype.kind == "c":
        lost = _whole_part_changed(values.real, narrow.real) | _whole_part_changed(values.imag, narrow.imag)
    else:
        lost = _whole_part_changed(values, narrow)
    if lost.any():
        raise SchemaError(
            f"{name!r} holds {values[lost][0]}, which does not fit {dtype}, and {framework} narrows "
            f"{values.dtype} to {dtype}.",
            f"In a transform, subtract an offset, rescale, or cast with astype('{dtype}') if the last digits do "
            f"not matter. Or {remedy}.",
        )
    return narrow


def _whole_part_changed(wide: Array, narrow: Array) -> Array:
    """Return where narrowing has changed a whole part.

    Rounding 2.9999999999 to 3 is ordinary. Beyond 2**24, float32 cannot tell whole numbers apart.
    """
    large: Array = np.abs(narrow) >= _LAST_DENSE_FLOAT32
    if not large.any():
        return large
    changed: Array = large & (np.abs(wide) > _LAST_DENSE_FLOAT32) & (narrow != np.trunc(wide))
    return changed
