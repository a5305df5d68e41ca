"""Decodes every format but ordinary JPEG, with Pillow."""

from __future__ import annotations

import contextlib
import io
import re
import struct
import types
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from .. import _core
from .._arrays import Array
from .._base import magic
from .._base.errors import MissingExtraError
from . import modes
from .picture import PLAIN, BadImage, Data, Picture, Size, WouldLoseValues, check_pixels, stored_size

ODD_SAMPLING = "Could not determine subsampling"
SIGNATURE_BYTES = magic.MAGIC_BYTES

# Handing pixels to NumPy copies them twice, so larger images are shrunk first.
_MOST_COPIED_PIXELS = 1 << 22
_PNG_METADATA = re.compile(rb"eXIf|Xtexif|Raw profile type exif|XML:com.adobe.xmp")


def format_of(data: Data) -> str | None:
    """Return Pillow's name for the format, or None. Its other formats have no signature, or need an outside program."""
    name = magic.format_of(data)
    return name if name in magic.PICTURES else None


def header(data: Data, upright: bool) -> tuple[Size, int]:
    """Return a file's size as stored, and its EXIF orientation, with as little decoding as can be."""
    name = known_format(data)
    with explained(name):
        if name == "PNG" and data[12:16] == b"IHDR" and not (upright and _may_be_turned(data)):
            width, height = struct.unpack_from(">II", data, 16)
            check_pixels(height, width)
            return (height, width), 1
        # A PNG's metadata may follow its pixels.
        image = loaded(data, name) if name == "PNG" else opened(io.BytesIO(data), name)
        return (image.height, image.width), orientation_of(image, upright)


def decode(
    data: Data, mode: str, upright: bool, size: Size | None = None, drops_alpha: bool = False
) -> Picture:
    """Decode a file's first frame. With `size`, it may come back resized already."""
    from PIL import Image

    name = known_format(data)
    with explained(name):
        image = loaded(data, name)
        if mode == PLAIN:
            modes.expect_plain(image, data)
        orientation = orientation_of(image, upright)
        image = modes.in_mode(image, mode, drops_alpha)
        # Pillow also weights colours by their alpha, so that hidden ones do not bleed into the picture.
        if size is not None and (mode == "RGBA" or image.height * image.width > _MOST_COPIED_PIXELS):
            image = image.resize(stored_size(size, orientation)[::-1], Image.Resampling.BILINEAR)
        return Picture(pixels_of(image), image.height, image.width, orientation)


def loaded(data: Data, name: str) -> Any:
    """Open a file of the format `name` and decode its pixels, refusing any damage."""
    image = opened(io.BytesIO(data), name)
    if name == "PNG":
        _check_png(memoryview(data))
    _load_strictly(image)
    return image


def _load_strictly(image: Any) -> None:
    """Decode an image as if LOAD_TRUNCATED_IMAGES were off.

    Other libraries set that flag, with which Pillow fills in whatever it cannot decode. It belongs to the whole
    process, so it is left alone: Pillow's loop runs on a copy of its globals.
    """
    from PIL import ImageFile

    uses_that_loop = image.tile and not getattr(image, "use_load_libtiff", False)
    if ImageFile.LOAD_TRUNCATED_IMAGES and uses_that_loop:
        load = ImageFile.ImageFile.load
        names = {**load.__globals__, "LOAD_TRUNCATED_IMAGES": False}
        types.FunctionType(load.__code__, names, closure=load.__closure__)(image)
    image.load()


def orientation_of(image: Any, upright: bool) -> int:
    """Read the orientation from where Pillow's `exif_transpose` looks. Pillow turns a TIFF upright itself."""
    if image.format == "TIFF" or not upright:
        return 1
    exif = image.info.get("exif")
    xmp = image.info.get("xmp") or image.info.get("XML:com.adobe.xmp") or b""
    profile = image.info.get("Raw profile type exif")  # ImageMagick writes EXIF so, in hex.
    if profile and not exif:
        with contextlib.suppress(ValueError):
            exif = bytes.fromhex("".join(profile.split("\n")[3:]))
    return _core.orientation(
        *(part.encode() if isinstance(part, str) else part for part in (exif or b"", xmp))
    )


def decode_odd_jpeg(unended: bytes, mode: str, shrink: int) -> Array:
    """Decode a JPEG with chroma sampling that libjpeg-turbo's simple interface refuses. It lacks its end marker."""

    def decoded(ending: bytes) -> Array:
        image = opened(io.BytesIO(unended + ending + b"\xff\xd9"), "JPEG")
        image.draft(None, (image.width // shrink, image.height // shrink))
        return pixels_of(modes.in_mode(image, mode))

    with explained("JPEG"):
        pixels = decoded(b"")
        # Pillow hides libjpeg's warnings. But bytes after the last block matter only if blocks are missing.
        if not np.array_equal(pixels, decoded(b"\x5a\xa5" * 64)):
            raise BadImage("the JPEG is cut short")
    return pixels


def count_pixels(stream: BinaryIO) -> int:
    """Return how many pixels a picture has, from its header alone."""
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
    """Turn whatever a decoder raises for a file of this format into `BadImage`."""
    try:
        yield
    except (BadImage, MemoryError, MissingExtraError):
        raise
    except Exception as error:  # Pillow's decoders raise a dozen types.
        problem = f"the {name} cannot be decoded ({str(error) or type(error).__name__})"
        if name == "TIFF" and isinstance(error, SyntaxError):
            raise WouldLoseValues(f"{problem}, though mode='stored' reads more kinds") from None
        raise BadImage(problem) from None


def opened(stream: BinaryIO, name: str) -> Any:
    """Read a file's header. `Image.open` would apply Pillow's pixel limit, which only a whole process can lift."""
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


def _png_chunks(data: memoryview) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's kind, and where the bytes that its checksum covers start and stop."""
    at = 8  # The signature comes first. A chunk is then a length, a kind, the data and a CRC: 12 bytes and the data.
    kind = b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at) if at + 12 <= len(data) else (0, b"")
        start = at + 4
        at += 12 + length
        if at > len(data):
            raise BadImage("the PNG is cut short")
        yield kind, start, at - 4


def _may_be_turned(png: Data) -> bool:
    """Whether it has metadata that can hold an orientation. Searching its pixels too would cost a third of decoding."""
    others = (place for kind, *place in _png_chunks(memoryview(png)) if kind != b"IDAT")
    return any(_PNG_METADATA.search(png, start, stop) for start, stop in others)


def _check_png(data: memoryview) -> None:
    """Verify the checksums of the pixel data, which Pillow skips."""
    for kind, start, stop in _png_chunks(data):
        if kind == b"IDAT" and zlib.crc32(data[start:stop]) != int.from_bytes(data[stop : stop + 4]):
            raise BadImage("the PNG is damaged: its pixels do not match their checksum")


def pixels_of(image: Any) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)
