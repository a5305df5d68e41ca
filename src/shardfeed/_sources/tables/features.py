"""From Arrow columns to features, with nothing lost.

a struct `a`                  a feature `a/b` for each field
a list                        a ragged feature
a list of lists               the innermost values, and `a/lengths` for the inner lists
a value that may be null      a list of one value or none
nulls inside a list           the other values, and `a/present` for each place
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._arrays import Array, BytesArray, RaggedArray, offsets_of, row_shape, shaped_rows
from ..._base.errors import SchemaError, no_such_feature
from ..._base.stored import load_json
from ..._schema.specs import Json, Schema, Spec, VarLen, nullable_spec, spec_for
from ..base import SourceRows
from ..declared import json_texts

ArrowData: TypeAlias = Any  # An array, table or type of pyarrow's, which ships no annotations.

_Values: TypeAlias = "Array | BytesArray | RaggedArray"
# A hint says what a feature is: the spec of a picture or a sound, an array's shape, or its type in the
# dataset that it is appended to.
Hints: TypeAlias = "dict[str, Spec | tuple[int | None, ...] | np.dtype[Any]]"
# A feature's key, lengths and tags add about so many bytes to a record, beyond the name itself.
FEATURE_OVERHEAD = 12
_LEAVE_OUT = "Change it, or leave it out with select=[...] (--select)."
_EXACT_FLOAT_DIGITS = 15
_INT64_DIGITS = 18
STRING_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_INTEGER_TYPES = (
    pa.int8(),
    pa.int16(),
    pa.int32(),
    pa.int64(),
    pa.uint8(),
    pa.uint16(),
    pa.uint32(),
    pa.uint64(),
)
NUMBER_TYPE_IDS = frozenset(kind.id for kind in (*_INTEGER_TYPES, pa.float32(), pa.float64()))
_PLAIN_TYPE_IDS = NUMBER_TYPE_IDS | {kind.id for kind in (pa.bool_(), *STRING_TYPES)}


class SelectedColumns:
    """The columns that are a selected feature, hold one or lie inside one. With no selection, all."""

    def __init__(self, select: Sequence[str] | None) -> None:
        self._names = None if select is None else set(select)
        self.holders = {holder for name in select or () for holder in _nesting(name)[:-1]}

    def __contains__(self, name: str) -> bool:
        return self._names is None or name in self.holders or not self._names.isdisjoint(_nesting(name))


def _nesting(name: str) -> list[str]:
    """Give a name with all that hold it: `a`, `a/b` and `a/b/c` for `a/b/c`."""
    return list(itertools.accumulate(name.split("/"), "{}/{}".format))


class _ListPosition(NamedTuple):
    """Where an array lies: inside `depth` lists, with `offsets` giving each row's range in it."""

    offsets: Array | None = None
    present: Array | None = None
    depth: int = 0


class Features:
    """The features of some columns. `nullable` names those that have nulls in other rows."""

    def __init__(
        self,
        table: ArrowData,
        nullable: Collection[str] = (),
        select: Sequence[str] | None = None,
        hints: Hints | None = None,
    ) -> None:
        self.schema: Schema = {}
        self.rows = SourceRows()
        self.with_nulls: set[str] = set()
        self._nullable, self._hints = nullable, hints or {}
        self._selected = SelectedColumns(select)
        for name, column in zip(table.schema.names, table.columns, strict=True):
            is_whole = not (column.null_count or name in nullable or name in self._hints)
            # A wide table is mostly columns of plain numbers, for which the steps of `_add` cost more than the rows.
            if is_whole and column.type.id in NUMBER_TYPE_IDS and name in self._selected:
                self._put(name, one_array(column).to_numpy(), None)
            else:
                self._add(name, column, _ListPosition())

    def _add(self, name: str, array: ArrowData, place: _ListPosition) -> None:
        """Add the features of one array, going into its structs and lists."""
        if name not in self._selected:
            return
        extension = getattr(array.type, "extension_name", None)
        if extension == "ray.data.arrow_pickled_object":
            raise SchemaError(f"The column {name!r} holds Python objects, which a record cannot.", _LEAVE_OUT)
        rank = array.type.ndim if extension == "ray.data.arrow_variable_shaped_tensor" else 0
        hint = self._hints.get(name)
        array = _plain(_as_stored(name, array, hint) if isinstance(hint, np.dtype) else array)
        if isinstance(hint, tuple):
            array = _in_shape(array, hint)
        if isinstance(hint, Json) and place.offsets is None:
            self._add_json(name, array)
        elif rank and place.offsets is None:
            self._add_shaped(name, array, rank)
        elif isinstance(hint, Spec) and self._is_file(name, array.type):
            self._add_file(name, array, place, hint)
        elif pa.types.is_struct(array.type):
            for field, child in zip(array.type, array.flatten(), strict=True):
                self._add(f"{name}/{field.name}", child, place)
        elif _is_dense(array.type):
            self._add_dense(name, array, place)
        else:
            self._add_list(name, array, place)

    def _add_json(self, name: str, array: ArrowData) -> None:
        """Add a column that is kept whole. A column of strings holds the text of each value already."""
        if array.type in STRING_TYPES:
            texts = _values(name, array.fill_null("null"))
        else:
            texts = json_texts(name, (_with_json_loaded(value, array.type) for value in array.to_pylist()))
        self._put(name, texts, None)

    def _is_file(self, name: str, kind: ArrowData) -> bool:
        """Say whether a struct is a file, as Hugging Face stores one.

        Selecting one of its two fields keeps them apart.
        """
        fields = {field.name for field in kind} if pa.types.is_struct(kind) else None
        return fields == {"bytes", "path"} and name not in self._selected.holders

    def _add_file(self, name: str, array: ArrowData, place: _ListPosition, spec: Spec) -> None:
        data, paths = pc.struct_field(array, "bytes"), pc.struct_field(array, "path")
        if outside := paths.filter(data.is_null()).drop_null()[:1].to_pylist():
            raise SchemaError(
                f"The column {name!r} names files without holding them, such as {outside[0]!r}.",
                "Load it with the datasets package where those files are, and convert that Dataset.",
            )
        self._add_dense(name, _plain(data).cast(pa.large_binary()), place)
        self.schema[name] = VarLen(spec) if isinstance(self.rows.columns[name], RaggedArray) else spec

    def _add_shaped(self, name: str, array: ArrowData, rank: int) -> None:
        """Add tensors whose shapes vary, which come as a struct of flat values and a shape."""
        data, dimensions = array.flatten()
        valid = array.is_valid().to_numpy(zero_copy_only=False)
        shapes = np.zeros((len(array), rank), np.int64)
        shapes[valid] = dimensions.flatten().to_numpy().reshape(-1, rank)
        values = _values(name, _plain(data.flatten()))
        spec = spec_for(values.dtype, (None, *[1] * (rank - 1)), f"{name}/shape")
        self._put(name, shaped_rows(values, shapes), valid if array.null_count else None, spec)

    def _add_list(self, name: str, array: ArrowData, place: _ListPosition) -> None:
        lengths = pc.list_value_length(array).fill_null(-1).to_numpy().astype(np.int64)
        offsets = offsets_of(np.maximum(lengths, 0))
        if place.offsets is None:
            inner = _ListPosition(offsets, lengths >= 0 if array.null_count else None, 1)
        else:
            suffix = "" if place.depth == 1 else f"_{place.depth}"
            self._put(f"{name}/lengths{suffix}", RaggedArray(lengths, place.offsets), place.present)
            inner = _ListPosition(offsets[place.offsets], place.present, place.depth + 1)
        self._add(name, array.flatten(), inner)

    def _add_dense(self, name: str, array: ArrowData, place: _ListPosition) -> None:
        """Add an array of single values, or of arrays with a fixed shape."""
        if array.null_count:
            self.with_nulls.add(name)
        if not array.null_count and name not in self._nullable:
            values = _values(name, array)
            column = values if place.offsets is None else RaggedArray(values, place.offsets)
            self._put(name, column, place.present)
            return
        valid = array.is_valid().to_numpy(zero_copy_only=False)
        values = _values(name, array.drop_null())
        kept = offsets_of(valid)
        if place.offsets is None:
            spec = nullable_spec(values.dtype) if len(values.shape) == 1 else None
            self._put(name, RaggedArray(values, kept), valid, spec)
        else:
            self._put(name, RaggedArray(values, kept[place.offsets]), place.present)
            self._put(f"{name}/present", RaggedArray(valid, place.offsets), place.present)

    def _put(self, name: str, column: _Values, present: Array | None, spec: Spec | None = None) -> None:
        if name in self.schema:
            raise SchemaError(f"Two columns would both be the feature {name!r}.", "Rename one of them.")
        self.schema[name] = spec or spec_for(column.dtype, row_shape(column))
        self.rows.columns[name] = column
        if present is not None:
            self.rows.present[name] = present


def selected(names: Sequence[str], select: Sequence[str] | None, where: str) -> list[str]:
    """Give the columns to read. A wrong name is refused here, where those left unread can still be listed."""
    known, wanted = SelectedColumns(names), SelectedColumns(select)
    for name in select or ():
        if name not in known:
            raise no_such_feature(name, names, where)
    return [name for name in names if name in wanted]


def _with_json_loaded(value: Any, kind: ArrowData) -> Any:
    """Load the values of mixed types that Arrow holds as the text of their JSON, also inside lists and structs."""
    if value is not None and getattr(kind, "extension_name", None) == "arrow.json":
        return load_json(value)
    if isinstance(value, dict) and pa.types.is_struct(kind):
        return {field.name: _with_json_loaded(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and _is_list(kind):
        return [_with_json_loaded(item, kind.value_type) for item in value]
    return value


def _as_stored(name: str, array: ArrowData, dtype: np.dtype[Any]) -> ArrowData:
    """Cast a column of integers or of nulls to its type in the dataset. It shows too little of its own to differ."""
    is_integer = pa.types.is_integer(array.type) and dtype.kind in "iuf"
    if not (is_integer or pa.types.is_null(array.type)):
        return array
    try:
        return array.cast(pa.from_numpy_dtype(dtype))
    except pa.ArrowException as error:
        raise SchemaError(
            f"The column {name!r} does not fit {dtype}, its type in the dataset: {error}.",
            "Convert the old and new files together, with overwrite=True (--overwrite).",
        ) from error


def _in_shape(array: ArrowData, shape: tuple[int | None, ...]) -> ArrowData:
    """Lists of lists as arrays, if there are as many levels as the shape has and they keep to it."""
    kind = array.type
    for _ in shape:
        if not _is_list(kind):
            return array
        kind = kind.value_type
    if _is_list(kind):
        return array
    for side in reversed(shape):
        kind = pa.list_(kind, -1 if side is None else side)
    try:
        return array.cast(kind)
    except pa.ArrowException as error:
        raise SchemaError(f"A column's arrays lack their shape {shape}: {error}.", _LEAVE_OUT) from error


def one_array(column: ArrowData) -> ArrowData:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def may_hold_nulls(array: ArrowData) -> bool:
    """Say whether an array may have nulls at any depth, without reading its values. False is certain."""
    kind = array.type
    if array.null_count or kind.id in _PLAIN_TYPE_IDS:
        return bool(array.null_count)
    if isinstance(array, pa.ChunkedArray):
        return any(map(may_hold_nulls, array.chunks))
    if isinstance(kind, pa.BaseExtensionType):
        return may_hold_nulls(array.storage)
    if pa.types.is_dictionary(kind):
        return may_hold_nulls(array.dictionary)
    if pa.types.is_struct(kind):
        return any(may_hold_nulls(array.field(at)) for at in range(kind.num_fields))
    return may_hold_nulls(array.values) if _is_list(kind) else bool(kind.num_fields)


def _plain(array: ArrowData) -> ArrowData:
    """Give a column as one array, without the layouts that only save space."""
    if isinstance(array, pa.ChunkedArray):
        if array.num_chunks == 0:
            return _plain(pa.nulls(0, array.type))
        if array.type.id in _PLAIN_TYPE_IDS:
            return one_array(array)
        chunks = [_plain(chunk) for chunk in array.chunks]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    kind = array.type
    if kind.id in _PLAIN_TYPE_IDS:
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(_unwrapped(array))
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(array))
    if pa.types.is_map(kind):
        return array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    if pa.types.is_null(kind):
        return pa.nulls(len(array), pa.string())
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return array.cast(pa.large_binary())
    return array


def _unwrapped(array: ArrowData) -> ArrowData:
    """Give an extension's storage. Arrow's and Ray's tensors of one shape become fixed-size lists."""
    kind, storage = array.type, array.storage
    if kind.extension_name == "arrow.bool8":
        return storage.cast(pa.bool_())
    shape = getattr(kind, "shape", None)
    if shape is None or not _is_list(storage.type) or _is_list(storage.type.value_type):
        return storage
    values = storage.flatten()
    rows = len(storage) - storage.null_count
    if order := getattr(kind, "permutation", None):
        places = np.arange(len(values)).reshape(rows, *shape).transpose(0, *(axis + 1 for axis in order))
        values, shape = values.take(places.ravel()), places.shape[1:]
    for axis in reversed(range(len(shape))):
        count = rows * int(np.prod(shape[:axis]))
        values = pa.Array.from_buffers(pa.list_(values.type, shape[axis]), count, [None], children=[values])
    if not storage.null_count:
        return values
    valid = storage.is_valid().to_numpy(zero_copy_only=False)
    return values.take(pa.array(np.cumsum(valid) - 1, mask=~valid))


def _is_list(kind: ArrowData) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, lists)


def _is_dense(kind: ArrowData) -> bool:
    while pa.types.is_fixed_size_list(kind):
        kind = kind.value_type
    return not _is_list(kind) and not pa.types.is_struct(kind)


def _values(name: str, array: ArrowData) -> ArrowData:
    """Give an array without nulls as a NumPy array or a `BytesArray`."""
    kind, types = array.type, pa.types
    if types.is_fixed_size_list(kind):
        items = _plain(array.flatten())
        if items.null_count:
            raise SchemaError(f"The column {name!r} has nulls inside its arrays of fixed size.", _LEAVE_OUT)
        values = _values(name, items)
        return values.reshape((len(array), kind.list_size, *values.shape[1:]))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return array.to_numpy(zero_copy_only=False)
    if kind in STRING_TYPES:
        data, offsets = string_buffers(array)
        dtype = str if kind in (pa.string(), pa.large_string()) else bytes
        starts = np.subtract(offsets, offsets[0], dtype=np.int64)
        return BytesArray(data[offsets[0] : offsets[-1]], starts, dtype)
    if types.is_decimal(kind):
        if kind.scale == 0 and kind.precision <= _INT64_DIGITS:
            return _values(name, array.cast(pa.string()).cast(pa.int64()))
        # Through text, since Arrow's own cast does not always give the nearest float.
        text = array.cast(pa.string())
        return _values(name, text.cast(pa.float64()) if kind.precision <= _EXACT_FLOAT_DIGITS else text)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind) or types.is_duration(kind):
        unit = getattr(kind, "unit", "D" if types.is_date32(kind) else "ms")
        ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_numpy().astype(np.int64)
        instant = types.is_timestamp(kind) or types.is_date(kind)
        return ticks.view(f"{'datetime64' if instant else 'timedelta64'}[{unit}]")
    raise SchemaError(f"The column {name!r} has the type {kind}, which a record cannot hold.", _LEAVE_OUT)


def owned_reader(data: bytes | Array) -> ArrowData:
    """Give a reader of a copy that Arrow owns. Its threads may let go of their input after Python has exited."""
    buffer = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(buffer).write(data)
    return pa.BufferReader(buffer)


def string_buffers(array: ArrowData) -> tuple[Array, Array]:
    """Give the bytes of an Arrow array of strings, and where in them each starts."""
    if not len(array):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = array.buffers()
    wide = pa.types.is_large_string(array.type) or pa.types.is_large_binary(array.type)
    starts = np.frombuffer(offsets, np.int64 if wide else np.int32, array.offset + len(array) + 1)
    return np.frombuffer(data or b"", np.uint8), starts[array.offset :]
