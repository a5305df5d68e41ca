"""What holds for whole recipes: fusing changes nothing, rows draw alone, and no follower is left behind."""

import pickle
import re

import numpy as np
import pytest
from pictures import photograph, saved

import shardfeed as sf
from shardfeed import _core
from shardfeed import transforms as T

CROP = T.RandomResizedCrop("image", 24, (0.3, 1), interpolation="bicubic")
NORMALIZE = T.Normalize("image", (0.5, 0.4, 0.3), 0.25, channels_first=True)
JITTER = T.ColorJitter("image", 0.4, 0.4, 0.2, 0.1)
VIEW = [CROP, T.RandomApply([JITTER], 0.8), T.RandomApply(T.GaussianBlur("image")), T.RandomFlip("image")]
STEPS = [
    T.RandomFlip("image", 0.7),
    T.RandomCrop("image", 24, padding=3),
    T.RandomResizedCrop("image", 24, (0.3, 1), interpolation="nearest"),
    CROP,
    JITTER,
    T.RandAugment("image", 3, 20),
    T.TrivialAugment("image"),
    T.RandomErasing("image", 0.8),
    T.GaussianBlur("image"),
    T.Grayscale("image"),
    T.Solarize("image"),
    T.RandomApply(
        [T.RandomFlip("image", 1, vertical=True), T.Solarize("image", 60), T.RandomErasing("image", 1)]
    ),
    T.RandomApply([T.TrivialAugment("image"), T.RandomCrop("image", 24, padding=2)]),
    T.RandomApply([T.RandomApply([T.Grayscale("image")]), CROP]),
]
RECIPES = {
    "supervised": [
        CROP,
        T.RandAugment("image"),
        NORMALIZE,
        T.RandomErasing("image"),
        T.MixUp("image", "label", 5),
    ],
    "small": [
        T.RandomCrop("image", 24, padding=4),
        T.RandomFlip("image"),
        T.TrivialAugment("image"),
        NORMALIZE,
    ],
    "views": [T.Views("image", {"a": VIEW, "b": VIEW}), T.Normalize(["a", "b"], 0.5, 0.25)],
}


def pictures(count, side=24):
    corners = np.random.default_rng(0).integers(100, 300, (count, 2))
    return np.stack([np.asarray(photograph())[y : y + side, x : x + side] for y, x in corners])


def rng(seed=0):
    return np.random.default_rng(seed)


def test_a_fused_recipe_gives_what_its_steps_give_one_by_one():
    batch, chooser = {"image": pictures(12)}, rng()
    for seed in range(150):
        recipe = [STEPS[number] for number in chooser.integers(0, len(STEPS), 4)]
        recipe += [NORMALIZE, T.RandomErasing("image", 0.5)][: seed % 3]
        apart, draws = batch, rng(seed)
        for step in recipe:
            apart = step(apart, draws)
        assert np.array_equal(T.apply(recipe, batch, rng(seed))["image"], apart["image"]), recipe
    assert np.array_equal(batch["image"], pictures(12))


@pytest.mark.parametrize("step", [*STEPS, T.MixUp("image", "label", 5)], ids=lambda step: type(step).__name__)
def test_clips_and_other_layouts_change_as_single_pictures_do(step):
    images, labels = pictures(6), np.arange(6) % 5

    def changed(column):
        return step({"image": column, "label": labels}, rng())["image"]

    expected = changed(images)
    assert not np.array_equal(expected, images)
    assert np.array_equal(changed(np.stack([images] * 2, 1)), np.stack([expected] * 2, 1))
    assert np.array_equal(changed(np.moveaxis(images, 3, 1)), np.moveaxis(expected, 3, 1))
    assert np.array_equal(changed(images.tolist()), expected) or "bicubic" in repr(step)
    assert np.array_equal(changed(images[..., 0]), changed(images[..., :1])[..., 0])
    assert step({"image": images[:0], "label": labels[:0]}, rng())["image"].shape == (0, 24, 24, 3)
    if not isinstance(step, T.MixUp):
        clips = changed([np.stack([image] * (1 + row % 3)) for row, image in enumerate(images)])
        assert all((clips[row] == expected[row]).all() and len(clips[row]) == 1 + row % 3 for row in range(6))


@pytest.fixture(scope="module", params=["arrays", "PNG", "JPEG"])
def dataset(request, tmp_path_factory):
    images, features = pictures(240, 30), {}
    if request.param != "arrays":
        images, features = [saved(image, request.param) for image in images], {"image": sf.Image()}
    rows = ({"image": image, "label": row % 5} for row, image in enumerate(images))
    return sf.convert(rows, tmp_path_factory.mktemp("pictures"), features=features)


@pytest.mark.parametrize("name", RECIPES)
def test_the_same_bytes_on_any_world_size_and_after_json(dataset, name):
    def steps(recipe, ranks):
        options = {"global_batch_size": 12, "shuffle": True, "transform": recipe, "world_size": ranks}
        loaders = [dataset.loader(rank=rank, **options) for rank in range(ranks)]
        return [
            {name: np.concatenate([part[name] for part in parts]).tobytes() for name in parts[0]}
            for parts in zip(*loaders, strict=True)
        ]

    recipe = RECIPES[name]
    stored = T.from_json(T.to_json(recipe))
    assert stored == recipe == pickle.loads(pickle.dumps(recipe)) and hash(stored[0]) == hash(recipe[0])
    assert steps(recipe, 1) == steps(recipe, 3) == steps(stored, 2)


@pytest.mark.parametrize("batch_size", [6, 7])
@pytest.mark.parametrize("name", RECIPES)
def test_the_same_bytes_in_chunks_as_batch_by_batch(dataset, name, batch_size, monkeypatch):
    def epoch():
        loader = dataset.loader(batch_size, shuffle=True, transform=RECIPES[name])
        return [{name: column.tobytes() for name, column in batch.items()} for batch in loader]

    monkeypatch.setattr("shardfeed._loading.reader._CHUNK_SECONDS", 100)
    in_chunks = epoch()
    monkeypatch.setattr("shardfeed._loading.transforming.Transforms.apply_to_chunk", lambda *_: None)
    assert in_chunks == epoch()


def test_without_rng_nothing_random_is_done():
    batch = {"image": pictures(4), "label": np.arange(4)}
    fixed = T.Grayscale, T.Solarize
    recipe = [step for step in STEPS if not isinstance(step, fixed)] + [T.MixUp("image", "label", 4)]
    result = T.apply(recipe, batch)
    assert np.array_equal(result["image"], batch["image"]) and np.array_equal(result["label"], np.eye(4))


@pytest.mark.parametrize("p", [0, 0.2, 1])
def test_chances(p):
    images = np.tile(np.uint8([[200, 10]]), (2000, 1, 1))
    flipped = T.RandomFlip("image", p=p)({"image": images}, rng())["image"]
    both = T.RandomApply([T.Solarize("image"), T.Standardize("age", 1)], p)
    applied = both({"image": images, "age": np.ones(2000, int)}, rng())
    assert np.array_equal(applied["image"][:, 0, 0] == 55, applied["age"] == 0)
    for share in ((flipped[:, 0, 0] == 10).mean(), (applied["age"] == 0).mean()):
        assert share == pytest.approx(p, abs=0.03 * (0 < p < 1))


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
def test_views_come_from_one_decoding(kind, monkeypatch):
    files, decode = (
        {"image": [saved(image, kind) for image in pictures(5, 48)]},
        T.Decode("image", sf.Image()),
    )
    whole, draws, passes = decode(files), rng(), []
    expected = [T.apply(VIEW, whole, draws)["image"] for _ in range(2)]
    paint = _core.paint
    monkeypatch.setattr(
        _core, "paint", lambda *given: passes.append((given[1], len(given[4]))) or paint(*given)
    )
    views = T.apply([decode, T.Views("image", {"a": VIEW, "b": VIEW, "image": []})], files, rng())
    assert passes[0] == (True, 3) and set(passes[1:]) <= {(False, 3)} and len(passes) <= 6
    assert np.array_equal([views["a"], views["b"]], expected) and not np.array_equal(*expected)
    assert np.array_equal(views["image"], whole["image"])
    assert T.Views("image", {"a": VIEW})(whole).keys() == {"a"}


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16"])
@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"cutmix": 0}], ids=str)
def test_a_mixed_label_is_the_share_of_each_picture(dtype, options):
    labels = np.arange(41) % 2
    batch = {"image": np.full((41, 20, 30, 3), 255 * labels[:, None, None, None], np.uint8), "label": labels}
    recipe = [] if dtype == "uint8" else [T.Normalize("image", 0, 1 / 255, channels_first=True, dtype=dtype)]
    mixed = T.apply([*recipe, T.MixUp("image", "label", 3, smoothing=0.3, **options)], batch, rng())
    white = mixed["image"].astype(float).mean(axis=(1, 2, 3)) / 255
    assert mixed["image"].dtype == dtype and mixed["label"].dtype == np.float32
    assert mixed["label"] == pytest.approx(
        0.1 + 0.7 * np.column_stack([1 - white, white, 0 * white]), abs=0.002
    )
    assert white[:40:2] + white[1::2] == pytest.approx(1, abs=0.004) and white[40] == 0 < white[:40:2].std()
    cut = (np.ptp(mixed["image"].reshape(41, -1), axis=1) > 0).mean()
    assert cut == 0 if "cutmix" in options else cut > 0.8 if options else 0.2 < cut < 0.8


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    mask = np.zeros((24, 32), np.uint8)
    mask[4:12, :8] = 1
    record = {"image": np.dstack([mask * 200] * 3), "mask": mask, "boxes": [[0, 4, 8, 12]], "label": 0}
    features = {"image": sf.Image(), "mask": sf.Mask(), "boxes": sf.Boxes()}
    return sf.convert([record] * 20, tmp_path_factory.mktemp("scenes"), features=features)


@pytest.mark.parametrize("between", [[], [T.RandomErasing("image", 0)]], ids=["one pass", "two"])
def test_masks_and_boxes_follow_only_in_the_rows_that_are_moved(scenes, between):
    some = T.RandomApply([T.Solarize("image"), *between, T.RandomFlip("image", 1), T.RandomApply([])])
    for transform in (some, lambda batch, rng: some(batch, rng)):
        batch = next(iter(scenes.loader(20, transform=transform)))
        chosen = batch["image"].max(axis=(1, 2, 3)) == 55
        assert 0 < chosen.sum() < 20 and np.array_equal(batch["mask"] > 0, batch["image"][..., 0] > 0)
        assert batch["boxes"].tolist() == [[[24, 4, 32, 12] if moved else [0, 4, 8, 12]] for moved in chosen]


@pytest.mark.parametrize("follower", ["mask", "boxes"])
@pytest.mark.parametrize(
    "step",
    [
        T.RandAugment("image"),
        T.RandomApply([T.TrivialAugment("image")]),
        T.MixUp("image", "label", 2),
        T.Views("image", {"a": VIEW}),
    ],
    ids=lambda step: type(step).__name__,
)
def test_what_masks_and_boxes_cannot_follow_is_refused(scenes, step, follower):
    for transform in (step, lambda batch, rng: step(batch, rng)):
        with pytest.raises(sf.SchemaError, match=f"'{follower}' cannot follow .* select"):
            next(iter(scenes.select("image", "label", follower).loader(4, transform=transform)))
    assert len(next(iter(scenes.select("image", "label").loader(4, transform=step)))["label"]) == 4
    arrays = {"image": pictures(2), "label": [0, 1], "outline": np.zeros((2, 24, 24), np.uint8)}
    with pytest.raises(sf.SchemaError, match="'outline' cannot follow"):
        T.apply([T.RandomFlip("image", masks="outline"), step], arrays, rng())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.RandomFlip("image", p=1.5), "p must be a number from 0 to 1"),
        (lambda: T.RandomErasing("image", float("nan")), "p must be a number from 0 to 1"),
        (lambda: T.Resize("image", 8, interpolation="lanczos"), "'bilinear', 'bicubic' or 'nearest'"),
        (lambda: T.RandAugment("image", 2, 31), "magnitude must be from 0 to 30"),
        (lambda: T.GaussianBlur("image", (1, 101)), "sigma must be a range within 0 to 100"),
        (lambda: T.Solarize("image", -1), "threshold must be"),
        (lambda: T.MixUp("image", "image", 3), "different names"),
        (lambda: T.RandomApply([print]), "PerRecord"),
        (lambda: T.Views("image", VIEW), "a dict of a recipe for each name"),
        (lambda: T.Views("image", {"a": [T.RandomFlip("a")]}), "calls the picture 'image'"),
        (lambda: T.to_json(T.RandomApply([T.PerRecord(print)])), "hold no function"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        make()


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ([NORMALIZE, T.GaussianBlur("image")], {}, "Put Normalize last"),
        ([T.RandAugment("image")], {"image": np.zeros((2, 8, 8, 3))}, "images of bytes"),
        ([T.MixUp("image", "label", 2)], {"label": [1, 2]}, "classes from 0 to 1, but found 2"),
        ([T.MixUp("image", "label", 3)], {"label": [0.5, 2]}, "an integer or 3 probabilities"),
        ([T.MixUp("image", "label", 2)], {"image": [pictures(1)[0], pictures(1, 9)[0]]}, "differ in size"),
        ([T.RandomApply([T.OneHot("label", 2)])], {}, "other axes"),
        ([T.Views("image", {"label": VIEW})], {}, "would replace the feature 'label'"),
    ],
)
def test_bad_batches(recipe, changes, message):
    with pytest.raises(sf.SchemaError, match=message):
        T.apply(recipe, {"image": pictures(2), "label": [0, 1]} | changes, rng())
