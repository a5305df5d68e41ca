"""`Image`, `Mask` and `Audio`: files that stay encoded until the stage of decoding."""

from __future__ import annotations

from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING

import numpy as np

from ..._arrays import Array, BytesArray, Column, RaggedArray
from ..._base.errors import UsageError, whole_number
from ..codec import Codec, S
from ..lists import Lists
from ..spec import Shape, ShapeLike, Spec, is_several
from .plain import expect_length

if TYPE_CHECKING:
    from ..._media.pending import Pending

IMAGE_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}
IMAGE_MODES = (*IMAGE_CHANNELS, "stored")


class FileCodec(Codec[S]):
    is_item = True

    def build(self, lists: Lists, *others: Lists) -> Column:
        expect_length(self, lists)
        return lists.typed(bytes)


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


class ImageCodec(FileCodec[Image], of=Image):
    media, dtype = "picture", np.dtype("uint8")

    def __init__(self, spec: Image) -> None:
        self.spec, self.shape = spec, (*(spec.size or (None, None)), IMAGE_CHANNELS.get(spec.mode))
        self.layout = "open" if None in self.shape else "dense"

    def read_as(self, wanted: Spec) -> Spec:
        """Another size must not turn photographs over."""
        return replace(wanted, upright=True) if self.spec.upright and isinstance(wanted, Image) else wanted

    def resized(self, size: tuple[int, int] | None) -> Spec:
        return replace(self.spec, size=size)

    def pending(self, name: str, column: Column) -> Pending | None:
        from ..._media.pending import Pending

        as_it_is = self.spec.size is None and self.spec.mode in IMAGE_CHANNELS
        return Pending.encoded(name, column, self.spec.mode, self.spec.upright) if as_it_is else None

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
        channels = 3 if bands.shape[2] > 2 else 1
        shown = np.nan_to_num(bands[..., :channels].astype(np.float64), posinf=0, neginf=0)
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


class Mask(Spec):
    """A palette or grey picture as its ids: uint8 (height, width), or a wider type if the file has one.

    `size` is (height, width). Resizing takes the nearest pixel, so it makes no new ids.
    """

    size: tuple[int, int] | None = None

    def __init__(self, size: ShapeLike | None = None) -> None:
        self._set(size=None if size is None else checked_size(size))


class MaskCodec(FileCodec[Mask], of=Mask):
    media, dtype = "mask", np.dtype("uint8")

    def __init__(self, spec: Mask) -> None:
        self.spec, self.shape = spec, spec.size or (None, None)
        self.layout = "open" if spec.size is None else "dense"

    def resized(self, size: tuple[int, int] | None) -> Spec:
        return Mask(size)

    def pending(self, name: str, column: Column) -> Pending | None:
        from ..._media import IDS
        from ..._media.pending import Pending

        return Pending.encoded(name, column, IDS, False) if self.spec.size is None else None

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        from ..._media import IDS, decode_images

        return decode_images(strings, self.spec.size, IDS)

    def preview(self, data: bytes) -> Array | None:
        from ..._media import IDS, BadImage, decode_image

        try:
            return decode_image(data, mode=IDS).astype(np.uint8)
        except BadImage:
            return None


class Audio(Spec):
    """A WAV, FLAC, Ogg or MP3 file, as float32 (frames, channels) from -1 to 1. A batch is ragged.

    `rate` resamples it. `channels=1` takes the mean of the channels, and a larger number repeats a lone one.
    """

    rate: int | None = None
    channels: int | None = None

    def __init__(self, rate: int | None = None, channels: int | None = None) -> None:
        self._set(rate=None if rate is None else whole_number("rate", rate, 1))
        self._set(channels=None if channels is None else whole_number("channels", channels, 1))


class AudioCodec(FileCodec[Audio], of=Audio):
    media, dtype, layout = "sound", np.dtype("float32"), "ragged"

    def __init__(self, spec: Audio) -> None:
        self.spec, self.shape = spec, (None, spec.channels)

    def decode(self, strings: BytesArray) -> RaggedArray:
        from ..._media.sound import decode_sounds

        return decode_sounds(strings, self.spec.rate, self.spec.channels)
