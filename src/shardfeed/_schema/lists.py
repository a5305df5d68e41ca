"""What the native parser gives for one key: a list of values for each row. They get their types and shapes here."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, RaggedArray, first_true, row_of
from .._base.errors import FeatureError, RowError
from .dtypes import DType, NumberType, dtype_name, is_string
from .spec import Default, Shape, known_sizes

# From this many values on, as with token ids, checking just their range saves several passes and their fresh pages.
_MANY_VALUES = 4096


class Lists(NamedTuple):
    """The parser's answer to one request. The float rows [1, 2], [] and [3] are values [1, 2, 3] at [0, 2, 2, 3]."""

    values: Array  # float32, int64, or the strings' bytes end to end.
    rows: int
    row_offsets: Array | None  # None if every row has `longest_row` values.
    longest_row: int  # It is -1 where there are offsets, and so is `longest_string`.
    string_offsets: Array | None  # None if every string has `longest_string` bytes.
    longest_string: int
    absent_rows: Array | None
    step_offsets: Array | None  # For a feature list: which rows belong to each record.
    ceiling: int | None = None  # Seen as unsigned, no integer among the values is above it.

    @classmethod
    def of_strings(cls, data: Array, offsets: Array) -> Lists:
        """Make lists that have one string in each row."""
        return cls(data, len(offsets) - 1, None, 1, offsets, -1, None, None)

    def offsets(self) -> Array:
        """Return where each row starts among the values (or strings), and where the last ends."""
        return np.arange(self.rows + 1) * self.longest_row if self.row_offsets is None else self.row_offsets

    def total(self) -> int:
        """Return how many values (or strings) all the rows have."""
        return self.rows * self.longest_row if self.row_offsets is None else int(self.row_offsets[-1])

    def strings(self) -> Array:
        """Return the offsets of the strings among the bytes."""
        if self.string_offsets is None:
            return np.arange(self.total() + 1) * self.longest_string
        return self.string_offsets

    def in_rows(self, rows: int, length: int) -> Lists:
        """Return the same values, cut into `rows` rows of this length."""
        return self._replace(rows=rows, row_offsets=None, longest_row=length, absent_rows=None)

    def are_below(self, limit: int) -> bool:
        """Whether the values are known to be integers from 0 to below `limit`. It saves a pass over them."""
        return self.ceiling is not None and self.ceiling < min(limit, 2**63)

    def typed(self, dtype: DType) -> Array | BytesArray:
        """Return all values, flat, as `dtype`. One that does not fit raises `RowError`."""
        if is_string(dtype):
            if self.string_offsets is None and (size := self.longest_string) > 0:
                return BytesArray(self.values, size, dtype, (len(self.values) // size,))
            return BytesArray(self.values, self.strings(), dtype)
        if self.values.dtype == dtype:
            return self.values
        if dtype == np.uint64:
            return self.values.view(dtype)  # TFDS and others store the bit pattern.
        if dtype.kind in "iu" and self.are_below(np.iinfo(dtype.name).max + 1):
            return _pooled_copy(self.values, dtype)
        values, misfit = narrowed(self.values, dtype)
        if misfit is not None:
            problem = f"the value {self.values[misfit]} does not fit {dtype}."
            raise RowError(row_of(self.offsets(), misfit), problem, f"Read it as {self.values.dtype}.")
        return values

    def raw(self, dtype: NumberType) -> tuple[Array, Array]:
        """Return the strings' bytes as numbers, and the rows' offsets among those."""
        offsets = self.strings()[self.offsets()]
        if (row := first_true(offsets[1:] % dtype.itemsize != 0)) is not None:
            problem = f"{offsets[row + 1] - offsets[row]:,} bytes are not a whole number of {dtype} values."
            raise RowError(row, problem, "Check the dtype.")
        return self.values.view(dtype), offsets // dtype.itemsize

    def dense(
        self, values: Array | BytesArray, shape: tuple[int, ...], default: Default
    ) -> Array | BytesArray:
        """Shape the flat `values` of the rows that are present, and put the default in the other rows."""
        if self.absent_rows is None:
            return values.reshape((self.rows, *shape))
        filler = np.array(default, object if isinstance(values, BytesArray) else values.dtype)
        filler = np.broadcast_to(filler, math.prod(shape))
        if isinstance(values, BytesArray):
            extra = BytesArray.from_list(filler)
            offsets = np.concatenate([values.offsets, extra.offsets[1:] + values.offsets[-1]])
            values = BytesArray(np.concatenate([values.data, extra.data]), offsets, values.dtype)
        else:
            values = np.concatenate([values, filler])
        present = np.ones(self.rows, bool)
        present[self.absent_rows] = False
        # The default is now one extra row, after the present ones. Present [T, F, T] picks the rows [0, 2, 1].
        count = self.rows - len(self.absent_rows)
        picks = np.where(present, np.cumsum(present) - 1, count)
        return values.reshape((count + 1, *shape))[picks]


def _pooled_copy(values: Array, dtype: NumberType) -> Array:
    result = _core.pooled_bytes(values.size * dtype.itemsize).view(dtype).reshape(values.shape)
    result[...] = values
    return result


def narrowed(values: Array, dtype: NumberType) -> tuple[Array, int | None]:
    """Convert numbers to another type. Also return the flat index of the first that changes, or None.

    A float that is merely rounded does not count as changed.
    """
    if values.dtype.kind in "iu" and dtype.kind in "iu" and values.size >= _MANY_VALUES:
        limits = np.iinfo(dtype.name)
        if limits.min <= int(values.min()) and int(values.max()) <= limits.max:
            return _pooled_copy(values, dtype), None
    source = values.real if values.dtype.kind == "c" and dtype.kind != "c" else values
    with np.errstate(all="ignore"):
        result = source.astype(dtype)
        if {values.dtype.kind, dtype.kind} & set("mMV") and "bfloat16" not in (values.dtype.name, dtype.name):
            # Times and opaque bytes must survive the way back.
            wrong = (result.astype(values.dtype) != values) & (values == values)  # NaT equals nothing.
        elif dtype.kind in "iub" or values.dtype.kind in "iub":
            # So must integers. One that wraps round survives it too, but changes its sign.
            wrong = (result.real.astype(values.dtype) != values) | ((result.real < 0) != (source < 0))
        else:
            # A float may be rounded, but must not overflow or lose its imaginary part.
            wrong = np.isinf(result) & ~np.isinf(source)
            if source is not values:
                wrong |= values.imag != 0
    return result, first_true(wrong)


@contextlib.contextmanager
def faults_by_row(offsets: Array, noun: str) -> Iterator[None]:
    """Turn a fault in a flat item into one in the row that holds it."""
    try:
        yield
    except RowError as error:
        row = row_of(offsets, error.row)
        error.row, error.problem = row, f"{noun} {error.row - offsets[row]}: {error.problem}"
        raise


@contextlib.contextmanager
def faults_of(name: str) -> Iterator[None]:
    """Give a fault in a row the name of its feature."""
    try:
        yield
    except RowError as error:
        raise FeatureError(name, error.row, error.problem, error.advice) from None


def by_shape(
    values: Array | BytesArray, offsets: Array, shape: Shape | None, shape_lists: Sequence[Lists]
) -> RaggedArray:
    """Cut flat values into rows, shaped by their own shape features where they have them, and otherwise by `shape`.

    `shapes` below is (rows, rank). A row of 6 values and no stored shape becomes (3, 2) if `shape` is (None,
    2).
    """
    counts = np.diff(offsets)
    shapes = _stored_shapes(shape_lists) if shape_lists else None
    unshaped = np.ones(len(counts), bool) if shapes is None else shapes[:, 0] < 0
    if shapes is not None and shape is not None and shapes.shape[1] != len(shape):
        expect_one_rank(np.where(unshaped, len(shape), shapes.shape[1]), len(shape))
    if shapes is None or unshaped.any():
        if not len(counts):  # With no rows, an unknown shape does no harm.
            shape = shape or (None,)
        if shape is None:
            raise RowError(int(unshaped.argmax()), "the feature that holds its shape is absent.")
        step = math.prod(known_sizes(shape))
        if not shape_lists and shape[0] is None and step:
            if (row := first_true(counts % step != 0)) is not None:
                raise RowError(row, f"{counts[row]:,} values do not make whole steps of shape {shape[1:]}.")
            return RaggedArray(values.reshape((len(values) // step, *known_sizes(shape))), offsets // step)
        implied = np.empty((len(counts), len(shape)), np.int64)
        for axis, size in enumerate(shape):
            implied[:, axis] = counts // max(step, 1) if size is None else size
        shapes = implied if shapes is None else np.where(unshaped[:, None], implied, shapes)
    if (row := first_true(shapes.prod(axis=1, dtype=np.float64) != counts)) is not None:
        found = tuple(shapes[row].tolist())
        if isinstance(values, BytesArray):
            raise RowError(row, f"{counts[row]:,} values do not fill the shape {found}.")
        raise wrong_size(row, int(counts[row]) * values.dtype.itemsize, values.dtype, found)
    return RaggedArray(values, offsets, shapes)


def _stored_shapes(shape_lists: Sequence[Lists]) -> Array | None:
    """Read the shape features as (rows, rank), with -1 where a row has none. Return None if no row has one."""
    columns = []
    for lists in shape_lists:
        values, offsets = lists.values, lists.offsets()
        if values.dtype == np.uint8:
            offsets = lists.strings()[offsets]
            if (row := first_true(offsets[1:] % 4 != 0)) is not None:
                raise RowError(row, "its shape is not raw int32 or int64.")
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
    if (row := first_true(ranks != rank)) is not None:
        raise RowError(row, f"it has {ranks[row]} dimensions, but {rank} were expected.")


def wrong_size(row: int, size: int, dtype: NumberType, shape: tuple[int, ...]) -> RowError:
    """Return the error for `size` bytes that do not fill a shape. It suggests the dtype that would, if any."""
    count = math.prod(shape)
    problem = f"{size:,} bytes, but {dtype_name(dtype)} {shape} needs {count * dtype.itemsize:,}."
    widths = {1: "uint8", 2: "float16", 4: "float32", 8: "float64"}
    if dtype.kind == "i":
        widths |= {2: "int16", 4: "int32", 8: "int64"}
    if count and size % count == 0 and size // count in widths:
        return RowError(row, problem, f"{widths[size // count]} fits exactly.")
    return RowError(row, problem, "Check the shape and dtype. If it is an encoded image, use sf.Image.")
