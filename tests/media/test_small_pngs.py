"""The core decodes small, plain PNGs. It must give Pillow's pixels, and leave all else to Pillow."""

import struct
import zlib

import numpy as np
import pytest
from pictures import opened, photograph, saved, turned
from PIL import ImageOps

import shardfeed as sf
from shardfeed import _core
from shardfeed import transforms as T


def decoded(file, **options):
    return T.Decode("image", sf.Image(**options))({"image": [file]})["image"][0]


def png(rows, width, colour_type, change=lambda stream: stream):
    """Each row starts with its filter. The stream is cut into two chunks."""
    stream = change(zlib.compress(rows.tobytes()))
    header = struct.pack(">IIBBBBB", width, len(rows), 8, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + stream[:5], b"IDAT" + stream[5:], b"IEND"]
    framed = [struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def filtered_noise(width, channels):
    rows = np.random.default_rng(width).integers(0, 256, (15, 1 + width * channels), np.uint8)
    rows[:, 0] = (np.arange(15) + width) % 5
    return rows


@pytest.mark.skipif(not _core.ZLIB, reason="the core was built without zlib")
@pytest.mark.parametrize(("colour_type", "mode"), [(0, "L"), (0, "RGB"), (2, "RGB")])
def test_every_filter_gives_pillows_pixels_without_pillow(colour_type, mode, monkeypatch):
    files = [png(filtered_noise(width, colour_type + 1), width, colour_type) for width in (1, 2, 3, 4, 35)]
    expected = [np.atleast_3d(opened(file).convert(mode)) for file in files]
    monkeypatch.delattr("shardfeed._media.pillow.opened")
    for file, pixels in zip(files, expected, strict=True):
        assert np.array_equal(decoded(file, mode=mode), pixels)
        resized = T.Resize("image", (9, 7))({"image": pixels[None]})["image"][0]
        assert np.array_equal(decoded(file, mode=mode, size=(9, 7)), resized)


def test_other_pngs_are_still_shown_as_a_viewer_shows_them():
    image = photograph().resize((20, 12))
    file = saved(image, "PNG", exif=turned(6))
    assert np.array_equal(decoded(file), ImageOps.exif_transpose(opened(file)))
    assert (decoded(saved(image, "PNG", transparency=image.getpixel((0, 0))))[0, 0] == 255).all()
    assert np.array_equal(decoded(saved(image, "PNG"), mode="L")[..., 0], image.convert("L"))


def test_damage_is_an_error():
    rows = filtered_noise(6, 3)
    whole, bad_filter = png(rows, 6, 2), rows.copy()
    bad_filter[7, 0] = 5
    flipped = whole[:80] + bytes([whole[80] ^ 1]) + whole[81:]
    for file in (whole[:-20], flipped, png(bad_filter, 6, 2), png(rows, 6, 2, lambda stream: stream[:-30])):
        with pytest.raises(sf.SchemaError, match="the PNG"):
            decoded(file)
