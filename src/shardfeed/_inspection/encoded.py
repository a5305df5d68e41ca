"""Telling what strings of bytes are by looking at them: images, serialized tensors, text or other files."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._arrays import Array, BytesArray
from .._base.errors import MissingExtraError
from .._base.magic import MAGIC_BYTES, PICTURES, format_of
from .._media import CHANNELS
from .._media.contents import depth_to_keep
from .._media.samples import BadSound
from .._media.sound import read_sound, sound_format
from .._schema.dtypes import TENSORFLOW_TYPES
from .._schema.specs import Shape

_MOST_LOOKED_AT = 256
_MOST_HEADERS = 2000
_TEXT_BYTES = 512
_FILES = {"npy": ".npy files", "gzip": "gzip data", "zip": "zip files"}
_SOUND_NAMES = {"wav": "WAV", "flac": "FLAC", "ogg": "Ogg", "mp3": "MP3"}


class Images(NamedTuple):
    """What the headers of a feature's picture files show."""

    formats: tuple[str, ...]
    others: int  # Strings that are no image, or whose header is broken.
    mode: str | None  # None if they have more bits or bands than 8-bit colour.
    shape: Shape
    bands: frozenset[str]  # The files' modes, as Pillow names them.
    sizes: Array  # The height and width of each that was looked at, as stored.

    @property
    def may_be_ids(self) -> bool:
        """Whether the files could be masks: PNG files of one band, which keep every value."""
        return self.formats == ("PNG",) and self.bands <= {"P", "L", "1", "I", "I;16"}


class Sounds(NamedTuple):
    """What a feature's sound files show."""

    formats: tuple[str, ...]
    # These have a value for each whole file that was looked at. Without the audio extra they are empty.
    seconds: Array
    rates: Array
    channels: Array
    damaged: int


def spread_rows(count: int, most: int = _MOST_LOOKED_AT) -> list[int]:
    """Pick at most so many of `count` rows, evenly from the first to the last."""
    return list(np.linspace(0, count - 1, min(count, most)).astype(int).tolist())


def common_shape(shapes: Iterable[Iterable[int]]) -> Shape:
    """Give the shape that all of these share, with None where they differ."""
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))


def head_of(strings: BytesArray, row: int, size: int) -> bytes:
    return strings.data[strings.offsets[row] : strings.offsets[row + 1]][:size].tobytes()


def _heads(strings: BytesArray, size: int) -> list[bytes]:
    return [head_of(strings, row, size) for row in spread_rows(len(strings))]


def find_images(strings: BytesArray) -> Images | None:
    """Describe picture files from their headers alone, or give None unless most strings are such."""
    from PIL import Image

    heads = _heads(strings, MAGIC_BYTES)
    if 2 * sum(format_of(head) in PICTURES for head in heads) <= len(heads):
        return None
    formats = [format_of(head_of(strings, row, MAGIC_BYTES)) for row in range(len(strings))]
    formats = [name if name in PICTURES else None for name in formats]
    others = formats.count(None)
    modes, sizes = set(), []
    is_deep = False
    for row in spread_rows(len(strings), _MOST_HEADERS):
        if (name := formats[row]) is not None:
            try:
                with warnings.catch_warnings(action="ignore"):
                    image = Image.open(io.BytesIO(strings[row]), formats=[name])
                is_deep |= depth_to_keep(strings[row]) is not None
            except Exception:  # Pillow has no one error for a bad header.
                others += 1
            else:
                modes.add(image.mode)
                sizes.append(image.size[::-1])
    if not sizes:
        return None
    if modes & {"RGBA", "LA"}:
        mode = "RGBA"
    elif all(name[0] in "1LIF" for name in modes):  # Pillow's grey modes start so.
        mode = "L"
    else:
        mode = "RGB"
    shape = (*common_shape(sizes), CHANNELS[mode])
    return Images(
        tuple(sorted(filter(None, set(formats)))),
        others,
        None if is_deep else mode,
        shape,
        frozenset(modes),
        np.array(sizes),
    )


def find_sounds(strings: BytesArray) -> Sounds | None:
    """Describe sound files, or give None unless most strings are such.

    They are decoded, as a header may lack a length.
    """
    files = [strings[row] for row in spread_rows(len(strings))]
    formats = list(map(sound_format, files))
    if 2 * formats.count(None) >= len(files):
        return None
    figures, damaged = [], 0
    with contextlib.suppress(MissingExtraError):
        for data in files:
            try:
                sound = read_sound(data)
                figures.append((sound.seconds, sound.rate, sound.samples.shape[1]))
            except BadSound:
                damaged += 1
    seconds, rates, channels = np.reshape(figures, (-1, 3)).T
    names = tuple(sorted({_SOUND_NAMES[name] for name in formats if name}))
    return Sounds(names, seconds, rates.astype(np.int64), channels.astype(np.int64), damaged)


def tensor_type(strings: BytesArray) -> str | None:
    """Give the type that all these serialized tensors share, or None. Each opens with its type, and then its shape."""
    head, *others = set(_heads(strings, 3))
    return TENSORFLOW_TYPES.get(head[1]) if not others and head[::2] == b"\x08\x12" else None


def is_text(strings: BytesArray) -> bool:
    """Say whether the strings are UTF-8 and mostly printable. An array of small numbers is UTF-8 too."""
    heads = _heads(strings, _TEXT_BYTES)
    # The cut may fall inside a character.
    text = "".join(
        head.decode(errors="replace")[: -1 if len(head) == _TEXT_BYTES else None] for head in heads
    )
    unprintable = sum(not (character.isprintable() or character.isspace()) for character in text)
    return "\ufffd" not in text and "\0" not in text and 5 * unprintable <= len(text)


def file_type(strings: BytesArray) -> str | None:
    """Name the kind of file that all the strings are, if it is a common one."""
    first, *others = {format_of(head) for head in _heads(strings, MAGIC_BYTES)}
    return None if others else _FILES.get(first or "")
