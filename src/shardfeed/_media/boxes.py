"""Moves boxes with their pictures. Boxes are clipped and never dropped, so lists beside them stay in step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray
from .._base.errors import SchemaError
from .cuts import Move

Numbers = Array | RaggedArray
# Fractions of a picture's size may stick out of it a little.
_LARGEST_FRACTION = 2


def moved_boxes(
    column: Numbers | BytesArray, move: Move, sizes: Array, order: str | None = None, units: str | None = None
) -> Numbers:
    """Move boxes of four numbers each, on pictures of these `sizes`. `order` and `units` are those of `sf.Boxes`."""
    values, owners = _flat(column, len(sizes), 4)
    boxes = values.reshape(-1, 4).astype(np.float64)
    rows = owners[::4]
    if units is None and look_like_fractions(boxes):
        raise SchemaError(
            "no box reaches past its picture's second pixel, so they may be fractions of its size and not pixels.",
            "Scale them to pixels, or say which they are: sf.Boxes(units='fractions') or 'pixels', in features=.",
        )
    if order == "xywh":
        boxes[:, 2:] += boxes[:, :2]
    places = [1, 0, 3, 2] if order == "yxyx" else [0, 1, 2, 3]
    moving = _moved_fractions if units == "fractions" else _moved
    boxes = moving(boxes[:, places], rows, move, sizes)[:, places]
    if order == "xywh":
        boxes[:, 2:] -= boxes[:, :2]
    return _refilled(column, boxes)


def moved_sides(columns: Sequence[Numbers | BytesArray], move: Move, sizes: Array) -> list[Numbers]:
    """Move boxes that are stored as four columns of fractions: their left, top, right and bottom sides."""
    sides, owners = zip(*(_flat(column, len(sizes), 1) for column in columns), strict=True)
    rows, *others = owners
    if not all(np.array_equal(own, rows) for own in others):
        raise SchemaError("the four lists of its boxes differ in length.")
    moved = _moved_fractions(np.column_stack(sides), rows, move, sizes)
    return [_refilled(column, side) for column, side in zip(columns, moved.T, strict=True)]


def may_be_fractions(values: Array) -> bool:
    return not (values >= _LARGEST_FRACTION).any()


def look_like_fractions(boxes: Array) -> bool:
    """Whether the boxes seem to be in fractions of their picture's size, and not in pixels."""
    # A box that a crop has left out has no area, and may lie anywhere on an edge, so it is no evidence.
    has_area = (boxes[:, 2:] != boxes[:, :2]).all(axis=1)
    return bool((boxes[has_area] % 1 > 0).any()) and may_be_fractions(boxes)


def _moved_fractions(fractions: Array, rows: Array, move: Move, sizes: Array) -> Array:
    most = np.nanmax(fractions, initial=0)
    if most > _LARGEST_FRACTION:
        raise SchemaError(f"its boxes should hold fractions of the image's size, but one has {most}.")
    # Each is (boxes, 4): the width, height, width and height of the box's picture.
    before, after = (
        np.broadcast_to(each, sizes.shape)[rows][:, [1, 0, 1, 0]] for each in (sizes, move.result)
    )
    moved: Array = _moved(fractions * before, rows, move, sizes) / after
    return moved


def _moved(corners: Array, rows: Array, move: Move, sizes: Array) -> Array:
    """Move (boxes, 4) of (left, top, right, bottom), where box `i` lies on the picture `rows[i]`.

    A crop from x=10 that is 50 wide, resized to 100, takes x=20 to (20 - 10) * 100 / 50 = 20 and x=70 to the
    edge.
    """
    points = corners.reshape(-1, 2, 2).astype(np.float64)  # (boxes, two corners, x and y)
    backwards = (points[:, 0] > points[:, 1]).any(axis=1)
    if backwards.any():
        raise SchemaError(
            f"expected boxes as (left, top, right, bottom), but found {corners[backwards.argmax()].tolist()}.",
            "If the last two are a width and a height, read them as sf.Boxes(order='xywh').",
        )
    mirrored = np.zeros(2, bool) if move.mirrored is None else move.mirrored
    # A move has (vertical, horizontal) for each picture. These have (boxes, 1, x and y).
    corner, extent, size, mirrored = (
        np.broadcast_to(each, sizes.shape)[rows, None, ::-1]
        for each in (move.corner, move.extent, move.result, mirrored)
    )
    points = ((points - corner) * size / extent).clip(0, size)
    # Mirroring also swaps the two corners, so that left stays left of right.
    return np.reshape(np.where(mirrored, size - points[:, ::-1], points), (-1, 4))


def _flat(column: Numbers | BytesArray, count: int, width: int) -> tuple[Array, Array]:
    """Return all values, flat, and the row of each. The column's last axis must hold boxes of `width` values."""
    if len(column) != count:
        raise SchemaError(f"it has {len(column):,} rows, but there are {count:,} images.")
    rows = np.arange(count)
    last = np.zeros(0, np.int64)  # The lengths found along the last axis.
    while isinstance(column, RaggedArray):
        lengths = np.diff(column.offsets)
        # A flat list holds one box after another, so any multiple of `width` counts as `width` itself.
        last = lengths % width + width if column.shapes is None else column.shapes[lengths > 0, -1]
        rows = rows.repeat(lengths)
        column = column.values[column.offsets[0] : column.offsets[-1]]
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "iuf":
        raise SchemaError(f"expected boxes as numbers, but found {column!r:.60}.")
    if column.ndim > 1 or not len(last):
        last = np.array([column.shape[-1] if column.ndim > 1 else 1])
    if width > 1 and column.size and (last != width).any():
        raise SchemaError("expected four values for each box: (left, top, right, bottom).")
    return column.reshape(-1), rows.repeat(column.size // max(len(rows), 1))


def _refilled(column: Numbers | BytesArray, values: Array) -> Numbers:
    """Return a column with the same nesting as this one, but with these values, as floats."""
    if isinstance(column, RaggedArray):
        inner = column.values[column.offsets[0] : column.offsets[-1]]
        return RaggedArray(_refilled(inner, values), column.offsets - column.offsets[0], column.shapes)
    return values.astype(np.float64 if column.dtype == np.float64 else np.float32).reshape(column.shape)
