"""The JSON of every transform and option that tests/samples/1 lacks. It must open, and do the same, for good."""

import json
from pathlib import Path

import numpy as np
from pictures import saved

import shardfeed as sf
from shardfeed import transforms as T

SAMPLES = Path(__file__).parents[1] / "samples"
FOLLOWERS = {"masks": "mask", "boxes": "boxes", "mask_fill": 255}
STORED = [
    T.Decode("image", sf.Image(mode="RGB", upright=True, alpha="drop")),
    T.Decode("mask", sf.Mask(upright=False)),
    T.Resize("image", 8, **FOLLOWERS),
    T.RandomResizedCrop("image", (4, 6), (0.5, 1), (1, 1.5), **FOLLOWERS),
    T.CenterCrop("image", (2, 8), **FOLLOWERS),
    T.RandomCrop("image", (2, 8), **FOLLOWERS),
    T.RandomFlip("image", **FOLLOWERS),
    T.ColorJitter("image", 0.5, (0.75, 1.5), hue=0.125),
    T.Normalize("image", (0.5, 0.25, 0), 0.5, channels_first=True, dtype="float16"),
    T.Decode("action", sf.Raw("int16", 2)),
    T.Standardize("action", (1, 2), 2, clip=1),
    T.Hash("words", 1000, method="tensorflow"),
    T.Pad("words", left=True, multiple=2, mask=True, value=-1),
]
STORED_IN_FORMAT_2 = [
    T.Decode("image", sf.Image()),
    T.Decode("mask", sf.Mask(of="image")),
    T.RandomFlip("image"),
    T.Resize("planes", 8, masks=(), boxes=(), channels_first=True),
    T.Decode("messages", sf.Json()),
    T.CausalLM("tokens", labels="labels", flat=True),
]
TABLE_STEPS = [
    T.Fill(["age", "city"], [0.5, "?"]),
    T.Log1p("gain"),
    T.Bucketize(["hours", "gain"], [[20, 40], [1]], per_feature=True),
    T.Standardize(
        ["age", "size"], [1, [2, 3]], [2, 1], per_feature=True, specs=[None, sf.Fixed("float32", 2)]
    ),
    T.Lookup(
        ["city", "tags"],
        [["Oslo", "?"], [7]],
        per_feature=True,
        padding=[False, True],
        specs=[None, sf.VarLen("int64")],
        lists=["tags"],
    ),
    T.OneHot(["hours", "gain"], [3, 2]),
    T.Stack(["age", "size", "hours", "gain"], "x"),
    T.Bags(["city", "tags"], "ids", [2, 2]),
    T.Pad("ids", 4),
]
AUGMENTING = [
    T.RandomResizedCrop("image", 8, interpolation="bicubic"),
    T.RandomFlip("image", p=0.25),
    T.RandAugment("image", 3, 12),
    T.TrivialAugment("image"),
    T.RandomApply([T.GaussianBlur("image", (0.5, 1))], p=0.75),
    T.RandomErasing("image", 0.5),
    T.MixUp("image", "label", 2, alpha=0.25, cutmix=0.5, smoothing=0.5),
    T.Resize("image", 2, interpolation="nearest"),
    T.Views("image", {"grey": [T.Grayscale("image")], "solarized": [T.Solarize("image", 100)]}),
]


def stored_text():
    return (SAMPLES / "transforms-1/recipes.json").read_text()


def test_it_holds_what_it_was_made_from():
    assert T.from_json(stored_text()) == STORED == T.from_json(T.to_json(STORED))


def test_format_2_holds_what_it_was_made_from_and_is_still_written_so():
    text = (SAMPLES / "transforms-2/recipes.json").read_text()
    assert T.from_json(text) == STORED_IN_FORMAT_2
    assert json.loads(T.to_json(STORED_IN_FORMAT_2)) == json.loads(text)


def test_table_steps_hold_what_they_were_made_from_and_do_what_they_did():
    text = (SAMPLES / "transforms-2/tables.json").read_text()
    assert T.from_json(text) == TABLE_STEPS and json.loads(T.to_json(TABLE_STEPS)) == json.loads(text)
    found = T.apply(T.from_json(text), [{"gain": 2, "hours": 20, "size": [3, 3], "tags": [7, 7]}])
    assert found["x"].tolist() == [[-0.25, 1, 0, 0, 1, 0, 0, 1]]
    assert (found["ids"].tolist(), found["ids/lengths"].tolist()) == ([[1, 2, 2, 4]], [[1, 2]])


def test_the_augmenting_recipe_is_still_written_so_and_does_what_it_did():
    text = (SAMPLES / "transforms-2/augmenting.json").read_text()
    assert T.from_json(text) == AUGMENTING and json.loads(T.to_json(AUGMENTING)) == json.loads(text)
    batch = T.apply(
        T.from_json(text), {"image": np.full((1, 4, 4, 3), (200, 100, 50), np.uint8), "label": [1]}
    )
    assert batch["grey"].tolist() == [[[[124] * 3] * 2] * 2] and batch["label"].tolist() == [[0.25, 0.75]]
    assert batch["solarized"].tolist() == [[[[55, 155, 50]] * 2] * 2]


def test_format_1_decodes_a_transparent_picture_as_it_did():
    clear_red = {"image": [saved(np.uint8([[[255, 0, 0, 0]]]), "PNG")]}
    assert T.from_json(stored_text())[0](clear_red)["image"].tolist() == [[[[255, 0, 0]]]]
    assert STORED_IN_FORMAT_2[0](clear_red)["image"].tolist() == [[[[255, 255, 255]]]]


def test_every_transform_has_a_sample():
    sampled = T.from_json(stored_text()) + T.from_json((SAMPLES / "1/transforms.json").read_text())
    sampled += STORED_IN_FORMAT_2 + TABLE_STEPS
    sampled += [*AUGMENTING, *AUGMENTING[4].transforms, *(steps[0] for _, steps in AUGMENTING[-1].recipes)]
    classes = {name for name in T.__all__ if name[0].isupper()} - {"PerRecord"}
    assert {type(transform).__name__ for transform in sampled} == classes


def test_it_does_what_it_did():
    batch = {
        "image": [b"P6 6 4 255 " + bytes([255, 0, 0] * 24)],
        "mask": [b"P5 6 4 255 " + bytes([0, 0, 0, 7, 7, 7] * 4)],
        "boxes": [[3, 0, 6, 4]],
        "action": [np.int16([2, 9]).tobytes()],
        "words": [["Hello", "TensorFlow", "2.x"]],
    }
    found = {name: column[0].tolist() for name, column in T.apply(T.from_json(stored_text()), batch).items()}
    assert [plane[0] for plane in found["image"]] == [[-1, *[1] * 6, -1], [-0.5] * 8, [0] * 8]
    assert found["mask"] == [[255, 0, 0, 0, 7, 7, 7, 255]] * 2 and found["boxes"] == [4, 0, 7, 2]
    assert found["action"] == [0.5, 1] and found["words/mask"] == [False, True, True, True]
    assert found["words"] == [-1, 151, 254, 357]
