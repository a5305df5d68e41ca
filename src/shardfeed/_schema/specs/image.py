"""`Image`: an encoded picture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..._arrays import Array, BytesArray, Column, RaggedArray
from ..._base.errors import UsageError, whole_number
from ..codec import Codec
from ..lists import Lists
from ..spec import Shape, ShapeLike, Spec, is_several
from .varlen import expect_length

IMAGE_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Image(Spec):
    """An encoded image, as uint8 (height, width, channels). `size` is (height, width).

    `upright` applies EXIF rotation. TensorFlow does not, so boxes and masks usually assume none.
    """

    size: tuple[int, int] | None = None
    mode: str = "RGB"
    _: KW_ONLY
    upright: bool = False

    def __init__(self, size: ShapeLike | None = None, mode: str = "RGB", *, upright: bool = False) -> None:
        if mode not in IMAGE_CHANNELS:
            raise UsageError(f"mode must be one of {', '.join(IMAGE_CHANNELS)}, not {mode!r}.")
        self._set(mode=mode, upright=upright)
        if size is not None:
            sides = tuple(size) if is_several(size) else (size, size)
            if len(sides) != 2:
                raise UsageError(f"size must be (height, width), not {size!r}.")
            self._set(size=tuple(whole_number("size", side, 1) for side in sides))


class ImageCodec(Codec[Image], of=Image):
    is_item, media, dtype = True, "picture", np.dtype("uint8")

    def __init__(self, spec: Image) -> None:
        self.spec, self.shape = spec, (*(spec.size or (None, None)), IMAGE_CHANNELS[spec.mode])
        self.layout = "open" if spec.size is None else "dense"

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        expect_length(self, lists)
        return lists.typed(bytes)

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        from ..._media import decode_images

        return decode_images(strings, self.spec.size, self.spec.mode, self.spec.upright)

    def preview(self, data: bytes) -> Array | None:
        from ..._media import BadImage, decode_image

        try:
            return decode_image(data, upright=self.spec.upright)
        except BadImage:
            return None

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        size, channels = self.spec.size, IMAGE_CHANNELS[self.spec.mode]
        image = f"tf.io.decode_image({stored}, channels={channels}, expand_animations=False)"
        if size is None:
            return image
        if seen is None or seen[:2] == size:
            return f"tf.ensure_shape({image}, {[*size, channels]})"
        return f"tf.cast(tf.round(tf.image.resize({image}, {list(size)}, antialias=True)), tf.uint8)"
