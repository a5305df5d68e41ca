"""Moving boxes with their pictures. They are clipped and never dropped, so lists beside them stay in step."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray
from .._base.errors import SchemaError, UsageError, listing, warn
from .._media.cuts import Move

Numbers = Array | RaggedArray
_SIDES = ("xmin", "ymin", "xmax", "ymax")


def box_groups(names: Sequence[str], known: Collection[str]) -> list[tuple[str, ...]]:
    """A feature of corners by itself, or the Object Detection API's four lists, which their prefix can name."""
    groups: dict[tuple[str, ...], None] = {}
    for name in names:
        prefix = name[:-4] if name.endswith(_SIDES) else name.removesuffix("/") + "/"
        sides = tuple(prefix + side for side in _SIDES)
        if name in sides and not set(sides) <= set(names):
            raise UsageError(f"boxes has {name!r}, so it needs all of {listing(sides)}.")
        groups[sides if name in sides or (name not in known and sides[0] in known) else (name,)] = None
    return list(groups)


def moved_boxes(columns: Sequence[Numbers | BytesArray], move: Move, sizes: Array) -> list[Numbers]:
    """One list of (left, top, right, bottom) in pixels, or four of fractions of the width and height."""
    if len(columns) == 1:
        values, owners = _flat(columns[0], len(sizes), 4)
        corners = values.reshape(-1, 4)
        # One that an earlier crop left out has no area, and may lie anywhere on an edge.
        if (corners[:, 2:] > corners[:, :2]).all(axis=1).any() and values.max() <= 1 and (values % 1).any():
            warn(
                "No box reaches past its picture's first pixel. boxes= takes pixels, so scale fractions first."
            )
        return [_refilled(columns[0], _moved(corners, owners[::4], move, sizes))]
    sides, (rows, *others) = zip(*(_flat(column, len(sizes), 1) for column in columns), strict=True)
    if not all(np.array_equal(own, rows) for own in others):
        raise SchemaError("the four lists of its boxes differ in length.")
    fractions = np.column_stack(sides)
    if (most := np.nanmax(fractions, initial=0)) > 2:
        raise SchemaError(f"its four lists should hold fractions of the image's size, but one has {most}.")
    before, after = (
        np.broadcast_to(each, sizes.shape)[rows][:, [1, 0, 1, 0]] for each in (sizes, move.result)
    )
    moved = _moved(fractions * before, rows, move, sizes) / after
    return [_refilled(column, side) for column, side in zip(columns, moved.T, strict=True)]


def _moved(corners: Array, rows: Array, move: Move, sizes: Array) -> Array:
    points = corners.reshape(-1, 2, 2).astype(np.float64)
    if (backwards := (points[:, 0] > points[:, 1]).any(axis=1)).any():
        raise SchemaError(
            f"expected boxes as (left, top, right, bottom), but found {corners[backwards.argmax()].tolist()}.",
            "If the last two are a width and a height, add the first two to them.",
        )
    mirrored = np.zeros(2, bool) if move.mirrored is None else move.mirrored
    corner, extent, size, mirrored = (
        np.broadcast_to(each, sizes.shape)[rows, None, ::-1]
        for each in (move.corner, move.extent, move.result, mirrored)
    )
    points = ((points - corner) * size / extent).clip(0, size)
    return np.reshape(np.where(mirrored, size - points[:, ::-1], points), (-1, 4))


def _flat(column: Numbers | BytesArray, count: int, width: int) -> tuple[Array, Array]:
    """All values, and the row of each. They come in runs of `width`."""
    if len(column) != count:
        raise SchemaError(f"it has {len(column):,} rows, but there are {count:,} images.")
    rows, last = np.arange(count), np.zeros(0, np.int64)
    while isinstance(column, RaggedArray):
        lengths = np.diff(column.offsets)
        # A flat list holds one box after another.
        last = lengths % width + width if column.shapes is None else column.shapes[lengths > 0, -1]
        rows, column = rows.repeat(lengths), column.values[column.offsets[0] : column.offsets[-1]]
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "iuf":
        raise SchemaError(f"expected boxes as numbers, but found {column!r:.60}.")
    if column.ndim > 1 or not len(last):
        last = np.array(column.shape[1:][-1:] or [1])
    if width > 1 and column.size and (last != width).any():
        raise SchemaError("expected four values for each box: (left, top, right, bottom).")
    return column.reshape(-1), rows.repeat(column.size // max(len(rows), 1))


def _refilled(column: Numbers | BytesArray, values: Array) -> Numbers:
    if isinstance(column, RaggedArray):
        inner = column.values[column.offsets[0] : column.offsets[-1]]
        return RaggedArray(_refilled(inner, values), column.offsets - column.offsets[0], column.shapes)
    return values.astype(np.float64 if column.dtype == np.float64 else np.float32).reshape(column.shape)
