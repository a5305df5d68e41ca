"""Python's and NumPy's values as columns, for both array sources and the `Writer`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray, SparseArray, offsets_of
from .._base.errors import SourceError
from .._schema.dtypes import as_dtype

_PLAIN = (np.ndarray, int, float, str, bytes, list, np.generic)
UNEVEN = "its rows differ in length. Pad them, or store the lengths as another feature."


class BadValue(Exception):
    """A value that cannot be stored. The caller adds where it is."""


def is_scipy_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_frame_or_series(value: Any) -> bool:
    """Say whether a value is a column or a frame of pandas, Arrow or Polars.

    Those need care, since NumPy would turn their nulls, and so their integers, into floats.
    """
    return hasattr(value, "isna") or hasattr(value, "null_count")


def from_frame_or_series(value: Any) -> tuple[Any, Array | None]:
    """Give its values as NumPy's or Python's, and the mask of present rows if they are numbers with nulls."""
    if hasattr(value, "columns"):
        columns = [from_frame_or_series(value[name])[0] for name in value.columns]
        dtypes = {column.dtype if isinstance(column, np.ndarray) else None for column in columns}
        if len(dtypes) != 1 or None in dtypes:
            raise BadValue(
                "it is a table whose columns are not all numbers of one type. Give each as a feature."
            )
        return np.stack(columns, axis=1), None
    if isinstance(getattr(value, "dtype", None), np.dtype):
        return value.to_numpy(), None
    import pyarrow as pa

    if hasattr(value, "to_arrow"):
        value = value.to_arrow()
    elif hasattr(value, "isna"):
        value = pa.array(value)
    if not pa.types.is_primitive(value.type) or pa.types.is_null(value.type):
        return value.to_pylist(), None
    numbers = np.asarray(value.drop_null())
    if not value.null_count:
        return numbers, None
    present = np.asarray(value.is_valid())
    return RaggedArray(numbers, offsets_of(present)), present


def checked_rows(column: RaggedArray | SparseArray) -> Any:
    """Check a column that a user put together, and give it in native byte order."""
    if isinstance(column.values, RaggedArray):
        raise BadValue("it is ragged at two levels. Pad one, or store its lengths as another feature.")
    values = column.values if isinstance(column.values, BytesArray) else array_column(column.values)
    offsets = np.asarray(column.offsets, np.int64)
    if not len(offsets) or offsets[0] or offsets[-1] != len(values) or (np.diff(offsets) < 0).any():
        raise BadValue(f"its offsets must rise from 0 to the count of its values, {len(values):,}.")
    if isinstance(column, RaggedArray):
        return RaggedArray(values, offsets, column.shapes)
    indices = np.asarray(column.indices, np.int64)
    if len(indices) != len(values) or not ((indices >= 0) & (indices < column.size)).all():
        raise BadValue(f"it needs an index from 0 to {column.size - 1} for each value.")
    return SparseArray(indices, values, offsets, column.size)


def is_group(value: Any) -> bool:
    """Say whether a value acts as a mapping, as a zarr group does. A pandas Series has keys too, but is an array."""
    return isinstance(value, Mapping) or (hasattr(value, "keys") and not hasattr(value, "shape"))


def flattened(mapping: Any, whole: Collection[str] = (), prefix: str = "") -> dict[str, Any]:
    """Turn nested mappings into names with slashes, as is the custom in TFRecords, but for those kept `whole`."""
    flat: dict[str, Any] = {}
    for key in mapping.keys():  # noqa: SIM118 (zarr groups differ in what iterating gives)
        if not isinstance(key, str):
            raise SourceError(f"A feature's name must be a string, not {key!r}.")
        value = mapping[key]
        nested = not isinstance(value, _PLAIN) and not is_scipy_sparse(value) and is_group(value)
        nested = nested and prefix + key not in whole
        leaves = flattened(value, whole, f"{prefix}{key}/") if nested else {prefix + key: value}
        for name, leaf in leaves.items():
            if name in flat:
                raise SourceError(f"Two features would both be called {name!r}.", "Rename one.")
            flat[name] = leaf
    return flat


def sparse_rows(matrix: Any) -> SparseArray:
    rows = (matrix.reshape(1, -1) if matrix.ndim == 1 else matrix).tocsr()
    return SparseArray(
        rows.indices.astype(np.int64), array_column(rows.data), rows.indptr.astype(np.int64), rows.shape[1]
    )


def as_numpy(value: Any) -> Any:
    """Give a PyTorch tensor as an array, wherever it lies and whether or not NumPy has its type. Others stay."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach().cpu()
    name = str(value.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8_")):
        return tensor.numpy(force=True)
    bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8)
    return bits.numpy().view(as_dtype(name))


def as_record(item: Any) -> Any:
    """Name the items of a tuple, as other libraries' datasets give them: `x`, `y`, and then `y1`, `y2` and so on."""
    if not isinstance(item, tuple):
        return item
    if type(item) is tuple and len(item) == 2:
        return {"x": item[0], "y": item[1]}
    names = getattr(item, "_fields", None) or ["x", "y", *(f"y{n}" for n in range(1, len(item) - 1))]
    return dict(zip(names, item, strict=False))


def array_column(values: Any) -> Any:
    """Give an array of numbers in native byte order, or one of strings as a `BytesArray`."""
    if "numpy.ma" in sys.modules and np.ma.is_masked(values):
        raise BadValue("it has masked values. Call .filled(), and store the mask as a feature of its own.")
    array = np.asarray(as_numpy(values))
    if array.dtype.kind in "SU":
        return _fixed_width_strings(array)
    if array.dtype.kind in "OT":
        strings = array.ravel().tolist()
        kind = bytes if strings and isinstance(strings[0], bytes) else str
        if odd := [other for other in dict.fromkeys(map(type, strings)) if not issubclass(other, kind)]:
            raise BadValue(f"it holds {odd[0].__name__} objects. Store numbers, or all str, or all bytes.")
        return text_column(strings, kind).reshape(array.shape)
    if array.dtype.names is not None:
        raise BadValue("it is a structured array. Give each of its fields as a feature.")
    # A swap keeps the bits of a NaN, which a cast need not.
    return array if array.dtype.isnative else array.byteswap().view(array.dtype.newbyteorder("="))


def text_column(strings: list[Any], dtype: type) -> BytesArray:
    try:
        column = BytesArray.from_list(strings)
    except UnicodeEncodeError as error:
        raise BadValue(f"{error.object[:40]!r} is not valid Unicode. Store it as bytes.") from None
    column.dtype = dtype
    return column


def _fixed_width_strings(array: Array) -> BytesArray:
    """Strip the padding from NumPy's strings. Bytes and ASCII are copied at once, without an object for each."""
    flat = np.ascontiguousarray(array.ravel(), array.dtype.newbyteorder("="))
    dtype = str if array.dtype.kind == "U" else bytes
    units = flat.view(np.uint32 if dtype is str else np.uint8)
    if not units.size or (dtype is str and units.max() >= 128):
        return text_column(flat.tolist(), dtype).reshape(array.shape)
    lengths = np.char.str_len(flat)
    grid = units.reshape(len(flat), -1)  # (strings, width)
    data = grid[np.arange(grid.shape[1]) < lengths[:, None]].astype(np.uint8, copy=False)
    return BytesArray(data, offsets_of(lengths), dtype, array.shape)


def list_array(values: list[Any] | tuple[Any, ...]) -> tuple[Any, bool]:
    """Give nested lists as one array, and whether its numbers were Python's, which have no width of their own."""
    try:
        kinds = set(map(type, values))
        if any(hasattr(kind, "detach") for kind in kinds):
            values = [as_numpy(value) for value in values]
            kinds = set(map(type, values))
        if any(issubclass(kind, np.ndarray) for kind in kinds):
            arrays = [np.ma.asarray(item) for item in values]
            if len({array.dtype.kind if array.dtype.kind in "SU" else array.dtype for array in arrays}) > 1:
                raise BadValue("it is a list of arrays of different types. Give them one type.")
            return array_column(np.ma.stack(arrays)), False
        if kinds <= {list, tuple}:
            kinds = set(map(type, np.array(values, object).flat))
        array = np.array(values, object if kinds & {str, bytes, np.str_, np.bytes_} else None)
    except ValueError:
        raise BadValue(UNEVEN) from None
    if array.dtype == object and kinds <= {int, bool}:
        raise BadValue("it holds an integer of more than 64 bits. Store it as text.")
    if array.dtype.kind in "fc" and kinds & {int, np.int64, np.uint64}:
        for item in np.array(values, object).flat:
            if isinstance(item, int | np.integer) and int(array.real.dtype.type(item)) != item:
                raise BadValue(f"no number type holds {item} exactly beside the others. Store it as text.")
    return array_column(array), kinds <= {int, float, bool, complex}
