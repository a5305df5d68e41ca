"""Decoding images, with Pillow and TensorFlow as oracles."""

import io
import itertools
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from framing import example
from pictures import as_seen
from PIL import Image as Pillow
from PIL import ImageFile, ImageOps

import shardfeed as sf
from shardfeed import _core
from shardfeed._arrays import BytesArray
from shardfeed._base.errors import RowError
from shardfeed._media import decode_images

BILINEAR = Pillow.Resampling.BILINEAR


def photo(height=75, width=100, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Pillow.fromarray(coarse).resize((width, height), Pillow.Resampling.BICUBIC)


def saved(image, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def decoded(data, size=None, mode="RGB"):
    return decode_images(BytesArray.from_list([data]), size, mode, upright=True)[0]


def without_alpha(data):
    return decode_images(BytesArray.from_list([data]), None, "RGB", drops_alpha=True)[0]


def by_pillow(data, size=None, mode="RGB"):
    image = as_seen(ImageOps.exif_transpose(Pillow.open(io.BytesIO(data))), mode)
    return np.atleast_3d(image if size is None else image.resize(size[::-1], BILINEAR))


def errors(ours, theirs):
    assert ours.shape == theirs.shape and ours.dtype == np.uint8
    return np.abs(ours.astype(int) - theirs)


def oddly_sampled_jpeg():
    """A 48 by 64 JPEG with 4x2 chroma sampling, which Pillow reads but cannot write."""
    data = bytearray(saved(photo(48, 64), quality=50))
    data[data.index(b"\xff\xc0") + 11] = 0x42
    # In the standard tables: a step of +1 and no detail for each luma block, then two empty chroma blocks.
    bits = ("01011010" * 8 + "0000" * 2) * 6
    return bytes(data[: data.index(b"\xff\xda") + 14]) + int(bits, 2).to_bytes(len(bits) // 8) + b"\xff\xd9"


@pytest.mark.slow
def test_resize_is_pillows_bilinear():
    rng, wrong = np.random.default_rng(0), []
    for _ in range(300):
        height, width, new_height, new_width = rng.integers(1, rng.choice([5, 40, 200], 4)).tolist()
        pixels = rng.integers(0, 256, (height, width, rng.integers(1, 5)), np.uint8)
        extent = height - rng.choice([0, 0.5, 0.875]), width - rng.choice([0, 0.25])
        out = np.empty((new_height, new_width, pixels.shape[2]), np.uint8)
        _core.resize([(pixels, *map(float, extent), out)])
        planes = [Pillow.fromarray(pixels[..., n].astype(np.float32)) for n in range(pixels.shape[2])]
        exact = [plane.resize((new_width, new_height), BILINEAR, (0, 0, *extent[::-1])) for plane in planes]
        wrong.append((out - np.dstack(exact)).ravel())
        # Short filters round their weights, which shows most in noise like this.
        assert np.abs(wrong[-1]).max() < (0.51 if height > 6 * new_height > 6 else 2.5)
    assert np.abs(np.concatenate(wrong)).mean() < 0.4 and abs(np.concatenate(wrong).mean()) < 0.05


def test_resize_refuses_bad_calls():
    pixels, out = np.zeros((4, 4, 3), np.uint8), np.zeros((2, 2, 3), np.uint8)
    for job in [
        (pixels, 5.0, 4.0, out),
        (pixels, 4.0, float("nan"), out),
        (pixels, 0.0, 4.0, out),
        (pixels, 4.0, 4.0, np.zeros((2, 2, 1), np.uint8)),
        (pixels, 4.0, 4.0, np.zeros((0, 2, 3), np.uint8)),
        (pixels, 4.0, 4.0, np.zeros((2, 4, 3), np.uint8)[:, ::2]),
    ]:
        with pytest.raises((ValueError, TypeError)):
            _core.resize([job])


VARIETIES = {
    "baseline": lambda: saved(photo()),
    "progressive": lambda: saved(photo(), progressive=True),
    "444": lambda: saved(photo(), subsampling=0),
    "grey jpeg": lambda: saved(photo().convert("L")),
    "cmyk": lambda: saved(Pillow.merge("CMYK", [*photo().split(), photo(seed=1).split()[0]])),
    "odd sampling": oddly_sampled_jpeg,
    "png": lambda: saved(photo(), "PNG"),
    "palette": lambda: saved(photo().quantize(16), "PNG", transparency=bytes(range(0, 256, 16))),
    "alpha": lambda: saved(Pillow.merge("RGBA", [*photo().split(), photo(seed=1).split()[0]]), "PNG"),
    "grey alpha": lambda: saved(Pillow.merge("LA", photo().split()[:2]), "PNG"),
    "one bit": lambda: saved(photo().convert("1"), "PNG"),
    **{
        kind: lambda kind=kind: saved(photo(), kind)
        for kind in ("GIF", "BMP", "WEBP", "TIFF", "PPM", "JPEG2000")
    },
}


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("variety", VARIETIES)
def test_pixels_are_pillows(variety, mode):
    data = VARIETIES[variety]()
    # A colour JPEG's grey is its own luma, not that of its clipped RGB.
    inexact = variety == "cmyk" or (mode == "L" and data.startswith(b"\xff\xd8"))
    whole = errors(decoded(data, None, mode), by_pillow(data, None, mode))
    assert whole.mean() < 1 if inexact else whole.max() == 0
    for size in [(20, 31), (90, 64)]:
        assert errors(decoded(data, size, mode), by_pillow(data, size, mode)).mean() < 2


@pytest.mark.slow
def test_pixels_are_tensorflows():
    tf = pytest.importorskip("tensorflow")
    for variety in ("baseline", "progressive", "444", "grey jpeg"):
        data = VARIETIES[variety]()
        assert np.array_equal(decoded(data), tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"))
    deep = np.random.default_rng(0).integers(0, 65536, (9, 7, 4), np.uint16)
    files = [tf.io.encode_png(deep[..., :channels]).numpy() for channels in (1, 2, 3, 4)]
    for channels, data in enumerate(files, 1):
        assert np.array_equal(decoded(data, mode="stored"), deep[..., :channels])
        assert np.array_equal(without_alpha(data), tf.io.decode_png(data, 3))
    for data in [VARIETIES[name]() for name in ("png", "palette", "alpha", "grey alpha")]:
        assert np.array_equal(without_alpha(data), tf.io.decode_png(data, 3))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    deep = np.arange(0, 65536, 16, np.uint16).reshape(64, 64)
    assert np.array_equal(decoded(saved(Pillow.fromarray(deep), kind), mode="L")[..., 0], deep >> 8)


@pytest.mark.parametrize("shape", [(375, 500), (601, 803), (1203, 1607), (151, 2000)])
def test_scaled_decoding_neither_shifts_nor_blurs(shape):
    data = saved(photo(*shape), quality=95)
    wrong = errors(decoded(data, (150, 150)), by_pillow(data, (150, 150)))
    assert wrong.mean() < 0.7 and wrong.max() <= 8


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_fine_stripes_do_not_alias(kind):
    stripes = np.zeros((700, 900), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(decoded(saved(Pillow.fromarray(stripes), kind), (97, 101))[:, 1:-1] - 127.5).max() < 3


def test_every_small_size_decodes():
    for height, width in itertools.product([1, 2, 7, 15, 16, 17, 33], repeat=2):
        data = saved(Pillow.new("RGB", (width, height), (200, 100, 50)))
        for size in [(1, 1), (2, 4), (8, 8)]:
            assert errors(decoded(data, size), by_pillow(data, size)).max() <= 1


@pytest.mark.slow
def test_large_images_of_other_formats_are_resized_alike():
    data = saved(photo(2100, 2100), "BMP")
    assert errors(decoded(data, (30, 40)), by_pillow(data, (30, 40))).max() <= 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(kind, orientation):
    exif = Pillow.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x010F], exif[0x0112] = "maker", orientation
    data = saved(photo(90, 150), kind, exif=exif)
    assert np.array_equal(decoded(data), by_pillow(data))
    assert decoded(data).shape[:2] == ((150, 90) if orientation > 4 else (90, 150))
    assert errors(decoded(data, (20, 36)), by_pillow(data, (20, 36))).mean() < 2


@pytest.mark.slow
def test_exif_rotation_is_left_alone_unless_asked_for_as_in_tensorflow(tf):
    exif = Pillow.Exif()
    exif[0x0112] = 6
    data = saved(photo(90, 150), exif=exif)
    theirs = tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE")
    assert np.array_equal(decode_images(BytesArray.from_list([data]))[0], theirs)


def test_a_loose_payload_is_read_as_stored_and_its_boxes_follow_a_size():
    exif = Pillow.Exif()
    exif[0x0112] = 6
    payload = example({"image": saved(photo(90, 150), exif=exif), "boxes": [0.0, 0.0, 150.0, 45.0]})
    assert sf.parse([payload], {"image": sf.Image()})["image"][0].shape == (90, 150, 3)
    small = sf.parse([payload], {"image": sf.Image((30, 50)), "boxes": sf.Boxes()})
    assert small["boxes"][0].tolist() == [[0, 0, 50, 15]]


def test_broken_exif_leaves_the_picture_as_stored():
    data = saved(photo(), exif=b"Exif\0\0II*\0\xff\xff\0\0")
    assert np.array_equal(decoded(data), decoded(saved(photo())))


@pytest.mark.slow
def test_batches():
    files = [saved(photo(200 + n, 900 - n, n), "PNG" if n % 5 == 0 else "JPEG") for n in range(12)]
    strings = BytesArray.from_list([b"unused", *files])[1:]
    ragged = decode_images(strings)
    assert all(np.array_equal(row, by_pillow(data)) for row, data in zip(ragged, files, strict=True))
    expected = np.stack([decoded(data, (150, 150)) for data in files])
    with ThreadPoolExecutor(3) as pool:
        for batch in pool.map(decode_images, [strings] * 3, [(150, 150)] * 3):
            assert np.array_equal(batch, expected) and batch.flags.writeable and batch.flags.c_contiguous


def test_no_images():
    none = BytesArray.from_list([])
    assert decode_images(none, (3, 4), "L").shape == (0, 3, 4, 1)
    assert decode_images(none).shapes.shape == (0, 3)


@pytest.mark.parametrize("size", [None, (8, 8)])
@pytest.mark.parametrize(
    "variety", ["baseline", "progressive", "cmyk", "odd sampling", "png", "WEBP", "PPM", "JPEG2000"]
)
def test_every_cut_is_refused(variety, size, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # As many training scripts do.
    data = VARIETIES[variety]()
    for length in {*range(0, len(data), 37), len(data) - 2, len(data) - 1}:
        with pytest.raises(RowError):
            decoded(data[:length], size)


@pytest.mark.parametrize("variety", ["baseline", "progressive", "odd sampling"])
def test_a_cut_with_an_end_marker_is_refused(variety):
    with pytest.raises(RowError, match=r"premature end|cut short"):
        decoded(VARIETIES[variety]()[:-30] + b"\xff\xd9")


@pytest.mark.parametrize(
    "data",
    [
        *(VARIETIES[kind]() for kind in ("GIF", "BMP", "TIFF", "PPM", "JPEG2000")),
        saved(photo(), "TIFF", compression="tiff_lzw"),
        b"P2 30 30 255 " + b"17 " * 900,
    ],
    ids=["GIF", "BMP", "TIFF", "PPM", "JPEG2000", "LZW", "PGM as text"],
)
@pytest.mark.parametrize("mode", ["RGB", "stored"])
@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
def test_pillows_flag_changes_nothing_and_is_left_alone(data, mode, monkeypatch):
    whole = decoded(data, mode=mode)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert np.array_equal(decoded(data, mode=mode), whole)
    for share in (0.3, 0.6, 0.9):
        with pytest.raises(RowError):
            decoded(data[: int(len(data) * share)], mode=mode)
    assert ImageFile.LOAD_TRUNCATED_IMAGES is True


def test_a_png_with_too_few_rows_is_refused_whatever_the_flag(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = saved(photo(), "PNG")
    start = data.index(b"IDAT")
    pixels = data[start : start + 2000]
    with pytest.raises(RowError, match="truncated"):
        decoded(data[: start - 4] + (1996).to_bytes(4) + pixels + zlib.crc32(pixels).to_bytes(4) + data[-12:])


def test_zeroed_and_doubled_scan_data_is_refused():
    data = saved(photo(), quality=100)
    for damaged in (data[:-3002] + bytes(3000) + data[-2:], data[:-2] + data[-500:]):
        with pytest.raises(RowError, match="Corrupt JPEG data"):
            decoded(damaged)


def test_flipped_bits_in_a_png_are_refused():
    data = saved(photo(8, 8), "PNG")
    for at in range(len(data) - 12):
        with pytest.raises(RowError):
            decoded(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])


@pytest.mark.slow
def test_mangled_files_give_pixels_or_a_row_error():
    rng, refused = np.random.default_rng(0), 0
    for variety in ("baseline", "progressive", "cmyk", "odd sampling", "palette", "GIF", "BMP", "PPM"):
        clean = VARIETIES[variety]()
        for _ in range(60):
            data = bytearray(clean)
            data[rng.integers(700) % len(data)] ^= 1 << rng.integers(8)
            try:
                assert decoded(bytes(data), (9, 9)).shape == (9, 9, 3)
            except RowError:
                refused += 1
    assert refused > 60


def test_quirks_of_whole_jpegs_are_read():
    data = saved(photo())
    scan = data.index(b"\xff\xda")
    for quirky in [
        data + b"trailing \xff\xd8 data",
        data[:-2] + bytes(40) + data[-2:],
        data[:-2] + b"\xff" * 40 + data[-2:],
        data[:20] + b"junk" + data[20:],
        data[:11] + b"\x03" + data[12:],
        data[: scan + 11] + b"\0\0\0" + data[scan + 14 :],
    ]:
        assert np.array_equal(decoded(quirky), decoded(data))
        assert np.array_equal(decoded(quirky, (9, 9)), decoded(data, (9, 9)))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "it is empty"),
        (b"<html>404</html>", "starts with b'<html>"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "HEIF"),
        (saved(Pillow.new("F", (3, 3)), "TIFF"), "no set range"),
    ],
    ids=["empty", "html", "heic", "float"],
)
def test_faults_name_their_row(data, problem):
    with pytest.raises(RowError, match=problem) as caught:
        decode_images(BytesArray.from_list([saved(photo()), data]), (8, 8))
    assert caught.value.row == 1


def claiming(kind, height, width):
    data = bytearray(saved(photo(), kind))
    if kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    elif kind == "BMP":
        struct.pack_into("<ii", data, 18, width, height)
    else:
        struct.pack_into(">II", data, 16, width, height)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP"])
def test_the_pixel_limit(kind):
    with pytest.raises(RowError, match="60,000 by 50,000 pixels, and the limit is 268,435,456"):
        decoded(claiming(kind, 60_000, 50_000))


def test_pillows_own_lower_limit_does_not_apply(monkeypatch):
    monkeypatch.setattr(Pillow, "MAX_IMAGE_PIXELS", 100)
    assert decoded(saved(photo(), "PNG")).shape == (75, 100, 3)


@pytest.mark.parametrize("size", [None, (8, 8)])
def test_a_jpeg_too_short_for_its_size_is_refused_by_its_header(size, monkeypatch):
    monkeypatch.delattr("simplejpeg.decode_jpeg")
    with pytest.raises(RowError, match="cut short"):
        decoded(claiming("JPEG", 16_000, 16_000), size)


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
def test_no_huge_batch_is_made_for_files_that_cannot_fill_it(kind, monkeypatch):
    data, asked, pooled_bytes = claiming(kind, 3000, 3000) + bytes(20_000), [], _core.pooled_bytes
    monkeypatch.setattr(_core, "pooled_bytes", lambda count: asked.append(count) or pooled_bytes(count))
    with pytest.raises(RowError):
        decode_images(BytesArray.from_list([data] * 64))
    assert max(asked, default=0) < 2**20


def with_scans(count):
    """A progressive JPEG that makes its last pass again and again."""
    whole = saved(Pillow.new("L", (64, 64)), progressive=True)
    scan = bytearray(whole[whole.rindex(b"\xff\xda") : -2])
    scan[9] = 0  # As a first pass, which libjpeg takes any number of times.
    return whole[:-2] + bytes(scan) * (count - whole.count(b"\xff\xda")) + whole[-2:]


@pytest.mark.parametrize("size", [None, (8, 8)])
def test_the_limit_of_scans(size):
    assert not decoded(with_scans(100) + with_scans(100), size).any()
    with pytest.raises(RowError, match="over 100 scans"):
        decoded(with_scans(101), size)
