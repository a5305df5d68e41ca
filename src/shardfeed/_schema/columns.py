"""From parsed lists to the column that a spec promises. Faults are `RowError`s that say what to do."""

from __future__ import annotations

import math
from collections.abc import Sequence as Several
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, RaggedArray, SparseArray, offsets_of, shaped_rows
from .._base.errors import RowError
from .._base.units import counted
from .dtypes import DType, dtype_name, is_string
from .lists import Lists, row_of
from .specs import Fixed, Hashed, Image, Raw, Sequence, Sparse, Spec, Tensor, VarLen, features_line

TENSORFLOW_TYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "bytes", 8: "complex64",
    9: "int64", 10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128", 19: "float16", 22: "uint32",
    23: "uint64",
}  # fmt: skip
_TENSORFLOW_CODES = {name: code for code, name in TENSORFLOW_TYPES.items()} | {"str": 7}


class Misfit(RowError):
    """A row that another spec would read. Inside a `Sequence`, that spec is for one step."""

    def __init__(self, row: int, problem: str, better: Spec) -> None:
        super().__init__(row, problem)
        self.better = better

    def advice(self, name: str, spec: Spec) -> str:
        return f" To read it, pass {features_line(name, like(spec, self.better))} to sf.open."


def like(spec: Spec, step: Spec) -> Spec:
    return Sequence(step) if isinstance(spec, Sequence) else step


def build_column(spec: Spec, lists: Lists, others: Several[Lists] = ()) -> Any:
    """`lists` are those of the spec's first stored key, and `others` those of the rest."""
    if isinstance(spec, VarLen):
        return _var_len(spec, lists, others)
    if isinstance(spec, Fixed):
        _expect_length(spec, lists, math.prod(spec.shape), spec.default is not None)
        return _with_defaults(lists.typed(spec.dtype), lists, spec)
    if isinstance(spec, Hashed):
        return RaggedArray(lists.values, lists.offsets())
    if isinstance(spec, Raw):
        return _raw(spec, lists, others)
    if isinstance(spec, Sparse):
        return _sparse(spec, lists, others[0])
    if isinstance(spec, Sequence):
        assert lists.step_offsets is not None
        return _nested(spec.spec, lists, lists.step_offsets, "step")
    _expect_length(spec, lists, 1, may_be_absent=False)
    if isinstance(spec, Tensor):
        return _tensors(spec, lists)
    assert isinstance(spec, Image)
    from .._media import decode_images

    return decode_images(lists.typed(bytes), spec.size, spec.mode, spec.upright)


def _nested(spec: Spec, lists: Lists, offsets: Array, noun: str) -> RaggedArray:
    try:
        return RaggedArray(build_column(spec, lists), offsets)
    except RowError as error:
        row = row_of(offsets, error.row)
        error.problem = f"{noun} {error.row - offsets[row]}: {error.problem}"
        error.row = row
        if isinstance(error, Misfit) and noun == "item":
            error.better = VarLen(error.better if isinstance(error.better, Tensor) else bytes)
        raise


def _expect_length(spec: Spec, lists: Lists, length: int, may_be_absent: bool) -> None:
    if lists.absent_rows is None and lists.row_offsets is None and lists.longest_row == length:
        return
    lengths = np.diff(lists.offsets())
    wrong = lengths != length
    if lists.absent_rows is not None:
        wrong[lists.absent_rows] = not may_be_absent
    if wrong.any():
        row = int(wrong.argmax())
        absent = lists.absent_rows is not None and row in lists.absent_rows
        found = "it is absent or null" if absent else counted(int(lengths[row]), "value")
        item = spec.dtype if isinstance(spec, Fixed) else bytes if getattr(spec, "shape_from", None) else spec
        raise Misfit(row, f"{found}, but {spec!r} needs {counted(length, 'value')}.", VarLen(item))


def _with_defaults(values: Any, lists: Lists, spec: Fixed | Raw) -> Any:
    """Flat `values` of the rows that are present, shaped, with the default in the other rows."""
    if lists.absent_rows is None:
        return values.reshape((lists.rows, *spec.shape))
    default = spec.default if isinstance(spec.default, list) else [spec.default] * math.prod(spec.shape)
    if isinstance(values, BytesArray):
        extra = BytesArray.from_list(default)
        offsets = np.concatenate([values.offsets, extra.offsets[1:] + values.offsets[-1]])
        values = BytesArray(np.concatenate([values.data, extra.data]), offsets, values.dtype)
    else:
        values = np.concatenate([values, np.array(default, values.dtype)])
    present = np.ones(lists.rows, bool)
    present[lists.absent_rows] = False
    count = lists.rows - len(lists.absent_rows)
    return values.reshape((count + 1, *spec.shape))[np.where(present, np.cumsum(present) - 1, count)]


def _var_len(spec: VarLen, lists: Lists, others: Several[Lists]) -> RaggedArray:
    if isinstance(spec.dtype, Spec):
        return _nested(spec.dtype, lists.one_string_a_row(), lists.offsets(), "item")
    if not spec.shape and not others:
        return RaggedArray(lists.typed(spec.dtype), lists.offsets())
    return _by_shape(lists.typed(spec.dtype), lists.offsets(), (None, *spec.shape), others)


def _by_shape(values: Any, offsets: Array, shape: Any, shape_lists: Several[Lists]) -> RaggedArray:
    """Rows shaped by their own shape features where they have them, and otherwise by `shape`."""
    counts = np.diff(offsets)
    shapes = _stored_shapes(shape_lists) if shape_lists else None
    unshaped = np.ones(len(counts), bool) if shapes is None else shapes[:, 0] < 0
    if shapes is not None and shape is not None and shapes.shape[1] != len(shape):
        _expect_one_rank(np.where(unshaped, len(shape), shapes.shape[1]), len(shape))
    if shapes is None or unshaped.any():
        shape = shape if len(counts) else shape or (None,)
        if shape is None:
            raise RowError(int(unshaped.argmax()), "the feature that holds its shape is absent.")
        step = math.prod(size for size in shape if size is not None)
        if not shape_lists and shape[0] is None and step:
            if (counts % step).any():
                row = int((counts % step != 0).argmax())
                raise RowError(row, f"{counts[row]:,} values do not make whole steps of shape {shape[1:]}.")
            return RaggedArray(values.reshape((len(values) // step, *shape[1:])), offsets // step)
        implied = np.empty((len(counts), len(shape)), np.int64)
        for axis, size in enumerate(shape):
            implied[:, axis] = counts // max(step, 1) if size is None else size
        shapes = implied if shapes is None else np.where(unshaped[:, None], implied, shapes)
    wrong = shapes.prod(axis=1, dtype=np.float64) != counts
    if wrong.any():
        row = int(wrong.argmax())
        found = tuple(shapes[row].tolist())
        if is_string(values.dtype):
            raise RowError(row, f"{counts[row]:,} values do not fill the shape {found}.")
        raise RowError(row, _size_problem(int(counts[row]) * values.dtype.itemsize, values.dtype, found))
    return RaggedArray(values, offsets, shapes)


def _stored_shapes(shape_lists: Several[Lists]) -> Array | None:
    """One line for each row; -1 where a row has none. None if no row has one."""
    columns = []
    for lists in shape_lists:
        values, offsets = lists.values, lists.offsets()
        if values.dtype == np.uint8:
            offsets = lists.strings()[offsets]
            if (offsets % 4).any():
                raise RowError(int((offsets % 4 != 0).argmax()) - 1, "its shape is not raw int32 or int64.")
            # Raw bytes do not say how wide their integers are, but int64s read as int32 show zeros.
            halves = values.view("<i4")
            wide = not (offsets % 8).any() and not halves[1::2].any()
            values, offsets = (halves[::2], offsets // 8) if wide else (halves, offsets // 4)
        ranks = np.diff(offsets)
        if not ranks.any():
            return None
        rank = int(ranks[(ranks > 0).argmax()])
        _expect_one_rank(np.where(ranks > 0, ranks, rank), rank)
        if (values < 0).any():
            raise RowError(row_of(offsets, int(values.argmin())), "its shape has a negative dimension.")
        column = np.full((len(ranks), rank), -1, np.int64)
        column[ranks > 0] = values.reshape(-1, rank)
        columns.append(column)
    shapes = np.hstack(columns)
    shapes[(shapes < 0).any(axis=1)] = -1
    return shapes


def _expect_one_rank(ranks: Array, rank: int) -> None:
    if (ranks != rank).any():
        row = int((ranks != rank).argmax())
        raise RowError(row, f"it has {ranks[row]} dimensions, but {rank} were expected.")


def _size_problem(size: int, dtype: DType, shape: tuple[int, ...]) -> str:
    count = math.prod(shape)
    problem = f"{size:,} bytes, but {dtype_name(dtype)} {shape} needs {count * dtype.itemsize:,}."
    widths = {1: "uint8", 2: "float16", 4: "float32", 8: "float64"}
    if dtype.kind == "i":
        widths |= {2: "int16", 4: "int32", 8: "int64"}
    if count and size % count == 0 and size // count in widths:
        return f"{problem} {widths[size // count]} fits exactly."
    return f"{problem} Check the shape and dtype. If it is an encoded image, use sf.Image."


def _raw(spec: Raw, lists: Lists, others: Several[Lists]) -> Any:
    ragged = spec.shape is not None and None in spec.shape
    _expect_length(spec, lists, 1, ragged or spec.default is not None)
    if spec.shape is not None and not ragged and not others:
        size = spec.dtype.itemsize * math.prod(spec.shape)
        if lists.string_offsets is not None or lists.longest_string != size:
            sizes = np.diff(lists.strings())
            if (sizes != size).any():
                first = int((sizes != size).argmax())
                problem = _size_problem(int(sizes[first]), spec.dtype, spec.shape)
                raise RowError(row_of(lists.offsets(), first), problem)
        return _with_defaults(lists.values.view(spec.dtype), lists, spec)
    values, offsets = _raw_values(lists, spec.dtype)
    if spec.shape is None and not others:
        return RaggedArray(values, offsets)
    column = _by_shape(values, offsets, spec.shape, others)
    if spec.shape is None or ragged:
        return column
    assert column.shapes is not None
    if (wrong := (column.shapes != spec.shape).any(axis=1)).any():
        problem = f"its shape is {tuple(column.shapes[wrong.argmax()].tolist())}, not {spec.shape}."
        raise Misfit(int(wrong.argmax()), problem, Raw(spec.dtype, shape_from=spec.shape_from))
    return values.reshape((lists.rows, *spec.shape))


def _raw_values(lists: Lists, dtype: DType) -> tuple[Array, Array]:
    offsets = lists.strings()[lists.offsets()]
    if (offsets % dtype.itemsize).any():
        row = int((offsets % dtype.itemsize != 0).argmax()) - 1
        size = offsets[row + 1] - offsets[row]
        raise RowError(row, f"{size:,} bytes are not a whole number of {dtype} values. Check the dtype.")
    return lists.values.view(dtype), offsets // dtype.itemsize


def _sparse(spec: Sparse, index_lists: Lists, value_lists: Lists) -> SparseArray:
    indices, offsets = index_lists.values, index_lists.offsets()
    if spec.raw:
        values, value_offsets = _raw_values(value_lists, spec.dtype)
    else:
        values, value_offsets = value_lists.typed(spec.dtype), value_lists.offsets()
    if (offsets != value_offsets).any():
        row = int((offsets != value_offsets).argmax()) - 1
        raise RowError(
            row,
            f"{spec.index_key!r} has {counted(offsets[row + 1] - offsets[row], 'value')} and "
            f"{spec.value_key!r} has {value_offsets[row + 1] - value_offsets[row]:,}, "
            "but they must pair up. To see both, read each as a VarLen.",
        )
    # Seen as unsigned, a negative index is a huge one.
    if len(indices) and int(indices.view(np.uint64).max()) >= spec.size:
        first = int(((indices < 0) | (indices >= spec.size)).argmax())
        raise RowError(
            row_of(offsets, first),
            f"the index {indices[first]} is outside 0 to {spec.size - 1}. "
            "Check the size, and whether the indices count from 1.",
        )
    return SparseArray(indices, values, offsets, spec.size)


def _tensors(spec: Tensor, lists: Lists) -> Any:
    name, strings = dtype_name(spec.dtype), is_string(spec.dtype)
    try:
        data, string_offsets, ranks, dimensions = _core.parse_tensors(
            lists.values,
            lists.strings(),
            _TENSORFLOW_CODES.get(name, 0),
            1 if strings else spec.dtype.itemsize,
        )
    except _core.Fault as fault:
        code, row, number, _ = fault.args
        if code == "wrong_dtype" and number in TENSORFLOW_TYPES:
            found = TENSORFLOW_TYPES[number]
            raise Misfit(row, f"the tensor holds {found}, not {name}.", Tensor(found, spec.shape)) from None
        if code == "too_large":
            raise RowError(row, "the tensor's shape claims over 2 GiB, which is the limit.") from None
        raise Misfit(row, "these bytes are not a serialized tensor.", Fixed(bytes)) from None
    values = BytesArray(data, string_offsets, spec.dtype) if strings else data.view(spec.dtype)
    rank = len(spec.shape) if spec.shape is not None else int(ranks[0]) if len(ranks) else 0
    _expect_one_rank(ranks, rank)
    shapes = dimensions.reshape(len(ranks), rank)
    for axis, size in enumerate(spec.shape or ()):
        if size is not None and (shapes[:, axis] != size).any():
            row = int((shapes[:, axis] != size).argmax())
            problem = f"its shape is {tuple(shapes[row].tolist())}, not {spec.shape}."
            raise Misfit(row, problem, Tensor(spec.dtype))
    if rank == 0 or (spec.shape is not None and None not in spec.shape):
        return values.reshape((len(ranks), *(spec.shape or ())))
    if rank == 1 or (spec.shape is not None and None not in spec.shape[1:]):
        steps = values.reshape((int(shapes[:, 0].sum()), *(spec.shape or ())[1:]))
        return RaggedArray(steps, offsets_of(shapes[:, 0]))
    return shaped_rows(values, shapes)
