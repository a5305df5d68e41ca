"""The image recipes, fused into decoding and by themselves, with Pillow and NumPy as oracles."""

import colorsys
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from pictures import opened, photograph, saved, turned
from PIL import Image as Pillow
from PIL import ImageEnhance, ImageOps

import shardfeed as sf
from shardfeed import _core
from shardfeed import transforms as T

BILINEAR = Pillow.Resampling.BILINEAR
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DECODE = T.Decode("image", sf.Image(upright=True))
RECIPES = {
    "train": [T.RandomResizedCrop("image", 40), T.RandomFlip("image")],
    "validate": [T.Resize("image", 48), T.CenterCrop("image", 41)],
    "flip first": [
        T.RandomFlip("image", vertical=True),
        T.RandomCrop("image", 60),
        T.Resize("image", (70, 33)),
    ],
    "padded": [T.RandomCrop("image", 90, padding=40), T.RandomFlip("image"), T.CenterCrop("image", (50, 99))],
    "two resizes": [T.Resize("image", 50), T.RandomResizedCrop("image", 30), T.CenterCrop("image", 36)],
    "colours": [
        T.RandomCrop("image", 32),
        T.ColorJitter("image", 0.4, 0.4, 0.4, 0.1),
        T.Normalize("image", MEAN, STD, channels_first=True),
    ],
    "standardize": [T.RandomFlip("image"), T.Standardize("image", [1, 2, 3], 7), T.CenterCrop("image", 20)],
}


def varieties():
    small = photograph().resize((117, 83))
    return [
        *(saved(small, subsampling=sampling, quality=90) for sampling in range(3)),
        saved(small, progressive=True),
        saved(small, optimize=True, restart_marker_blocks=3),
        saved(small.convert("L")),
        saved(small.convert("CMYK")),
        saved(small)[:-2] + bytes(9) + b"\xff\xd9",
        saved(small, "PNG"),
        saved(small, "PNG", exif=turned(7)),
        saved(small, "TIFF", exif=turned(6)),
        *(saved(small, exif=turned(orientation)) for orientation in range(2, 9)),
    ]


def one_by_one(recipe, batch, rng):
    for transform in recipe:
        batch = transform(batch, rng)
    return batch


def one(transform, column, rng=None):
    return transform({"image": column}, rng)["image"]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_fusing_changes_nothing_but_rounding(recipe):
    for seed in range(3):
        batch = {"image": varieties()}
        fused = T.apply([DECODE, *recipe], batch, np.random.default_rng(seed))["image"]
        apart = one_by_one([DECODE, *recipe], batch, np.random.default_rng(seed))["image"]
        assert fused.shape == apart.shape and fused.dtype == apart.dtype
        wrong = np.abs(fused.astype(float) - apart)
        assert wrong.max() <= (2 if any(isinstance(t, T.Resize | T.RandomResizedCrop) for t in recipe) else 0)
        assert wrong.mean() < 0.1


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_recipes_are_stored(recipe):
    recipe = [DECODE, *recipe]
    assert T.from_json(T.to_json(recipe)) == recipe == pickle.loads(pickle.dumps(recipe))


@pytest.mark.slow
@pytest.mark.skipif(not _core.LIBJPEG, reason="built without libjpeg-turbo")
def test_a_loader_decodes_only_what_it_needs_and_calls_no_python_decoder(tmp_path, monkeypatch):
    sf.convert([{"image": saved(photograph().resize((2400, 1600))), "label": 1}] * 8, tmp_path)
    ds = sf.open(tmp_path, {"image": sf.Image()})
    monkeypatch.setattr("simplejpeg.decode_jpeg", None)
    asked, allocate = [], _core.pooled_bytes
    monkeypatch.setattr(_core, "pooled_bytes", lambda size: asked.append(size) or allocate(size))
    recipe = [T.OneHot("label", 2), T.RandomFlip("image"), *RECIPES["train"], T.Normalize("image", MEAN, STD)]
    tracemalloc.start()
    (batch,) = ds.loader(8, transform=recipe)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert asked == [batch["image"].nbytes] == [8 * 40 * 40 * 3 * 4] and peak < 2400 * 1600


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("size", [24, 50, 53, 106, 150, 213, 256, 500])
def test_validation_is_within_a_grey_level_of_pillow(number, size):
    data = saved(photograph(number), quality=92)
    ours = T.apply([DECODE, T.Resize("image", size), T.CenterCrop("image", size - 4)], {"image": [data]})
    width = 640 * size // 427
    left = round((width - size + 4) / 2)
    theirs = opened(data).resize((width, size), BILINEAR).crop((left, 2, left + size - 4, size - 2))
    assert np.abs(ours["image"][0].astype(int) - theirs).mean() < 1


@pytest.mark.parametrize("size", [32, 64, 224])
def test_random_resized_crops_are_within_a_grey_level_of_pillow(size):
    data = saved(photograph(), quality=92)
    # Where a small box ends up shows exactly which part was taken.
    crop = T.RandomResizedCrop("image", size, boxes="probe")
    probe = np.tile([319.0, 213.0, 321.0, 214.0], (12, 1))
    batch = T.apply([DECODE, crop], {"image": [data] * 12, "probe": probe}, np.random.default_rng(1))
    compared = 0
    for ours, (x0, y0, x1, y1) in zip(batch["image"], batch["probe"], strict=True):
        if min(x0, y0) > 0 and max(x1, y1) < size:
            across, down = 2 / (x1 - x0), 1 / (y1 - y0)
            left, top = 319 - x0 * across, 213 - y0 * down
            part = opened(data).crop([round(v) for v in (left, top, left + size * across, top + size * down)])
            assert np.abs(ours.astype(int) - part.resize((size, size), BILINEAR)).mean() < 1
            compared += 1
    assert compared > 6


def test_random_resized_crops_follow_scale_and_ratio():
    places = np.dstack(np.mgrid[:60, :80]).astype(np.uint8)
    crop = T.RandomResizedCrop("image", 80, scale=(0.1, 0.4), ratio=(0.5, 2), masks="places")
    batch = {"image": np.zeros((400, 60, 80), np.uint8), "places": np.tile(places, (400, 1, 1, 1))}
    seen = crop(batch, np.random.default_rng(0))["places"].astype(int)
    corners, (heights, widths) = seen[:, 0, 0], (seen[:, -1, -1] - seen[:, 0, 0] + 1).T
    shares, ratios = heights * widths / 4800, np.log2(widths / heights)
    assert 0.09 < shares.min() < 0.11 and 0.39 < shares.max() < 0.42 and abs(shares.mean() - 0.25) < 0.02
    assert -1.1 < ratios.min() < -0.9 and 0.9 < ratios.max() < 1.1 and abs(ratios.mean()) < 0.1
    assert corners.min(axis=0).tolist() == [0, 0] and seen.max(axis=(0, 1, 2)).tolist() == [59, 79]
    # No part of a strip fits, so its middle is taken.
    strip = np.tile(np.arange(200, dtype=np.uint8), (1, 3, 1))
    assert one(T.RandomResizedCrop("image", (3, 4)), strip, np.random.default_rng(0))[0, 0].tolist() == [
        98,
        99,
        100,
        101,
    ]


def test_center_crop_rounds_and_pads_as_torchvision_does():
    row = np.arange(1, 8).reshape(1, 1, 7)
    found = {width: one(T.CenterCrop("image", (1, width)), row)[0, 0].tolist() for width in (2, 4, 6, 10)}
    assert found == {2: [3, 4], 4: [3, 4, 5, 6], 6: [1, 2, 3, 4, 5, 6], 10: [0, 1, 2, 3, 4, 5, 6, 7, 0, 0]}


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 3), ("uint16", 1), ("uint8", 7)])
def test_any_type_is_resized(dtype, channels):
    images = np.random.default_rng(0).uniform(0, 250, (2, 20, 30, channels)).astype(dtype)
    resized = one(T.Resize("image", 8), images)
    theirs = Pillow.fromarray(images[1, ..., -1].astype(np.float32)).resize((12, 8), BILINEAR)
    assert resized.dtype == dtype and np.abs(resized[1, ..., -1] - np.asarray(theirs)).max() <= 0.5


@pytest.mark.parametrize(
    ("dtype", "first"), [*itertools.product(["float32", "float16", "bfloat16"], [False, True])]
)
def test_normalize(dtype, first):
    images = np.random.default_rng(0).integers(0, 256, (2, 37, 41, 3), np.uint8)
    expected = ((images / 255 - MEAN) / STD).transpose((0, 3, 1, 2) if first else (0, 1, 2, 3))
    normalize = T.Normalize("image", MEAN, STD, channels_first=first, dtype=dtype)
    for given in (images, images.tolist(), images * np.uint16(257), images / 255):
        found = one(normalize, given)
        assert found.dtype.name == dtype and found.flags.c_contiguous
        np.testing.assert_allclose(found.astype(float), expected, atol=2e-6 if dtype == "float32" else 0.01)


def test_standardize_gives_numpys_bits():
    images = np.random.default_rng(0).integers(0, 256, (3, 11, 13, 3), np.uint8)
    mean, std = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.3])
    for given in (images, images.astype(np.int16), images[:, ::-1]):
        assert np.array_equal(one(T.Standardize("image", mean, std), given), (given - mean) / std)


@pytest.mark.parametrize(
    ("name", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
@pytest.mark.parametrize("factor", [0.4, 1.6])
def test_color_jitter_is_pillows(name, enhancer, factor):
    picture, rng = photograph(1).resize((90, 70)), np.random.default_rng(0)
    jitter, images = T.ColorJitter("image", **{name: (factor, factor)}), np.asarray(picture)[None]
    theirs = np.asarray(enhancer(picture).enhance(factor))
    assert np.abs(one(jitter, images, rng)[0].astype(int) - theirs).max() <= 1
    assert np.abs(one(jitter, images / 255, rng)[0] * 255 - theirs).max() < 1.5
    assert np.array_equal(one(jitter, images), images)


@pytest.mark.parametrize("turn", [-0.5, -0.1, 0.3])
def test_hue_turns_in_hsv(turn):
    colours = np.random.default_rng(0).integers(0, 4, (200, 3)) / 3
    hsv = [colorsys.rgb_to_hsv(*colour) for colour in colours]
    found = one(T.ColorJitter("image", hue=(turn, turn)), colours[None, None], np.random.default_rng(0))
    np.testing.assert_allclose(
        found[0, 0], [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv], atol=1e-5
    )


def test_each_row_is_jittered_by_itself():
    levels = one(
        T.ColorJitter("image", 0.5), np.full((300, 1, 1, 3), 100, np.uint8), np.random.default_rng(0)
    )
    assert 50 <= levels.min() < 53 and 147 < levels.max() <= 150 and len(np.unique(levels)) > 80


@pytest.mark.parametrize("form", ["encoded", "lists", "arrays"])
@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_clips_frames_share_one_choice(form, recipe):
    files = [saved(photograph(n % 2).resize((100, 80))) for n in range(4)]
    alone = T.apply([DECODE, *recipe], {"image": files}, np.random.default_rng(0))["image"]
    clips = [[file] * (1 + n % 3 if form == "lists" else 3) for n, file in enumerate(files)]
    steps, batch = [DECODE, *recipe], {"image": clips}
    if form == "arrays":
        steps, batch = recipe, DECODE(batch)
    found = T.apply(steps, batch, np.random.default_rng(0))["image"]
    assert isinstance(found, sf.RaggedArray if form == "lists" else np.ndarray)
    for clip, frames, expected in zip(found, clips, alone, strict=True):
        assert len(clip) == len(frames) and np.abs(clip.astype(float) - expected).max() <= 2


def test_rows_draw_alike_in_batches_of_any_size(tmp_path):
    def noise(record, rng):
        return {**record, "noise": rng.random()}

    sf.convert([{"image": data} for data in varieties()], tmp_path)
    recipe = [T.RandomResizedCrop("image", 16), T.ColorJitter("image", 0.3, hue=0.2), T.PerRecord(noise)]
    ds, epochs = sf.open(tmp_path, {"image": sf.Image()}), []
    for size, seed in [(2, 0), (7, 0), (7, 1)]:
        batches = list(ds.loader(size, seed=seed, transform=recipe))
        epochs.append([np.concatenate([b[name] for b in batches]).tolist() for name in ("image", "noise")])
    assert epochs[0] == epochs[1] and epochs[1][0] != epochs[2][0]
    assert len({*epochs[1][1], *epochs[2][1]}) == 2 * len(ds)


def test_functions_and_subclasses_get_arrays(tmp_path):
    class Checked(T.RandomFlip):
        def __call__(self, batch, rng=None):
            return super().__call__({"image": batch["image"] + 1}, rng)

    sf.convert([{"image": saved(np.zeros((9, 9), np.uint8), "PNG")}], tmp_path)
    recipe = [Checked("image"), T.CenterCrop("image", 3), lambda batch, rng: batch["image"].sum()]
    assert list(sf.open(tmp_path, {"image": sf.Image()}).loader(1, transform=recipe)) == [27]


def test_damage_outside_the_crop_is_seen(tmp_path):
    data = saved(photograph())
    sf.convert([{"image": data}, {"image": data[:-300] + data[-2:]}], tmp_path)
    for spec, start in [(sf.Image(), []), (sf.Fixed(bytes), [DECODE])]:
        with pytest.raises(sf.SchemaError, match=r"'image' in .*, record 1: the JPEG"):
            list(sf.open(tmp_path, {"image": spec}).loader(2, transform=[*start, T.CenterCrop("image", 8)]))
    with pytest.raises(sf.SchemaError, match="'image' in row 0 of the batch: frame 1: it is empty"):
        DECODE({"image": [[data, b""]]})


def test_decode_takes_any_spec_for_one_string():
    data = saved(photograph().resize((30, 20)), exif=turned(6))
    assert np.array_equal(one(DECODE, [data])[0], ImageOps.exif_transpose(opened(data)))
    assert one(T.Decode("image", sf.Image((4, 5), "L")), [[data] * 2]).shape == (1, 2, 4, 5, 1)
    assert one(T.Decode("image", sf.Raw("uint16", 2)), [b"\1\0\2\0"]).tolist() == [[1, 2]]
    assert one(T.Decode("image", sf.Raw("uint8")), [[b"\1"], [b"\2\3", b""]]).tolist() == [
        [[1]],
        [[2, 3], []],
    ]


def test_per_record():
    def change(record, rng):
        record["pixels"] += 1
        return {**record, "picture": Pillow.fromarray(record["pixels"]), "letters": list(record["word"])}

    pixels, tags = np.zeros((2, 3, 3), np.uint8), sf.RaggedArray(np.arange(2), np.arange(3))
    batch = T.PerRecord(change)({"pixels": pixels, "word": ["a", "bc"], "tags": tags, "n": np.int8([1, 2])})
    assert not pixels.any() and batch["pixels"].all() and np.array_equal(batch["picture"], batch["pixels"])
    assert batch["letters"].tolist() == [["a"], ["b", "c"]] and batch["n"].dtype == np.int8
    assert isinstance(batch["tags"], sf.RaggedArray) and batch["tags"].tolist() == [[0], [1]]


def test_per_record_can_reorder_lists_of_pictures_that_differ_in_size():
    pictures = [[np.full((n, n + 1), n) for n in sizes] for sizes in ([1, 2], [3, 4, 5])]
    backwards = T.PerRecord(lambda record, rng: {"image": record["image"][::-1]})
    assert one(backwards, pictures).tolist() == [[p.tolist() for p in row[::-1]] for row in pictures]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: one(T.Resize("image", 4), [b"\xff"]), "put T.Decode first"),
        (lambda: one(DECODE, [[1]]), "expected bytes"),
        (lambda: one(T.Normalize("image", MEAN, STD), np.zeros((1, 6, 6, 5), np.uint8)), "have 5 channels"),
        (lambda: one(T.Normalize("image", 0, 1), np.full((1, 2, 2), 300)), "from 0 to 255"),
        (lambda: one(T.ColorJitter("image", 1), np.full((1, 2, 2), 9.0), np.random.default_rng()), "0 to 1"),
        (lambda: one(T.Resize("image", 20_000), np.zeros((1, 2, 2))), "the limit is 268,435,456"),
        (
            lambda: T.apply(
                [*RECIPES["colours"], T.RandomFlip("image")], {"image": np.zeros((1, 40, 40, 3))}
            ),
            "last",
        ),
        (
            lambda: T.apply([DECODE, T.Resize("image", 4)], {"image": [varieties()]}),
            "frames of one row differ",
        ),
        (lambda: one(T.PerRecord(lambda record, rng: None), [1]), "must return dicts"),
        (lambda: T.Normalize("image", [123, 116, 103], 58), "from 0 to 1"),
        (lambda: T.Normalize("image", 0, 1, dtype="int8"), "float16"),
        (lambda: T.ColorJitter("image", hue=0.6), "hue must be"),
        (lambda: T.RandomResizedCrop("image", 8, scale=(1, 0.1)), "lower end first"),
        (lambda: T.Decode("image", sf.Fixed("int64")), "one string"),
        (lambda: T.to_json(T.PerRecord(print)), "no function"),
    ],
)
def test_mistakes(run, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        run()
