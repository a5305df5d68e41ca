"""Decoding everything but ordinary JPEG, with Pillow."""

from __future__ import annotations

import contextlib
import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from .. import _core
from .._arrays import Array
from .._base import magic
from .._base.errors import MissingExtraError
from .picture import BadImage, Data, Picture, Size, check_pixels, stored_size

ODD_SAMPLING = "Could not determine subsampling"
SIGNATURE_BYTES = magic.MAGIC_BYTES

# Handing pixels to NumPy copies them twice, so larger images are shrunk first.
_MOST_COPIED_PIXELS = 1 << 22
_BITS_PER_SAMPLE_TAG, SAMPLES_PER_PIXEL_TAG = 258, 277
_PNG_METADATA = re.compile(rb"eXIf|Xtexif|Raw profile type exif|XML:com.adobe.xmp")


def format_of(data: Data) -> str | None:
    """Pillow's name for the format. Its others have no signature, or are drawn by an outside program."""
    return name if (name := magic.format_of(data)) in magic.PICTURES else None


def header(data: Data, upright: bool) -> tuple[Size, int]:
    """Its size as stored, and its orientation, with as little decoding as can be."""
    name = known_format(data)
    with explained(name):
        if name == "PNG" and data[12:16] == b"IHDR" and not (upright and _PNG_METADATA.search(data)):
            width, height = struct.unpack_from(">II", data, 16)
            check_pixels(height, width)
            return (height, width), 1
        # A PNG's metadata may follow its pixels.
        image = loaded(data, name) if name == "PNG" else opened(io.BytesIO(data), name)
        return (image.height, image.width), orientation_of(image, upright)


def decode(data: Data, mode: str, upright: bool, size: Size | None = None) -> Picture:
    """The first frame. With `size`, it may come back resized already."""
    from PIL import Image

    name = known_format(data)
    with explained(name):
        image = loaded(data, name)
        orientation, loss = orientation_of(image, upright), _loss(image, data, mode)
        image = _in_mode(image, mode)
        # Pillow also weights colours by their alpha, so that hidden ones do not bleed into the picture.
        if size is not None and (mode == "RGBA" or image.height * image.width > _MOST_COPIED_PIXELS):
            image = image.resize(stored_size(size, orientation)[::-1], Image.Resampling.BILINEAR)
        return Picture(pixels_of(image), image.height, image.width, orientation, loss)


def loaded(data: Data, name: str) -> Any:
    image = opened(io.BytesIO(data), name)
    if name == "PNG":
        _check_png(memoryview(data))
    image.load()
    return image


def orientation_of(image: Any, upright: bool) -> int:
    """From the places where Pillow's `exif_transpose` looks. Pillow turns a TIFF upright itself."""
    if image.format == "TIFF" or not upright:
        return 1
    exif, xmp = image.info.get("exif"), image.info.get("xmp") or image.info.get("XML:com.adobe.xmp") or b""
    if not exif and (profile := image.info.get("Raw profile type exif")):  # As ImageMagick writes it.
        with contextlib.suppress(ValueError):
            exif = bytes.fromhex("".join(profile.split("\n")[3:]))
    return _core.orientation(
        *(part.encode() if isinstance(part, str) else part for part in (exif or b"", xmp))
    )


def depth_of(image: Any, data: Data) -> tuple[int, int]:
    """The bands in the file, and the bits in each. Pillow's mode may have fewer of either."""
    bands = len(image.getbands())
    if image.format == "PNG":
        return {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[data[25]], data[24]
    if image.format == "TIFF":
        return image.tag_v2.get(SAMPLES_PER_PIXEL_TAG, 1), max(image.tag_v2.get(_BITS_PER_SAMPLE_TAG, [1]))
    if image.format == "JPEG2000" and (found := re.search(rb"\xff\x4f\xff\x51.{37}(.)(.)", data, re.DOTALL)):
        return ord(found[1]), (ord(found[2]) & 0x7F) + 1
    if image.format == "AVIF" and (found := re.search(rb"pixi\0{4}.(.)", data[:4096], re.DOTALL)):
        return bands, ord(found[1])
    if image.format == "PPM" and image.mode != "1":
        return bands, ppm_top(data).bit_length()
    return bands, 8


def ppm_top(data: Data) -> int:
    """The value that stands for white."""
    return int(re.sub(rb"#.*", b"", data[:4096]).split(maxsplit=4)[3])


def _loss(image: Any, data: Data, mode: str) -> str:
    bands, bits = depth_of(image, data)
    # Formats for any number of bands often call near infrared alpha. An opaque band holds nothing.
    other_alpha = image.format in ("TIFF", "JPEG2000") and image.mode.endswith("A") and mode != "RGBA"
    extra = bands > len(image.getbands()) or (
        other_alpha and image.getchannel("A").getextrema() != (255, 255)
    )
    return " and ".join(
        [f"the last of its {bands} bands"] * extra + [f"all but 8 of its {bits} bits"] * (bits > 8)
    )


def decode_odd_jpeg(unended: bytes, mode: str, shrink: int) -> Array:
    """A JPEG, less its end marker, with chroma sampling that libjpeg-turbo's simple interface refuses."""

    def decoded(ending: bytes) -> Array:
        image = opened(io.BytesIO(unended + ending + b"\xff\xd9"), "JPEG")
        image.draft(None, (image.width // shrink, image.height // shrink))
        return pixels_of(_in_mode(image, mode))

    with explained("JPEG"):
        pixels = decoded(b"")
        # Pillow hides libjpeg's warnings. But bytes after the last block matter only if blocks are missing.
        if not np.array_equal(pixels, decoded(b"\x5a\xa5" * 64)):
            raise BadImage("the JPEG is cut short")
    return pixels


def count_pixels(stream: BinaryIO) -> int:
    """From the header alone."""
    name = known_format(stream.read(SIGNATURE_BYTES))
    stream.seek(0)
    with explained(name):
        image = opened(stream, name)
    return int(image.height * image.width)


def known_format(data: Data) -> str:
    name = format_of(data)
    if name is None:
        found = f"it is not an image in a known format: it starts with {bytes(data[:24])!r}"
        raise BadImage(found if len(data) else "it is empty")
    return name


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (BadImage, MemoryError, MissingExtraError):
        raise
    except Exception as error:  # Pillow's decoders raise a dozen types.
        problem = f"the {name} cannot be decoded ({str(error) or type(error).__name__})"
        is_rare_tiff = name == "TIFF" and isinstance(error, SyntaxError)
        raise BadImage(problem + ", though mode='stored' reads more kinds" * is_rare_tiff) from None


def opened(stream: BinaryIO, name: str) -> Any:
    """`Image.open` would apply Pillow's own pixel limit, which can only be lifted for the whole process."""
    from PIL import Image

    Image.preinit()
    if name not in Image.OPEN:
        Image.init()
    if name not in Image.OPEN:
        raise BadImage(f"it is in {name} format, for which Pillow has no plugin here")
    # The JPEG factory also parses the index of further pictures, and warns about a broken one.
    from PIL.JpegImagePlugin import JpegImageFile

    image = (JpegImageFile if name == "JPEG" else Image.OPEN[name][0])(stream, "")
    check_pixels(image.height, image.width)
    return image


def _check_png(data: memoryview) -> None:
    """Pillow skips the checksums of the pixel data."""
    at, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at) if at + 12 <= len(data) else (0, b"")
        start, at = at + 4, at + 12 + length
        if at > len(data):
            raise BadImage("the PNG is cut short")
        if kind == b"IDAT" and zlib.crc32(data[start : at - 4]) != int.from_bytes(data[at - 4 : at]):
            raise BadImage("the PNG is damaged: its pixels do not match their checksum")


def _in_mode(image: Any, mode: str) -> Any:
    from PIL import Image

    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        # Pillow would clip these at 255.
        bits = image.tag_v2[_BITS_PER_SAMPLE_TAG][0] if image.format == "TIFF" else 16
        deep, clear = np.asarray(image), image.info.get("transparency")
        image = Image.fromarray((deep >> (bits - 8)).astype(np.uint8))
        if clear is not None:
            image.putalpha(Image.fromarray(deep != clear))
    elif image.mode in ("I", "F"):
        raise BadImage(
            "its values are signed, 32-bit or floating-point, with no set range, so it needs mode='stored'"
        )
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)


def pixels_of(image: Any) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)
