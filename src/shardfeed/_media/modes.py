"""Tells what an image that Pillow has opened holds, and reduces that to 8-bit grey or colour."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .picture import PLAIN, BadImage, Data, WouldLoseValues

_SUBFILE_TYPE_TAG = 254
_BITS_PER_SAMPLE_TAG = 258
SAMPLES_PER_PIXEL_TAG = 277
_PNG_BITS_AT, _PNG_COLOUR_TYPE_AT = 24, 25
_BANDS_OF_PNG_COLOUR_TYPES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_REDUCED_COPY = 1  # The bit of a TIFF page's type that marks a thumbnail or an overview.
_MOST_PAGES_LOOKED_AT = 64
SEVERAL_FRAMES = (
    "it has several frames: save each as a file of its own, or name a mode to take only the first"
)
_NO_RANGE = "its values are signed, 32-bit or floating-point, with no set range, so it needs mode='stored'"


def depth_of(image: Any, data: Data) -> tuple[int, int]:
    """Return the bands in the file, and the bits in each. Pillow's mode may have fewer of either."""
    bands = len(image.getbands())
    if image.format == "PNG":
        return _BANDS_OF_PNG_COLOUR_TYPES[data[_PNG_COLOUR_TYPE_AT]], data[_PNG_BITS_AT]
    if image.format == "TIFF":
        return tiff_depth(image.tag_v2)
    if image.format == "JPEG2000":
        # The SIZ segment has the count of bands, and then the first one's bits less 1.
        if found := re.search(rb"\xff\x4f\xff\x51.{37}(.)(.)", data, re.DOTALL):
            return ord(found[1]), (ord(found[2]) & 0x7F) + 1
    elif image.format == "AVIF":
        if found := re.search(rb"pixi\0{4}.(.)", data[:4096], re.DOTALL):
            return bands, ord(found[1])
    elif image.format == "PPM" and image.mode != "1":
        return bands, ppm_top(data).bit_length()
    return bands, 8


def tiff_depth(tags: Any) -> tuple[int, int]:
    return tags.get(SAMPLES_PER_PIXEL_TAG, 1), max(tags.get(_BITS_PER_SAMPLE_TAG, [1]))


def ppm_top(data: Data) -> int:
    """Return the value that stands for white in a PPM file."""
    return int(re.sub(rb"#.*", b"", data[:4096]).split(maxsplit=4)[3])


def has_later_frames(image: Any, data: Data) -> bool:
    """Whether it is an animation or a stack. Smaller copies of a TIFF's first page do not count."""
    if image.format != "TIFF":
        return bool(getattr(image, "is_animated", False))
    return has_later_pages(data)


def has_later_pages(tiff: Data) -> bool:
    later = itertools.islice(tiff_pages(tiff), 1, _MOST_PAGES_LOOKED_AT)
    return any(not tags.get(_SUBFILE_TYPE_TAG, 0) & _REDUCED_COPY for tags in later)


def tiff_pages(tiff: Data) -> Iterator[Any]:
    """Yield the tags of each page, even of those that Pillow cannot open as pictures."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    stream = io.BytesIO(tiff)
    is_big_tiff = ord("+") in tiff[2:4]
    start = bytes(tiff[: 16 if is_big_tiff else 8])
    place = ImageFileDirectory_v2(start).next
    seen = {0}  # The last page points to 0, and a damaged one may point back.
    while place not in seen:
        seen.add(place)
        stream.seek(place)
        tags = ImageFileDirectory_v2(start)
        tags.load(stream)
        yield tags
        place = tags.next


def expect_plain(image: Any, data: Data) -> None:
    """Refuse a file that holds more than one frame of 8-bit colour and transparency."""
    if has_later_frames(image, data):
        raise WouldLoseValues(SEVERAL_FRAMES)
    if _has_no_range(image):
        raise WouldLoseValues(_NO_RANGE)
    bands, bits = depth_of(image, data)
    if bits > 8:
        raise WouldLoseValues(
            f"it has {bits} bits in each band: pass mode='stored' to keep them, or mode='RGB' for the highest 8"
        )
    if bands > len(image.getbands()) or _has_data_for_alpha(image):
        raise WouldLoseValues(
            f"it has {bands} bands: pass mode='stored' to keep them, or mode='RGB' to drop the last"
        )


def _has_no_range(image: Any) -> bool:
    return bool(image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")))


def _has_data_for_alpha(image: Any) -> bool:
    """Whether the band that is called alpha may be data, such as near infrared. One of only 0 and 255 is not."""
    if image.format not in ("TIFF", "JPEG2000") or not image.mode.endswith("A"):
        return False
    return any(image.getchannel("A").histogram()[1:255])


def in_mode(image: Any, mode: str, drops_alpha: bool = False) -> Any:
    """Convert an image to a mode. Where that has no alpha, the picture is blended on white, as a viewer shows it."""
    from PIL import Image

    mode = "RGB" if mode == PLAIN else mode
    if _has_no_range(image):
        raise BadImage(_NO_RANGE)
    blends = mode != "RGBA" and not drops_alpha and not _has_data_for_alpha(image)
    if image.mode.startswith("I"):
        image = _highest_bits(image)
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    if blends and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _highest_bits(image: Any) -> Any:
    """Keep the highest 8 bits of deep grey, which Pillow would clip at 255."""
    from PIL import Image

    bits = image.tag_v2[_BITS_PER_SAMPLE_TAG][0] if image.format == "TIFF" else 16
    deep = np.asarray(image)
    clear = image.info.get("transparency")
    shallow = Image.fromarray((deep >> (bits - 8)).astype(np.uint8))
    if clear is not None:
        shallow.putalpha(Image.fromarray(deep != clear))
    return shallow
