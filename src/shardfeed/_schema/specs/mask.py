"""`Mask`: an encoded picture whose pixels are ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._arrays import Array, BytesArray, Column, RaggedArray
from ..codec import Codec
from ..lists import Lists
from ..spec import ShapeLike, Spec
from .image import checked_size
from .varlen import expect_length


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Mask(Spec):
    """A palette or grey picture as its ids: uint8 (height, width), or a wider type if the file has one.

    `size` is (height, width). Resizing takes the nearest pixel, so it makes no new ids.
    """

    size: tuple[int, int] | None = None

    def __init__(self, size: ShapeLike | None = None) -> None:
        self._set(size=None if size is None else checked_size(size))


class MaskCodec(Codec[Mask], of=Mask):
    is_item, media, dtype = True, "mask", np.dtype("uint8")

    def __init__(self, spec: Mask) -> None:
        self.spec, self.shape = spec, spec.size or (None, None)
        self.layout = "open" if spec.size is None else "dense"

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        expect_length(self, lists)
        return lists.typed(bytes)

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        from ..._media import IDS, decode_images

        return decode_images(strings, self.spec.size, IDS)

    def preview(self, data: bytes) -> Array | None:
        from ..._media import IDS, BadImage, decode_image

        try:
            return decode_image(data, mode=IDS).astype(np.uint8)
        except BadImage:
            return None
