"""`Boxes`: places on a picture, which follow it."""

from __future__ import annotations

from dataclasses import KW_ONLY, replace

import numpy as np

from ..._arrays import BytesArray, Column, SparseArray
from ..._base.errors import SchemaError, UsageError
from ..codec import Misread, Request, codec_of
from ..dtypes import BYTES, is_string, key_bytes
from ..lists import Lists
from ..spec import Schema, ShapeLike, Spec
from .marked import MarkedCodec
from .media import checked_picture_name, checked_size
from .plain import Fixed, Raw, VarLen, expect_length

_DEFAULT_NUMBERS = VarLen("float32", shape=(4,))


class Boxes(Spec):
    """Boxes on a picture, as float32 (boxes, 4): (left, top, right, bottom) in pixels.

    They follow their picture through transforms, and to its `size`.

        ds = sf.open("data/", features={"image": sf.Image((512, 512)), "boxes": sf.Boxes(order="xywh")})

    - `of` names the picture, if there are several.
    - `order` may also be "yxyx", or "xywh" for a corner, a width and a height.
    - `units` is "pixels", or "fractions" of the picture's size. Without it, boxes that look like fractions are refused.
    - `drawn_at` is the (height, width) that the pixels count in, if that is not the file's own.
    - `stored` is the spec of the numbers, which opening finds out.
    """

    stored: Spec | None = None
    _: KW_ONLY
    of: str | None = None
    order: str | None = None
    units: str | None = None
    drawn_at: tuple[int, int] | None = None

    def __init__(
        self,
        stored: Spec | None = None,
        *,
        of: str | None = None,
        order: str | None = None,
        units: str | None = None,
        drawn_at: ShapeLike | None = None,
    ) -> None:
        if stored is not None and not (isinstance(stored, Spec) and _holds_numbers(stored)):
            raise UsageError(
                f"Boxes takes the spec of plain numbers, not {stored!r:.80}.", "Name a picture with of=."
            )
        if order not in (None, "xyxy", "yxyx", "xywh"):
            raise UsageError(f"order must be 'xyxy', 'yxyx' or 'xywh', not {order!r}.")
        if units not in (None, "pixels", "fractions"):
            raise UsageError(f"units must be 'pixels' or 'fractions', not {units!r}.")
        self._set(stored=None if stored == _DEFAULT_NUMBERS else stored)
        self._set(of=checked_picture_name(of), order=order, units=units)
        self._set(drawn_at=None if drawn_at is None else checked_size(drawn_at))

    def _comparable(self) -> Spec:
        return replace(self, order=self.order or "xyxy", units=self.units or "pixels")


def _holds_numbers(spec: Spec) -> bool:
    codec = codec_of(spec)
    return not (is_string(codec.dtype) or codec.item.media or codec.layout == "sparse")


class BoxesCodec(MarkedCodec[Boxes], of=Boxes):
    """Reads boxes as the plain numbers that they are stored as."""

    def __init__(self, spec: Boxes) -> None:
        super().__init__(spec, spec.stored or _DEFAULT_NUMBERS)

    def with_role(self, plain: Spec) -> Spec:
        return replace(self.spec, stored=plain)

    def reading(self, stored: Spec) -> Spec:
        """Take the numbers' spec from `stored`. Numbers of any type can be boxes, even in one flat list."""
        if isinstance(stored, ResizedBoxes):
            stored = stored.boxes
        if isinstance(stored, Boxes):
            return replace(
                stored, **{name: value for name, value in vars(self.spec).items() if value is not None}
            )
        if self.spec.stored is not None or not _holds_numbers(stored):
            return self.spec
        codec = codec_of(stored)
        if codec.shape is None or codec.shape_keys or codec.shape[-1:] == (4,):
            return self.with_role(stored)
        if codec.plain and len(codec.shape) == 1 and (codec.shape[0] or 0) % 4 == 0:
            return self.with_role(
                Raw(codec.dtype, (None, 4)) if codec.form == "raw" else VarLen(codec.dtype, shape=4)
            )
        raise Misread(
            f"is {stored!r}, which does not have four numbers for each box.", "Store the rest apart."
        )


class ResizedBoxes(Spec):
    """Boxes whose picture is read at another size than they were drawn at. Only opening makes these.

    `size` is None for the file's own. The header of the file under the key `picture` tells that size.
    """

    boxes: Boxes
    picture: str
    size: tuple[int, int] | None
    upright: bool

    def __init__(
        self, boxes: Boxes, picture: str, size: ShapeLike | None = None, upright: bool = True
    ) -> None:
        self._set(
            boxes=boxes, picture=picture, size=None if size is None else checked_size(size), upright=upright
        )


class ResizedBoxesCodec(MarkedCodec[ResizedBoxes], of=ResizedBoxes, exported=False):
    """Reads boxes, and scales them to their picture's size as it parses."""

    def __init__(self, spec: ResizedBoxes) -> None:
        super().__init__(spec, spec.boxes)
        self.form = None  # What is stored is not what it gives, so it cannot be read in pieces.
        self.dtype = np.dtype("float64" if self.dtype == np.float64 else "float32")
        self._needs_file = None in (spec.size, spec.boxes.drawn_at)

    def with_role(self, plain: Spec) -> Spec:
        """Give plain boxes at the new size, since values that were read have been scaled already."""
        return replace(self.spec.boxes, stored=plain, drawn_at=self.spec.size)

    def requests(self, name: str, known: Schema) -> list[Request]:
        file = [Request(key_bytes(self.spec.picture), BYTES)] if self._needs_file else []
        return [*super().requests(name, known), *file]

    def build(self, lists: Lists, *others: Lists) -> Column:
        from ..._media.batch import sizes_of
        from ..._media.boxes import moved_boxes
        from ..._media.cuts import Move

        spec = self.spec
        boxes = spec.boxes
        file_sizes = np.zeros(2, np.int64)
        if self._needs_file:
            *rest, files = others
            expect_length(codec_of(Fixed(bytes)), files)
            others = tuple(rest)
            file_sizes = sizes_of(BytesArray(files.values, files.strings()), spec.upright)
        column = super().build(lists, *others)
        assert not isinstance(column, SparseArray)
        before = np.broadcast_to(boxes.drawn_at or file_sizes, (len(column), 2))
        after = np.broadcast_to(spec.size or file_sizes, (len(column), 2))
        try:
            return moved_boxes(column, Move.stretch(before, after), before, boxes.order, boxes.units)
        except SchemaError as error:
            problem = f"The boxes of {spec.picture!r} cannot follow it to its size: {error.problem}"
            raise SchemaError(problem, error.advice) from None
