"""A request to a served model, made into the batch that a loader would have given for the same records.

Python's values do not say what they were in training: `[0.5]` may be float32, a vector or a list, and `None` any of
those. An `Input` says it. It comes from the dataset's schema, from a transform that was fitted, or from what a
transform needs.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Container, Mapping, Sequence, Sized
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray
from .._arrays.plain import as_column, holds_lists, is_missing, lists_column, plain_column, strings_column
from .._base.errors import SchemaError, UsageError
from .._schema.codec import codec_of
from .._schema.dtypes import DType, is_string
from .._schema.spec import Default, Shape, known_sizes
from .._schema.specs import Fixed, Hashed, Raw, Spec, VarLen
from .._schema.specs.hashed import buckets_of

_LONE_VALUES = (int, float, str, bytes, np.generic, type(None))
# For the usual types, the values that need neither a search for gaps nor a careful cast.
_TAKEN_AS_THEY_ARE: dict[DType | None, frozenset[type]] = {
    str: frozenset([str]),
    np.dtype(np.int64): frozenset([int, np.int64]),
    np.dtype(np.float32): frozenset([int, float, np.float32]),
    np.dtype(np.float64): frozenset([int, float, np.float64]),
}
_TEXT_OR_NONE = frozenset([str, type(None)])


class Input(NamedTuple):
    """What is known of one feature, as a loader gives it."""

    dtype: DType | None = None
    shape: Shape | None = None  # Of a row. It starts with None if the column is ragged.
    # Whether a ragged row can have several values. If not, it is one value that may be missing.
    is_list: bool | None = None
    default: Default = None
    is_filled: bool = False  # A `Fill` comes, so even a feature that training always had may be missing.
    hashed: Hashed | None = None
    blank_dtype: DType | None = None  # Stands in for `dtype` where no row has a value to tell it.
    # Where nobody has seen the shape: what a later transform needs, and so what training must have had.
    # Words may come singly or in lists, and those are ragged even where they happen to be of one length.
    needs: Literal["lists", "dense", "words"] | None = None

    @classmethod
    def of(cls, spec: Spec, is_list: bool | None = None) -> Input | None:
        """Return what a spec says of its feature.

        The result is None for pictures and the like, and for rows that vary in more than their length.
        """
        if type(spec) is Hashed:
            return cls(np.dtype(np.int64), (None,), is_list, hashed=spec)
        codec = codec_of(spec)
        is_plain = type(spec) in (Fixed, VarLen, Raw) and codec.plain and not codec.shape_keys
        if not is_plain or codec.shape is None or None in codec.shape[1:]:
            return None
        return cls(codec.dtype, codec.shape, is_list, codec.default)

    @property
    def is_ragged(self) -> bool:
        return self.shape is not None and self.shape[:1] == (None,)


Inputs = dict[str, Input]
UNKNOWN = Input()
DENSE = Input(needs="dense")


def with_schema(inputs: Inputs, schema: Mapping[str, Spec]) -> Inputs:
    """Return the inputs with what a schema says, which overrules what the transforms know."""
    merged = dict(inputs)
    for name, spec in schema.items():
        known = inputs.get(name, UNKNOWN)
        if (stated := Input.of(spec, known.is_list)) is not None:
            merged[name] = stated._replace(is_filled=known.is_filled)
    return merged


def as_batch(request: Any, inputs: Inputs, needed: Container[str]) -> dict[str, Any]:
    """Return a request of any form as a dict of columns.

    A feature of which nothing is known stays a list, if it is `needed`: its transform then decides.
    """
    if isinstance(request, Mapping):
        if not _is_one_record(request, inputs):
            return typed_columns(request, inputs)
        request = [request]
    if isinstance(request, (list, tuple)):
        columns = _columns_of_records(request)
    else:
        columns, inputs = _columns_of_table(request, inputs)
    for name, known in inputs.items():
        if name not in columns and (name in needed or known.is_ragged or known.default is not None):
            columns[name] = [None] * len(request)
    for name, rows in columns.items():
        if name not in inputs:
            columns[name] = _column_if_possible(rows)
    return _typed_lists(columns, inputs)


def _column_if_possible(rows: Any) -> Any:
    """Return the rows as a column, or else as they are. A feature that no step needs may hold anything."""
    try:
        return plain_column(rows)
    except SchemaError:
        return rows


def typed_columns(batch: Mapping[str, Any], inputs: Inputs) -> dict[str, Any]:
    """Return a dict of columns with its lists made into arrays.

    A column that has too few axes is left as it is, for its transform to refuse.
    """

    def fits(name: str, known: Input) -> bool:
        expects_lists = known.is_list or (known.needs == "lists" and known.is_list is None)
        return not (expects_lists and _axes(batch.get(name)) == 1)

    return _typed_lists(batch, {name: known for name, known in inputs.items() if fits(name, known)})


def _typed_lists(batch: Mapping[str, Any], inputs: Inputs) -> dict[str, Any]:
    """Return the batch with each list of a known feature made into a column. Arrays stay as they are."""
    typed = dict(batch)
    for name, known in inputs.items():
        rows = batch.get(name)
        is_known = known.dtype is not None or known.shape is not None or known.needs
        if is_known and isinstance(rows, (list, tuple)):
            try:
                typed[name] = _column(rows, known)
            except SchemaError as error:
                raise SchemaError(f"{name!r} in the request: {error.problem}", error.advice) from None
    return typed


def _is_one_record(request: Mapping[str, Any], inputs: Inputs) -> bool:
    """Return whether a dict is one record rather than columns: whether any value has too few axes for a column."""
    maybe_rows = 0  # The values that could be either one row or a column.
    has_column = False
    for name, value in request.items():
        if isinstance(value, _LONE_VALUES):
            return True
        known = inputs.get(name, UNKNOWN)
        if known.shape is None or (axes := _axes(value)) is None:
            continue
        if axes != len(known.shape):
            has_column = True
        elif known.is_list or not known.is_ragged:
            return True
        elif isinstance(value, (np.ndarray, BytesArray)):
            maybe_rows += known.is_list is None or len(value) < 2
        else:
            maybe_rows += known.is_list is None and known.needs == "lists"
    # Where a value may be missing, a flat array is a dataset's own row, or else a column that lacks no value.
    if has_column or not maybe_rows:
        return False
    lengths = {len(value) for value in request.values() if isinstance(value, Sized)}
    return maybe_rows == len(request) or len(lengths) > 1


def _axes(value: Any) -> int | None:
    """Return how many axes a value has. The result is None if that cannot be told, or if some rows are missing."""
    if isinstance(value, np.ndarray | BytesArray):
        return None if value.dtype == object else len(value.shape)
    if isinstance(value, list | tuple) and value and not any(map(is_missing, value)):
        inner = _axes(value[0])
        return None if inner is None else inner + 1
    return 0 if isinstance(value, _LONE_VALUES) else None


def _columns_of_records(records: Sequence[Any]) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for record in records:
        if not isinstance(record, Mapping):
            raise UsageError(f"A list must hold a dict for each record, not {record!r:.60}.")
        names.update(record)
    return {name: [record.get(name) for record in records] for name in names}


def _columns_of_table(table: Any, inputs: Inputs) -> tuple[dict[str, Any], Inputs]:
    """Return a DataFrame's or an Arrow table's columns, and the inputs with its types where none was known."""
    pandas = sys.modules.get("pandas")
    is_pandas = pandas is not None and isinstance(table, pandas.DataFrame)
    if not is_pandas and not (hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema")):
        raise UsageError(
            f"Expected a dict, a list of dicts, a DataFrame or an Arrow table, not a {type(table).__name__}."
        )
    import pyarrow as pa

    try:
        if is_pandas:
            # NaN stays among floats, where training may have had it too.
            arrays = {
                name: pa.array(cells, from_pandas=cells.dtype.kind != "f") for name, cells in table.items()
            }
        else:
            table = pa.table(table)
            arrays = dict(zip(table.column_names, table.columns, strict=True))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise SchemaError(
            f"A column of the request holds several types ({error}).", "Give each column one type."
        ) from None
    columns = {}
    inputs = dict(inputs)
    for name, array in arrays.items():
        if pa.types.is_temporal(array.type) and not array.null_count:
            columns[name] = np.asarray(array)
            continue
        columns[name] = array.to_pylist()
        known = inputs.get(name, UNKNOWN)
        if known.dtype is None and (dtype := _dtype_of(array.type)) is not None:
            inputs[name] = known._replace(dtype=dtype)
    return columns, inputs


def _dtype_of(kind: Any) -> DType | None:
    """Return the type of the values inside an Arrow type, if they are numbers or text."""
    import pyarrow as pa

    if hasattr(kind, "value_type"):
        return _dtype_of(kind.value_type)
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        dtype: DType = np.dtype(kind.to_pandas_dtype())
        return dtype
    return str if str(kind) in ("string", "large_string", "string_view") else None


def _ragged_column(rows: Sequence[Any], known: Input) -> Any:
    if known.dtype is str and _TEXT_OR_NONE.issuperset(map(type, rows)):  # This case only saves time.
        offsets = np.array([0, *itertools.accumulate(row is not None for row in rows)], np.int64)
        return RaggedArray(strings_column([row for row in rows if row is not None], str), offsets)
    lists = lists_column(rows)
    if known.hashed is not None:
        return _hashed(lists, rows, known.hashed)
    dtype = known.blank_dtype if known.dtype is None else known.dtype
    if dtype is not None and not lists.offsets[-1]:
        return RaggedArray(_no_values(dtype, (0, *known_sizes(known.shape or ()))), lists.offsets)
    return _cast(lists, known.dtype)


def _column(rows: Sequence[Any], known: Input) -> Any:
    """Return a feature's plain values as the column that a loader would give."""
    if known.is_ragged or (known.needs == "words" and known.shape is None and holds_lists(rows)):
        return _ragged_column(rows, known)
    if not rows and known.dtype is not None:
        return _no_values(known.dtype, (0, *known_sizes(known.shape or ())))
    if known.dtype in _TAKEN_AS_THEY_ARE and _TAKEN_AS_THEY_ARE[known.dtype].issuperset(map(type, rows)):
        try:
            return strings_column(rows, str) if known.dtype is str else np.array(rows, known.dtype)
        except OverflowError:
            pass  # Below, such an integer keeps a type that holds it, or is refused in words.
    if known.dtype is None and known.shape is None:
        return plain_column(rows)
    return _column_with_gaps(rows, known)


def _column_with_gaps(rows: Sequence[Any], known: Input) -> Any:
    """Return the column of a dense feature, some of whose rows may have no value."""
    # Among floats NaN is a value. Elsewhere it is how pandas says that there is none.
    takes_nan = known.dtype is None or (not is_string(known.dtype) and known.dtype.kind == "f")
    missing = [row for row, value in enumerate(rows) if is_missing(value, nan=not takes_nan)]
    if not missing:
        return _cast(as_column(rows), known.dtype)
    if known.default is not None:
        default = np.resize(np.array(known.default, object), known_sizes(known.shape or ())).tolist()
        return _column([default if is_missing(value, nan=not takes_nan) else value for value in rows], known)
    if known.shape is not None and not known.is_filled:
        raise SchemaError(
            f"record {missing[0]} has no value, and every record had one in training.",
            "Give it one, or put a Fill among the transforms.",
        )
    if known.shape:
        raise SchemaError(
            f"record {missing[0]} has no value.", f"Give it {math.prod(known_sizes(known.shape)):,}."
        )
    return _cast(lists_column(rows), known.dtype)


def _hashed(lists: RaggedArray, rows: Sequence[Any], spec: Hashed) -> RaggedArray:
    if isinstance(lists.values, BytesArray):
        return RaggedArray(buckets_of(lists.values, spec), lists.offsets)
    if len(lists.values) and not all(isinstance(row, np.ndarray | None) for row in rows):
        raise SchemaError(
            f"it is read as {spec!r}, so its integers may be values to hash or their buckets.",
            "Give values as strings, or buckets as NumPy arrays.",
        )
    return lists


def _no_values(dtype: DType, shape: tuple[int, ...]) -> Array | BytesArray:
    if is_string(dtype):
        return BytesArray(np.zeros(0, np.uint8), np.zeros(1, np.int64), dtype, shape)
    return np.zeros(shape, dtype)


def _cast(column: Any, dtype: DType | None) -> Any:
    """Return a column in the type that it had in training.

    Floats are rounded, as they were when they were stored. Other values that would change keep their type.
    """
    if dtype is None or column.dtype is dtype:
        return column
    if isinstance(column, RaggedArray):
        return RaggedArray(_cast(column.values, dtype), column.offsets, column.shapes)
    if 0 in column.shape:
        return _no_values(dtype, column.shape)
    if isinstance(column, BytesArray):
        return BytesArray(column.data, column.offsets, bytes, column.shape) if dtype is bytes else column
    if is_string(dtype) or column.dtype == dtype:
        return column
    with np.errstate(all="ignore"):
        cast = column.astype(dtype)
    return cast if dtype.kind == "f" or (cast == column).all() else column
