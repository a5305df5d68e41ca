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
IMAGE_MODES = (*IMAGE_CHANNELS, "stored")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Image(Spec):
    """An encoded image, as uint8 (height, width, channels). `size` is (height, width).

    `mode` is "RGB", "L" or "RGBA", or "stored" for the file's own bands and type.
    `upright` applies EXIF rotation. TensorFlow does not, so boxes and masks usually assume none.
    """

    size: tuple[int, int] | None = None
    mode: str = "RGB"
    _: KW_ONLY
    upright: bool = False

    def __init__(self, size: ShapeLike | None = None, mode: str = "RGB", *, upright: bool = False) -> None:
        if mode not in IMAGE_MODES:
            raise UsageError(f"mode must be one of {', '.join(IMAGE_MODES)}, not {mode!r}.")
        self._set(size=None if size is None else checked_size(size), mode=mode, upright=upright)


def checked_size(size: ShapeLike) -> tuple[int, int]:
    sides = tuple(size) if is_several(size) else (size, size)
    if len(sides) != 2:
        raise UsageError(f"size must be (height, width), not {size!r}.")
    return whole_number("size", sides[0], 1), whole_number("size", sides[1], 1)


class ImageCodec(Codec[Image], of=Image):
    is_item, media, dtype = True, "picture", np.dtype("uint8")

    def __init__(self, spec: Image) -> None:
        self.spec, self.shape = spec, (*(spec.size or (None, None)), IMAGE_CHANNELS.get(spec.mode))
        self.layout = "open" if None in self.shape else "dense"

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        expect_length(self, lists)
        return lists.typed(bytes)

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        from ..._media import decode_images

        return decode_images(strings, self.spec.size, self.spec.mode, self.spec.upright)

    def preview(self, data: bytes) -> Array | None:
        from ..._media import BadImage, decode_image

        try:
            if self.spec.mode in IMAGE_CHANNELS:
                return decode_image(data, upright=self.spec.upright, warns=False)
            bands = decode_image(data, mode=self.spec.mode, upright=self.spec.upright)
        except BadImage:
            return None
        shown = np.nan_to_num(
            bands[..., : 3 if bands.shape[2] > 2 else 1].astype(np.float64), posinf=0, neginf=0
        )
        return np.asarray((shown - shown.min()) / (np.ptp(shown) or 1) * 255).astype(np.uint8)

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        if self.spec.mode not in IMAGE_CHANNELS:
            return stored
        size, channels = self.spec.size, IMAGE_CHANNELS[self.spec.mode]
        image = f"tf.io.decode_image({stored}, channels={channels}, expand_animations=False)"
        if size is None:
            return image
        if seen is None or seen[:2] == size:
            return f"tf.ensure_shape({image}, {[*size, channels]})"
        return f"tf.cast(tf.round(tf.image.resize({image}, {list(size)}, antialias=True)), tf.uint8)"
