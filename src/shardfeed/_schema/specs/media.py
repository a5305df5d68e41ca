"""`Image`, `Mask` and `Audio`: files that stay encoded until the stage of decoding."""

from __future__ import annotations

from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ..._arrays import Array, BytesArray, Column, RaggedArray
from ..._base.errors import UsageError, whole_number
from ..codec import Codec, Misread, S, codec_of
from ..dtypes import is_string
from ..lists import Lists
from ..spec import Shape, ShapeLike, Spec, changed, is_several, nested_specs
from .plain import expect_length

if TYPE_CHECKING:
    from ..._media.pending import Pending

_Picture = TypeVar("_Picture", "Image", "Mask")

IMAGE_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}
IMAGE_MODES = (*IMAGE_CHANNELS, "stored")


class FileCodec(Codec[S]):
    """The base of codecs whose value is one encoded file."""

    is_item = True

    def build(self, lists: Lists, *others: Lists) -> Column:
        expect_length(self, lists)
        return lists.typed(bytes)


class Image(Spec):
    """An encoded image, as uint8 (height, width, channels). `size` is (height, width).

        ds = sf.open("photos/", features={"image": sf.Image((224, 224))})

    Without a `mode` it gives RGB, and refuses a file with more bits, bands or frames than that shows. "RGB", "L"
    and "RGBA" drop those, and "stored" gives the first frame in the file's own bands and type.
    Transparent pixels are blended on white, unless `alpha` is "drop".

    `upright` applies EXIF rotation. It is true by default. For other people's TFRecords it is false, as in TensorFlow.
    """

    size: tuple[int, int] | None = None
    mode: str | None = None
    _: KW_ONLY
    upright: bool | None = None
    alpha: str | None = None

    def __init__(
        self,
        size: ShapeLike | None = None,
        mode: str | None = None,
        *,
        upright: bool | None = None,
        alpha: str | None = None,
    ) -> None:
        if mode not in (None, *IMAGE_MODES):
            raise UsageError(f"mode must be one of {', '.join(IMAGE_MODES)}, not {mode!r}.")
        if alpha not in (None, "blend", "drop"):
            raise UsageError(f"alpha must be 'blend' or 'drop', not {alpha!r}.")
        self._set(size=None if size is None else checked_size(size), mode=mode)
        self._set(
            upright=None if upright is None else bool(upright), alpha=None if alpha == "blend" else alpha
        )

    def _comparable(self) -> Spec:
        return replace(self, mode=self.mode or "RGB", upright=None)

    def _contradicts(self, other: Spec) -> bool:
        return _turn_differently(self, other)


def _turn_differently(spec: Image | Mask, other: Spec) -> bool:
    """Whether one spec says `upright=True` and the other False. One that leaves it open equals either choice."""
    choices = {one.upright for one in (spec, *nested_specs(other)) if isinstance(one, Image | Mask)}
    return choices >= {True, False}


def checked_size(size: ShapeLike) -> tuple[int, int]:
    sides = tuple(size) if is_several(size) else (size, size)
    if len(sides) != 2:
        raise UsageError(f"size must be (height, width), not {size!r}.")
    return whole_number("size", sides[0], 1), whole_number("size", sides[1], 1)


def checked_picture_name(name: object) -> str | None:
    if name is not None and not isinstance(name, str):
        raise UsageError(f"of= takes the name of a picture's feature, not {name!r:.80}.")
    return name


def is_upright(spec: Spec) -> bool:
    """Whether this spec of one file applies its EXIF rotation."""
    return isinstance(spec, Image | Mask) and spec.upright is not False


def upright_by_default(spec: Spec, upright: bool) -> Spec:
    """Return the spec with this choice of `upright` wherever it leaves that open."""

    def chosen(one: Spec) -> Spec:
        return replace(one, upright=upright) if isinstance(one, Image | Mask) and one.upright is None else one

    return changed(spec, chosen)


def _orientation_kept(wanted: _Picture, stored: Spec) -> _Picture:
    """Give `wanted` the stored choice of `upright`, so that asking for another size or mode turns no photograph."""
    is_open = wanted.upright is None and isinstance(stored, Image | Mask)
    return replace(wanted, upright=getattr(stored, "upright", None)) if is_open else wanted


class ImageCodec(FileCodec[Image], of=Image):
    """Decodes pictures, or leaves them pending for the transforms."""

    media = "picture"
    dtype = np.dtype("uint8")

    def __init__(self, spec: Image) -> None:
        self.spec = spec
        height, width = spec.size or (None, None)
        self.shape = (height, width, IMAGE_CHANNELS.get(spec.mode or "RGB"))
        self.layout = "open" if None in self.shape else "dense"

    @property
    def _options(self) -> tuple[str, bool, bool]:
        """The decoder's mode, whether it turns pictures upright, and whether it drops alpha."""
        from ..._media import PLAIN

        return self.spec.mode or PLAIN, is_upright(self.spec), self.spec.alpha == "drop"

    def reading(self, stored: Spec) -> Spec:
        spec = _orientation_kept(self.spec, stored)
        if spec.mode is None and isinstance(stored, Image) and stored.mode is not None:
            # Whoever stored it with a mode has already agreed to lose extra bits, bands or frames.
            return replace(
                spec, mode="stored" if stored.mode == "stored" else "RGB", alpha=spec.alpha or stored.alpha
            )
        return spec

    def at_size(self, size: tuple[int, int] | None) -> Spec:
        return replace(self.spec, size=size)

    def pending(self, name: str, column: Column) -> Pending | None:
        from ..._media.pending import Pending

        as_it_is = self.spec.size is None and self.spec.mode != "stored"
        return Pending.encoded(name, column, *self._options) if as_it_is else None

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        from ..._media import decode_images

        return decode_images(strings, self.spec.size, *self._options)

    def preview(self, data: bytes) -> Array | None:
        from ..._media import BadImage, decode_image

        try:
            if self.spec.mode != "stored":
                return decode_image(data, mode="RGB", upright=is_upright(self.spec))
            bands = decode_image(data, mode=self.spec.mode, upright=is_upright(self.spec))
        except BadImage:
            return None
        channels = 3 if bands.shape[2] > 2 else 1
        shown = np.nan_to_num(bands[..., :channels].astype(np.float64), posinf=0, neginf=0)
        return np.asarray((shown - shown.min()) / (np.ptp(shown) or 1) * 255).astype(np.uint8)

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        if self.spec.mode == "stored":
            return stored
        size, channels = self.spec.size, IMAGE_CHANNELS[self.spec.mode or "RGB"]
        image = f"tf.io.decode_image({stored}, channels={channels}, expand_animations=False)"
        if size is None:
            return image
        if seen is None or seen[:2] == size:
            return f"tf.ensure_shape({image}, {[*size, channels]})"
        return f"tf.cast(tf.round(tf.image.resize({image}, {list(size)}, antialias=True)), tf.uint8)"


class Mask(Spec):
    """A palette or grey picture as its ids: uint8 (height, width), or a wider type if the file has one.

        ds = sf.open("scenes/", features={"image": sf.Image((512, 512)), "labels": sf.Mask()})

    It follows its picture through transforms, and to the picture's `size`. Among several, `of` names that picture.
    `size` is (height, width). Resizing takes the nearest pixel, so it makes no new ids. `upright` is as in `Image`.
    """

    size: tuple[int, int] | None = None
    _: KW_ONLY
    of: str | None = None
    upright: bool | None = None

    def __init__(
        self, size: ShapeLike | None = None, *, of: str | None = None, upright: bool | None = None
    ) -> None:
        self._set(size=None if size is None else checked_size(size), of=checked_picture_name(of))
        self._set(upright=None if upright is None else bool(upright))

    def _comparable(self) -> Spec:
        return replace(self, upright=None)

    def _contradicts(self, other: Spec) -> bool:
        return _turn_differently(self, other)


class MaskCodec(FileCodec[Mask], of=Mask):
    """Decodes masks to their ids, or leaves them pending for the transforms."""

    media = "mask"
    dtype = np.dtype("uint8")

    def __init__(self, spec: Mask) -> None:
        self.spec = spec
        self.shape = spec.size or (None, None)
        self.layout = "open" if spec.size is None else "dense"

    def reading(self, stored: Spec) -> Spec:
        codec = codec_of(stored)
        if codec.plain and not is_string(codec.dtype):
            problem = f"is {stored!r}, an array, and sf.Mask reads a picture's file."
            raise Misread(
                problem, "Name it in each transform's masks=, or declare it when converting its source."
            )
        spec = _orientation_kept(self.spec, stored)
        return replace(spec, of=spec.of or stored.of) if isinstance(stored, Mask) else spec

    def at_size(self, size: tuple[int, int] | None) -> Spec:
        return replace(self.spec, size=size)

    def pending(self, name: str, column: Column) -> Pending | None:
        from ..._media import IDS
        from ..._media.pending import Pending

        return Pending.encoded(name, column, IDS, is_upright(self.spec)) if self.spec.size is None else None

    def decode(self, strings: BytesArray) -> Array | RaggedArray:
        from ..._media import IDS, decode_images

        return decode_images(strings, self.spec.size, IDS, is_upright(self.spec))

    def preview(self, data: bytes) -> Array | None:
        from ..._media import IDS, BadImage, decode_image

        try:
            return decode_image(data, mode=IDS, upright=is_upright(self.spec)).astype(np.uint8)
        except BadImage:
            return None


class Audio(Spec):
    """A WAV, FLAC, Ogg or MP3 file, as float32 (frames, channels) from -1 to 1. A batch is ragged.

        ds = sf.open("speech/", features={"audio": sf.Audio(16_000, channels=1)})

    A file of another `rate` is resampled, or with `resample=False` refused. Without a rate, all files must have
    that of the first, which a dataset's spec then records.
    `channels=1` takes the mean of the channels, and a larger number repeats a lone one.
    """

    rate: int | None = None
    channels: int | None = None
    _: KW_ONLY
    resample: bool | None = None

    def __init__(
        self, rate: int | None = None, channels: int | None = None, *, resample: bool | None = None
    ) -> None:
        self._set(rate=None if rate is None else whole_number("rate", rate, 1))
        self._set(channels=None if channels is None else whole_number("channels", channels, 1))
        self._set(resample=None if resample is None or resample else False)

    def _comparable(self) -> Spec:
        return replace(self, resample=None)  # That decides only whether a file is refused.


class AudioCodec(FileCodec[Audio], of=Audio):
    """Decodes sound files to float32 samples."""

    media = "sound"
    dtype = np.dtype("float32")
    layout = "ragged"

    def __init__(self, spec: Audio) -> None:
        self.spec = spec
        self.shape = (None, spec.channels)

    def reading(self, stored: Spec) -> Spec:
        is_open = self.spec.rate is None and isinstance(stored, Audio)
        return replace(stored, channels=self.spec.channels) if is_open else self.spec

    def decode(self, strings: BytesArray) -> RaggedArray:
        from ..._media.sound import decode_sounds

        return decode_sounds(strings, self.spec.rate, self.spec.channels, resample=self.spec.resample is None)


def lacks_rate(spec: Spec) -> bool:
    return any(isinstance(one, Audio) and one.rate is None for one in nested_specs(spec))


def at_rate(spec: Spec, rate: int, resample: bool = True) -> Spec:
    """Return the spec with this rate for any `Audio` in it."""
    return changed(
        spec, lambda one: Audio(rate, one.channels, resample=resample) if isinstance(one, Audio) else one
    )
