"""Decodes pictures to the very values that their files hold: all bands and bits, or a mask's ids."""

from __future__ import annotations

import contextlib
import io
from typing import Any

import numpy as np

from .._arrays import Array
from .._base.errors import require
from . import jpeg, modes, pillow
from .picture import MOST_PIXELS, BadImage, Data, Picture, WouldLoseValues, check_pixels, turned

# These are TIFF's tags, and some of their values.
_COMPRESSION_TAG = 259
_ORIENTATION_TAG = 274
_EXTRA_SAMPLES_TAG = 338
_SAMPLE_FORMAT_TAG = 339
_JPEG_COMPRESSIONS = (6, 7)
_UNSIGNED = _PREMULTIPLIED = 1
_MOST_TIFF_BYTES = 8 * MOST_PIXELS


def decode(data: Data, upright: bool, palette_ids: bool = False) -> Picture:
    """Decode a file with its own bands and bits. A palette gives its colours, unless `palette_ids` is set."""
    name = pillow.known_format(data)
    with pillow.explained(name):
        if name == "JPEG":
            return _jpeg(data, upright)
        if name == "TIFF" and not _pillow_keeps(data):
            return _picture(_tiff(data), 1)
        image = pillow.loaded(data, name)
        orientation = pillow.orientation_of(image, upright)
        bands, bits = modes.depth_of(image, data)
        if image.mode in ("P", "PA"):
            kept = image if palette_ids else image.convert("RGBA" if image.has_transparency_data else "RGB")
            return _picture(pillow.pixels_of(kept), orientation)
        pixels = pillow.pixels_of(image)
        if bits > 8 * pixels.itemsize and name == "PNG":
            pixels = _deep_png(data, pixels, bands)
        elif bits > 8 * pixels.itemsize:
            raise BadImage(f"it has {bits} bits in each band, and Pillow reads only 8 from such a {name}")
        elif image.mode == "1":
            pixels = pixels.astype(np.uint8)
        elif bits < 8 or name == "PPM" or (name == "JPEG2000" and bits < 16):
            pixels = _unscaled(pixels, image, data, bits)
        wide = np.uint16 if image.mode == "I" and name in ("PNG", "PPM") else pixels.dtype.newbyteorder("=")
        return _picture(pixels.astype(wide, copy=False), orientation)


def decode_ids(data: Data, upright: bool) -> Picture:
    expect_mask(data)
    picture = decode(data, upright, palette_ids=True)
    pixels = picture.pixels
    # Grey is often saved as three equal bands, or with alpha.
    if pixels.shape[2] > 4 or (pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any()):
        raise BadImage("it holds colours, and a mask holds ids in a palette or in one grey band")
    if pixels.dtype.kind not in "iu":
        raise BadImage(f"it holds {pixels.dtype} values, and a mask holds whole numbers")
    return picture._replace(pixels=pixels[..., :1])


def expect_mask(data: Data) -> None:
    """Refuse, by its header, a file whose values cannot be all of a mask's ids."""
    name = pillow.known_format(data)
    is_lossy = name in ("JPEG", "AVIF", "HEIF") or (name == "WEBP" and b"VP8 " in bytes(data[:64]))
    if name == "TIFF":
        with pillow.explained(name):
            is_lossy = next(modes.tiff_pages(data)).get(_COMPRESSION_TAG) in _JPEG_COMPRESSIONS
    if is_lossy:
        raise WouldLoseValues(
            f"it is a lossy {name}, which blurs a mask's ids into others: save masks as PNG, or read this as "
            "sf.Image(mode='L') and apply a threshold"
        )
    if has_later_frames(data):
        raise WouldLoseValues("it has several frames, and a mask has one: save each as a file of its own")


def has_later_frames(data: Data) -> bool:
    name = pillow.known_format(data)
    with pillow.explained(name):
        if name == "TIFF":
            return modes.has_later_pages(data)
        return name != "JPEG" and modes.has_later_frames(pillow.opened(io.BytesIO(data), name), data)


def _picture(pixels: Array, orientation: int) -> Picture:
    return Picture(pixels, pixels.shape[0], pixels.shape[1], orientation)


def _jpeg(data: Data, upright: bool) -> Picture:
    _, orientation = jpeg.header(data, upright)
    image = pillow.opened(io.BytesIO(data), "JPEG")
    # Pillow would not see damage, so even CMYK goes through the strict decoder first.
    picture = jpeg.decode(data, "L" if image.mode == "L" else "RGB", upright)
    return _picture(pillow.pixels_of(image), orientation) if image.mode == "CMYK" else picture


def _unscaled(pixels: Array, image: Any, data: Data, bits: int) -> Array:
    """Undo Pillow's stretching of values to 8 or 16 bits."""
    top = 255 if bits <= 8 else 65535
    if image.format == "JPEG2000":
        return pixels >> (top.bit_length() - bits)
    most = modes.ppm_top(data) if image.format == "PPM" else 2**bits - 1
    return np.rint(pixels * (most / top)).astype(pixels.dtype)


def _deep_png(data: Data, high: Array, bands: int) -> Array:
    """Add the low bytes to the `high` ones that Pillow keeps of a 16-bit colour PNG.

    Pillow keeps the first byte of each value. Told that the byte order is the other, it keeps the second.
    """
    image = pillow.opened(io.BytesIO(data), "PNG")
    unpacking = {2: "RGBA", 3: "RGB;16L", 4: "RGBA;16L"}[bands]
    image.tile = [tile._replace(args=unpacking) for tile in image.tile]
    low = pillow.pixels_of(image)
    return low.view(">u2") if bands == 2 else high.astype(np.uint16) << 8 | low


def _pillow_keeps(tiff: Data) -> bool:
    """Whether Pillow reads this TIFF without changing or dropping any value."""
    # Opening a file of many bands would log an error.
    tags = next(modes.tiff_pages(tiff))
    if tags.get(modes.SAMPLES_PER_PIXEL_TAG, 1) > 4:
        return False
    with contextlib.suppress(SyntaxError, ValueError):
        image = pillow.opened(io.BytesIO(tiff), "TIFF")
        bands, bits = modes.depth_of(image, tiff)
        unsigned = tags.get(_SAMPLE_FORMAT_TAG, [_UNSIGNED])[0] == _UNSIGNED
        if image.mode in ("I", "F"):
            return bits == 32 and bands == 1 and not unsigned
        fits = bits <= (16 if image.mode.startswith("I;16") else 8) and bands <= len(image.getbands())
        return fits and unsigned and _PREMULTIPLIED not in tags.get(_EXTRA_SAMPLES_TAG, ())
    return False


def _tiff(data: Data) -> Array:
    """Decode a TIFF with tifffile, and turn it upright, as Pillow does the others."""
    tifffile = require("tifffile", "tiff", "Reading a TIFF of many bands or bits as it is stored")
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_pixels(page.imagelength, page.imagewidth)
        if page.nbytes > _MOST_TIFF_BYTES or page.imagedepth > 1:
            raise BadImage(
                f"it has the shape {page.shape}, and the limit is one plane of {_MOST_TIFF_BYTES:,} bytes"
            )
        pixels = page.asarray(maxworkers=1)
        pixels = np.moveaxis(pixels, page.axes.index("S"), 2) if "S" in page.axes else pixels[..., None]
        return turned(pixels, int(page.tags.valueof(_ORIENTATION_TAG, 1)))
