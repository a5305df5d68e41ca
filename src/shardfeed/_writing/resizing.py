"""The transform behind `--size`. It takes and gives pictures as files, so a JPEG stays a JPEG."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._arrays import Array, Batch, BytesArray, Column, RaggedArray, SparseArray
from .._base.errors import SchemaError
from .._media import BadImage, saving, stored
from .._media.boxes import may_be_fractions, moved_boxes
from .._media.cuts import Move
from .._media.modes import SEVERAL_FRAMES
from .._media.picture import Size
from .._schema.decode import strings_of
from .._schema.specs import Boxes, Image, Mask, Spec
from .._schema.specs.media import is_upright

# The side that stands for no picture, before and after. Boxes on that are neither scaled nor clipped.
_NO_PICTURE = 2**30


@dataclass(frozen=True)
class Resizing:
    """A transform that resizes the picture `files` of a batch, and moves the boxes and sides that go with them."""

    size: Size
    keep_aspect: bool
    quality: int
    files: Mapping[str, Image | Mask]
    boxes: Mapping[str, tuple[Spec, str]]  # Each one's spec and picture.
    # For each feature that may hold one side of a picture: that picture, and its axis.
    sides: Mapping[str, tuple[str, int]]
    places: tuple[str, ...]  # Numbers that stay as they are, which is right only for fractions.

    def __call__(self, batch: Batch, faults: dict[int, str]) -> Batch:
        """Give the features that change. `faults` gets the reason for each row whose picture cannot be resized."""
        changes: Batch = {}
        moves: dict[str, Move] = {}
        for name in self.files:
            changes[name], moves[name] = self._pictures(name, batch[name], faults)
        for name, (spec, picture) in self.boxes.items():
            changes[name] = _boxes(name, spec, batch[name], moves[picture])
        for name, (picture, axis) in self.sides.items():
            changes[name] = _sides(batch[name], moves[picture], axis)
        if any((move.extent != move.result).any() for move in moves.values()):
            for name in self.places:
                _expect_fractions(name, batch[name])
        return changes

    def _pictures(self, name: str, column: Column, faults: dict[int, str]) -> tuple[RaggedArray, Move]:
        """Resize each record's list of files, and tell what became of the size of its last."""
        assert isinstance(column, RaggedArray)
        strings, rows = strings_of(column)
        files = []
        # Each of these has the shape (records, 2), for a height and a width.
        before, after = np.full((2, len(column), 2), _NO_PICTURE)
        for row, data in zip(rows.tolist(), strings, strict=True):
            try:
                if data:  # An empty string stands for no picture.
                    data, before[row], after[row] = self._picture(self.files[name], data)
            except BadImage as error:
                faults.setdefault(row, f"in {name!r}, {error}")
            files.append(data)
        return RaggedArray(BytesArray.from_list(files), column.offsets), Move.stretch(before, after)

    def _picture(self, spec: Image | Mask, data: bytes) -> tuple[bytes, Size, Size]:
        """Give one file resized, with its old size and its new one."""
        own = saving.size_of(data, is_upright(spec))
        size = saving.covering(own, self.size) if self.keep_aspect else self.size
        if size == own:
            return data, own, size
        if isinstance(spec, Image) and spec.mode is None and stored.has_later_frames(data):
            raise BadImage(SEVERAL_FRAMES)
        return saving.resized(data, size, is_upright(spec), isinstance(spec, Mask), self.quality), own, size


def _boxes(name: str, spec: Spec, column: Column, move: Move) -> Column:
    assert isinstance(spec, Boxes) and not isinstance(column, SparseArray)
    if spec.drawn_at is not None:
        has_picture = move.extent != _NO_PICTURE
        move = Move.stretch(np.where(has_picture, spec.drawn_at, _NO_PICTURE), move.result)
    try:
        return moved_boxes(column, move, move.extent, spec.order, spec.units)
    except SchemaError as error:
        raise SchemaError(f"--size cannot move {name!r}: {error.problem}", error.advice) from None


def _sides(column: Column, move: Move, axis: int) -> RaggedArray:
    """Update a feature such as `height`, where it is one number that held the picture's old side.

    Any other may be the height of something else.
    """
    assert isinstance(column, RaggedArray)
    rows = np.arange(len(column)).repeat(column.lengths)
    was_side = (column.lengths[rows] == 1) & (column.values == move.extent[rows, axis])
    return RaggedArray(np.where(was_side, move.result[rows, axis], np.asarray(column.values)), column.offsets)


def _expect_fractions(name: str, column: Column) -> None:
    while isinstance(column, RaggedArray):
        column = column.values
    values: Array = np.asarray(column)
    if not may_be_fractions(values):
        raise SchemaError(
            f"{name!r} looks like places in pixels, and nothing says how they follow a picture that --size changes.",
            f"For boxes, add --feature \"{name}=Boxes()\", with order='xywh' or 'yxyx' if need be. To keep the numbers "
            "as they are, give them their present spec in --feature. To leave them out, use --select.",
        )
