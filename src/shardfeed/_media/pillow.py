"""Decoding everything but ordinary JPEG, with Pillow."""

from __future__ import annotations

import contextlib
import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from .._arrays import Array
from .._base import magic
from .picture import BadImage, Data, Picture, Size, check_pixels, exif_orientation, stored_size

ODD_SAMPLING = "Could not determine subsampling"
SIGNATURE_BYTES = magic.MAGIC_BYTES

# Handing pixels to NumPy copies them twice, so larger images are shrunk first.
_MOST_COPIED_PIXELS = 1 << 22
_BITS_PER_SAMPLE_TAG = 258


def format_of(data: Data) -> str | None:
    """Pillow's name for the format. Its others have no signature, or are drawn by an outside program."""
    return name if (name := magic.format_of(data)) in magic.PICTURES else None


def decode(data: Data, mode: str, size: Size | None, upright: bool) -> Picture:
    """The first frame. With `size`, it may come back resized already."""
    from PIL import Image

    name = _known_format(data)
    with _explained(name):
        image = _open(io.BytesIO(data), name)
        if name == "PNG":
            _check_png(memoryview(data))
        image.load()
        # Pillow turns a TIFF upright itself.
        orientation = 1 if name == "TIFF" or not upright else exif_orientation(image.info.get("exif") or b"")
        image = _in_mode(image, mode)
        # Pillow also weights colours by their alpha, so that hidden ones do not bleed into the picture.
        if size is not None and (mode == "RGBA" or image.height * image.width > _MOST_COPIED_PIXELS):
            image = image.resize(stored_size(size, orientation)[::-1], Image.Resampling.BILINEAR)
        return Picture(_pixels(image), image.height, image.width, orientation)


def decode_odd_jpeg(unended: bytes, mode: str, shrink: int) -> Array:
    """A JPEG, less its end marker, with chroma sampling that libjpeg-turbo's simple interface refuses."""

    def decoded(ending: bytes) -> Array:
        image = _open(io.BytesIO(unended + ending + b"\xff\xd9"), "JPEG")
        image.draft(None, (image.width // shrink, image.height // shrink))
        return _pixels(_in_mode(image, mode))

    with _explained("JPEG"):
        pixels = decoded(b"")
        # Pillow hides libjpeg's warnings. But bytes after the last block matter only if blocks are missing.
        if not np.array_equal(pixels, decoded(b"\x5a\xa5" * 64)):
            raise BadImage("the JPEG is cut short")
    return pixels


def count_pixels(stream: BinaryIO) -> int:
    """From the header alone."""
    name = _known_format(stream.read(SIGNATURE_BYTES))
    stream.seek(0)
    with _explained(name):
        image = _open(stream, name)
    return int(image.height * image.width)


def _known_format(data: Data) -> str:
    name = format_of(data)
    if name is None:
        found = f"it is not an image in a known format: it starts with {bytes(data[:24])!r}"
        raise BadImage(found if len(data) else "it is empty")
    return name


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise a dozen types.
        raise BadImage(f"the {name} cannot be decoded ({error or type(error).__name__})") from None


def _open(stream: BinaryIO, name: str) -> Any:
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
        raise BadImage("its values are signed, 32-bit or floating-point, with no set range to scale to uint8")
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)


def _pixels(image: Any) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)
