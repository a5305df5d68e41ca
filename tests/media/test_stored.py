"""Masks, and pictures with all their bands and bits."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from pictures import opened, photograph, saved
from PIL import Image as Pillow
from PIL import ImageOps, PngImagePlugin

import shardfeed as sf
from shardfeed import transforms as T

STORED = sf.Image(mode="stored")


def read(data, spec):
    return T.Decode("x", spec)({"x": [data]})["x"][0]


def noise(dtype, bands, top=None):
    return np.random.default_rng(0).integers(0, top or np.iinfo(dtype).max, (9, 8, bands)).astype(dtype)


def png(values, bits):
    """Pillow cannot write most depths."""
    height, width, bands = values.shape
    planes = np.unpackbits(values.astype(">u2").view(np.uint8).reshape(height, -1, 2), axis=2)[..., -bits:]
    rows = np.packbits(planes.reshape(height, -1), axis=1)
    header = struct.pack(">IIBB3x", width, height, bits, [0, 4, 2, 6][bands - 1])
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes()), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks
    )


def tiff(values, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("bits", "bands"), [(1, 1), (2, 1), (4, 1), *((b, n) for b in (8, 16) for n in range(1, 5))]
)
def test_pngs(bits, bands):
    values = noise(np.uint16 if bits > 8 else np.uint8, bands, 2**bits)
    found = read(png(values, bits), STORED)
    assert found.dtype == values.dtype and np.array_equal(found, values)
    if bands == 1:
        assert np.array_equal(read(png(values, bits), sf.Mask()), values[..., 0])


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"]
)
@pytest.mark.parametrize("bands", [1, 3, 4, 13])
def test_tiffs(dtype, bands):
    values = (noise(np.int64, bands) >> 7).astype(dtype)
    options = {"photometric": "rgb" if bands in (3, 4) else "minisblack"}
    options["extrasamples"] = ["unspecified"] * (bands - (3 if bands in (3, 4) else 1))
    files = [tiff(values.squeeze(), planarconfig="contig", byteorder=order, **options) for order in "<>"]
    files.append(
        tiff(values.transpose(2, 0, 1).squeeze(), planarconfig="separate", compression="zlib", **options)
    )
    for data in files:
        found = read(data, STORED)
        assert found.dtype == dtype and np.array_equal(found, values)


def test_other_formats():
    deep = noise(np.uint16, 1, 1000)
    assert np.array_equal(read(b"P5 8 9\n# top\n1000\n" + deep.astype(">u2").tobytes(), STORED), deep)
    assert np.array_equal(read(saved(deep[..., 0], "JPEG2000"), STORED), deep)
    for mode in ("L", "RGB", "CMYK"):
        data = saved(Pillow.fromarray(noise(np.uint8, 3)).convert(mode))
        assert np.array_equal(read(data, STORED), np.atleast_3d(opened(data)))
    with pytest.raises(sf.SchemaError, match="Pillow reads only 8"):
        read(b"P6 8 9 65535\n" + noise(np.uint16, 3).tobytes(), STORED)


def test_a_size_keeps_the_depth():
    found = read(png(np.full((8, 8, 3), 4001), 16), sf.Image(3, "stored"))
    assert found.shape == (3, 3, 3) and (found == 4001).all()


def frames(kind):
    first, *others = (Pillow.new("RGB", (8, 9), (40 * number, 0, 0)) for number in range(1, 4))
    return saved(first, kind, save_all=True, append_images=others, lossless=True)


DEEP, FOUR_BANDS = noise(np.uint16, 3), noise(np.uint8, 4)


@pytest.mark.parametrize(
    ("data", "problem", "left"),
    [
        (png(DEEP, 16), "16 bits in each band", DEEP >> 8),
        (tiff(DEEP, photometric="rgb"), "16 bits in each band", DEEP >> 8),
        (tiff(FOUR_BANDS, photometric="rgb", extrasamples=["unspecified"]), "4 bands", FOUR_BANDS[..., :3]),
        (tiff(FOUR_BANDS, photometric="rgb", extrasamples=["unassalpha"]), "4 bands", FOUR_BANDS[..., :3]),
        *((frames(kind), "several frames", [40, 0, 0]) for kind in ("TIFF", "GIF", "PNG", "WEBP")),
    ],
    ids=["png", "tiff", "fourth band", "fourth band as alpha", "stack", "gif", "apng", "webp"],
)
def test_nothing_is_dropped_unless_a_mode_is_named(data, problem, left):
    for size in (None, 4):
        with pytest.raises(sf.SchemaError, match=problem):
            read(data, sf.Image(size))
    assert (read(data, sf.Image(mode="RGB")) == left).all()


def test_a_thumbnail_is_no_second_frame():
    pixels = noise(np.uint8, 3)
    with tifffile.TiffWriter(stream := io.BytesIO()) as file:
        file.write(pixels, photometric="rgb")
        file.write(pixels[::2, ::2], photometric="rgb", subfiletype=1)
    assert np.array_equal(read(stream.getvalue(), sf.Image()), pixels)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "GIF"])
@pytest.mark.parametrize("mode", [None, "RGB", "L"])
def test_a_black_drawing_on_nothing_is_seen_on_white(kind, mode):
    pixels = np.zeros((16, 16, 4), np.uint8)
    pixels[:8, :, 3] = 255
    data = saved(pixels, kind, lossless=True)
    assert (read(data, sf.Image(mode=mode))[:, 0, 0] == [0] * 8 + [255] * 8).all()
    assert (read(data, sf.Image((4, 4), mode))[[0, 3]].mean(axis=(1, 2)) == [0, 255]).all()
    assert not read(data, sf.Image(mode=mode, alpha="drop")).any()


@pytest.mark.parametrize(
    ("kind", "options"), [("JPEG", {}), ("WEBP", {}), ("TIFF", {"compression": "jpeg"})], ids=str
)
def test_a_lossy_file_is_no_mask(kind, options):
    with pytest.raises(sf.SchemaError, match=f"lossy {kind}"):
        read(saved(noise(np.uint8, 1)[..., 0], kind, **options), sf.Mask())


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_crops_of_an_unfinished_progressive_jpeg_are_those_of_the_whole(mode):
    scans = saved(photograph().resize((96, 96)).convert(mode), progressive=True).split(b"\xff\xda")
    for count in range(2, len(scans)):
        # The tables for the next scan follow each one's data.
        data = b"\xff\xda".join([*scans[: count - 1], scans[count - 1].split(b"\xff\xc4")[0]]) + b"\xff\xd9"
        recipe = [T.Decode("x", sf.Image()), T.CenterCrop("x", 32)]
        assert np.array_equal(T.apply(recipe, {"x": [data]})["x"][0], read(data, sf.Image())[32:64, 32:64])


def test_a_mask_is_its_ids():
    ids = noise(np.uint8, 1, 21)[..., 0]
    palette = Pillow.fromarray(ids).convert("P")
    palette.putpalette(np.random.default_rng(0).bytes(768))
    for data in (
        saved(palette, "PNG", transparency=0),
        saved(palette, "TIFF"),
        saved(np.dstack([ids] * 3), "BMP"),
    ):
        assert np.array_equal(read(data, sf.Mask()), ids)
        assert np.array_equal(
            read(data, sf.Mask((5, 13))), palette.resize((13, 5), Pillow.Resampling.NEAREST)
        )
    assert np.array_equal(read(saved(palette, "PNG"), STORED), palette.convert("RGB"))
    with pytest.raises(sf.SchemaError, match="holds colours"):
        read(saved(noise(np.uint8, 3), "PNG"), sf.Mask())


@pytest.mark.parametrize("place", ["png xmp", "png profile", "jpeg xmp", "webp xmp"])
def test_orientation_outside_the_exif_chunk(place):
    xmp, info, exif = b'<rdf:Description tiff:Orientation="6"/>', PngImagePlugin.PngInfo(), Pillow.Exif()
    exif[0x0112] = 6
    if place == "png xmp":
        info.add_itxt("XML:com.adobe.xmp", xmp.decode())
    else:
        info.add_text("Raw profile type exif", f"\nexif\n32\n{exif.tobytes().hex()}\n", zip=True)
    data = saved(noise(np.uint8, 3), place.split()[0], pnginfo=info, xmp=xmp)
    found = read(data, sf.Image())
    assert found.shape == (8, 9, 3) and np.array_equal(found, ImageOps.exif_transpose(opened(data)))
    assert read(data, sf.Image(upright=False)).shape == (9, 8, 3)
