"""Giving flat values the shapes that a spec, or another feature, says that they have."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray, row_of
from .._base.errors import RowError
from .dtypes import NumberType, dtype_name
from .lists import Lists
from .spec import Shape, known_sizes


def by_shape(
    values: Array | BytesArray, offsets: Array, shape: Shape | None, shape_lists: Sequence[Lists]
) -> RaggedArray:
    """Rows shaped by their own shape features where they have them, and otherwise by `shape`."""
    counts = np.diff(offsets)
    shapes = _stored_shapes(shape_lists) if shape_lists else None
    unshaped = np.ones(len(counts), bool) if shapes is None else shapes[:, 0] < 0
    if shapes is not None and shape is not None and shapes.shape[1] != len(shape):
        expect_one_rank(np.where(unshaped, len(shape), shapes.shape[1]), len(shape))
    if shapes is None or unshaped.any():
        shape = shape if len(counts) else shape or (None,)
        if shape is None:
            raise RowError(int(unshaped.argmax()), "the feature that holds its shape is absent.")
        step = math.prod(known_sizes(shape))
        if not shape_lists and shape[0] is None and step:
            if (counts % step).any():
                row = int((counts % step != 0).argmax())
                raise RowError(row, f"{counts[row]:,} values do not make whole steps of shape {shape[1:]}.")
            return RaggedArray(values.reshape((len(values) // step, *known_sizes(shape))), offsets // step)
        implied = np.empty((len(counts), len(shape)), np.int64)
        for axis, size in enumerate(shape):
            implied[:, axis] = counts // max(step, 1) if size is None else size
        shapes = implied if shapes is None else np.where(unshaped[:, None], implied, shapes)
    wrong = shapes.prod(axis=1, dtype=np.float64) != counts
    if wrong.any():
        row = int(wrong.argmax())
        found = tuple(shapes[row].tolist())
        if isinstance(values, BytesArray):
            raise RowError(row, f"{counts[row]:,} values do not fill the shape {found}.")
        raise wrong_size(row, int(counts[row]) * values.dtype.itemsize, values.dtype, found)
    return RaggedArray(values, offsets, shapes)


def _stored_shapes(shape_lists: Sequence[Lists]) -> Array | None:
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
        expect_one_rank(np.where(ranks > 0, ranks, rank), rank)
        if (values < 0).any():
            raise RowError(row_of(offsets, int(values.argmin())), "its shape has a negative dimension.")
        column = np.full((len(ranks), rank), -1, np.int64)
        column[ranks > 0] = values.reshape(-1, rank)
        columns.append(column)
    shapes = np.hstack(columns)
    shapes[(shapes < 0).any(axis=1)] = -1
    return shapes


def expect_one_rank(ranks: Array, rank: int) -> None:
    if (ranks != rank).any():
        row = int((ranks != rank).argmax())
        raise RowError(row, f"it has {ranks[row]} dimensions, but {rank} were expected.")


def wrong_size(row: int, size: int, dtype: NumberType, shape: tuple[int, ...]) -> RowError:
    count = math.prod(shape)
    problem = f"{size:,} bytes, but {dtype_name(dtype)} {shape} needs {count * dtype.itemsize:,}."
    widths = {1: "uint8", 2: "float16", 4: "float32", 8: "float64"}
    if dtype.kind == "i":
        widths |= {2: "int16", 4: "int32", 8: "int64"}
    if count and size % count == 0 and size // count in widths:
        return RowError(row, problem, f"{widths[size // count]} fits exactly.")
    return RowError(row, problem, "Check the shape and dtype. If it is an encoded image, use sf.Image.")
