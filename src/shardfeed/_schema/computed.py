"""Columns that a user's function computes: the form that its first result sets, and the spec for that form."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, SparseArray, offsets_of, row_shapes, shaped_rows
from .._arrays.plain import as_column
from .._base.errors import SchemaError
from .codec import codec_of
from .dtypes import DType, dtype_name, is_string
from .roles import follower_in
from .spec import Shape, Spec, known_sizes
from .specs import Boxes, Json, Mask, sparse_spec, spec_for
from .specs.json import json_of
from .specs.marked import MaskArray, PaddingMark

_SAME_EVERY_TIME = (
    "Give it one type for all rows, as with astype. For rows that differ in length, return a list of them."
)


class ComputedForm(NamedTuple):
    """The layout, type and row shape of a computed column. Its first result sets them for all later ones.

    A None in `shape` is an axis that varies. Ragged rows vary in their first axis alone, or else in all.
    """

    layout: Literal["dense", "ragged", "sparse", "json"]
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        if self.layout == "json":
            return "JSON"
        return f"{dtype_name(self.dtype)} with rows of shape {self.shape}"

    @classmethod
    def of(cls, result: Any) -> ComputedForm:
        """Return the form that a function's first result sets.

        A list of lists or arrays counts as ragged even if these few are alike, since later ones need not be.

        Rows of two axes, such as boxes or sound, keep the width that these share. Larger ones may vary in all.
        """
        if _holds_objects(result):
            return cls("json", str, ())
        column = _as_column(result)
        form = _form_of(column)
        if not isinstance(result, list | tuple) or not form.shape or isinstance(column, SparseArray):
            return form
        if len(form.shape) == 2:
            widths = {width for length, width, *_ in row_shapes(column).tolist() if length}
            if len(widths) == 1:
                return cls("ragged", form.dtype, (None, *widths))
        return cls("ragged", form.dtype, (None,) * len(form.shape))

    def column(self, result: Any) -> Column:
        """Convert a result to this form, as parsing would give it. One that does not fit raises `SchemaError`."""
        if self.layout == "json":
            try:
                return BytesArray.from_list([json_of(value) for value in result])
            except ValueError as error:
                raise SchemaError(f"{error}.") from None
        column = _as_column(result)
        if self.layout == "ragged" and not isinstance(column, SparseArray):
            column = self._as_ragged(column)
        if (found := _form_of(column)) != self:
            raise SchemaError(f"it is {found} for some rows, and was {self} for the first.", _SAME_EVERY_TIME)
        return column

    def _as_ragged(self, column: Any) -> Column:
        """Make a column ragged, even if its rows happen to be alike. Empty lists take this form's type and rank."""
        if not isinstance(column, RaggedArray) and len(column.shape) < 2:
            return cast(Column, column)
        shapes = row_shapes(column)
        values = _flat(column)
        if not len(values):
            values = _no_values(self.dtype)
            shapes = np.pad(shapes, [(0, 0), (0, max(len(self.shape) - shapes.shape[1], 0))])
        inner = known_sizes(self.shape[1:])
        is_alike = shapes.shape[1] == 1 + len(inner) and (shapes[shapes[:, 0] > 0, 1:] == inner).all()
        if None in self.shape[1:] or not is_alike:
            return shaped_rows(values, shapes)
        return RaggedArray(values.reshape((int(shapes[:, 0].sum()), *inner)), offsets_of(shapes[:, 0]))


def _no_values(dtype: DType) -> Array | BytesArray:
    if isinstance(dtype, type):
        return BytesArray(np.zeros(0, np.uint8), np.zeros(1, np.int64), dtype)
    return np.zeros(0, dtype)


def _holds_objects(result: Any) -> bool:
    """Whether a result has dicts, at any depth of lists. Only JSON can hold those."""
    rows = result.tolist() if getattr(result, "dtype", None) == np.dtype(object) else result
    return isinstance(rows, list | tuple) and any(
        isinstance(row, dict) or _holds_objects(row) for row in rows
    )


def _as_column(result: Any) -> Column:
    if isinstance(result, SparseArray):
        return result
    # A model's output may be on a device, and may have a gradient.
    column = as_column(result.detach().cpu().numpy() if hasattr(result, "detach") else result)
    if isinstance(column, RaggedArray) and isinstance(column.values, RaggedArray):
        raise SchemaError("it holds ragged lists of lists.", "Pad or flatten the inner ones.")
    return np.ascontiguousarray(column) if isinstance(column, np.ndarray) else column


def _flat(column: Any) -> Any:
    if isinstance(column, RaggedArray):
        column = column.values[column.offsets[0] : column.offsets[-1]]
    return column.reshape((math.prod(column.shape),))


def _form_of(column: Column) -> ComputedForm:
    if isinstance(column, SparseArray):
        return ComputedForm("sparse", column.dtype, (column.size,))
    if not isinstance(column, RaggedArray):
        return ComputedForm("dense", column.dtype, column.shape[1:])
    if column.shapes is not None:
        return ComputedForm("ragged", column.dtype, (None,) * column.shapes.shape[1])
    assert not isinstance(column.values, RaggedArray)
    return ComputedForm("ragged", column.dtype, (None, *column.values.shape[1:]))


def computed_spec(name: str, form: ComputedForm, replaced: Spec | None = None) -> Spec:
    """Return the spec for a computed feature. It keeps the role of the spec that it `replaced`, if its form allows."""
    if form.layout == "json":
        return Json()
    if form.layout == "sparse":
        return sparse_spec(name, form.dtype, form.shape[0] or 0)
    if None in form.shape[1:]:  # Each row has a shape of its own, which overrules the zeros.
        spec = spec_for(form.dtype, (None, *(0 for _ in form.shape[1:])), f"{name}/shape")
    else:
        spec = spec_for(form.dtype, form.shape)
    if replaced is None or is_string(form.dtype):
        return spec
    follower = follower_in(replaced)
    if isinstance(follower, Mask) and len(form.shape) >= 2:
        return MaskArray(spec, of=follower.of)
    if isinstance(follower, Boxes) and form.shape[-1:] == (4,):
        with_role = codec_of(replaced).with_role(spec)
        return with_role if isinstance(with_role, Boxes) else replace(follower, stored=spec)
    return codec_of(replaced).with_role(spec) if isinstance(replaced, PaddingMark) else spec
