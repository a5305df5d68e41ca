"""Masks and boxes follow their picture unasked, because their specs say what they are."""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from pictures import saved, turned
from PIL import Image as Pillow

import shardfeed as sf
from shardfeed import transforms as T

ROLES = {"image": sf.Image(), "mask": sf.Mask(), "boxes": sf.Boxes()}
RECIPES = {
    "flips": [T.RandomFlip("image"), T.RandomFlip("image", vertical=True)],
    "crop": [T.RandomCrop("image", 40, padding=4), T.RandomFlip("image")],
    "resized crop": [T.RandomResizedCrop("image", 48, (0.6, 1)), T.RandomFlip("image")],
    "validate": [T.Resize("image", 32), T.CenterCrop("image", (30, 60))],
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scene(number):
    """A white block, with its mask and its box."""
    left, top = 14 + number % 7, 12 + number % 5
    mask = np.zeros((48, 64), np.uint8)
    mask[top : top + 16, left : left + 24] = 1
    return {"image": np.dstack([mask * 255] * 3), "mask": mask, "boxes": [[left, top, left + 24, top + 16]]}


@pytest.fixture
def scenes():
    return sf.convert(map(scene, range(16)), "scenes", features=ROLES)


def extent(is_inside):
    rows, columns = np.nonzero(is_inside)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def assert_in_place(batch, image="image"):
    for pixels, mask, boxes in zip(batch[image], batch["mask"], batch["boxes"], strict=True):
        block = extent(pixels[..., 0] > 127)
        assert pixels.shape[:2] == mask.shape and set(np.unique(mask)) <= {0, 1}
        np.testing.assert_allclose([extent(mask), *boxes], [block, block], atol=1)


def first_batch(ds, recipe=None):
    return next(iter(ds.loader(16, transform=recipe)))


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_they_follow_wherever_a_recipe_runs(scenes, recipe):
    in_functions = [lambda batch, rng, step=step: step(batch, rng) for step in recipe]
    batches = [
        *(first_batch(scenes, steps) for steps in (recipe, T.from_json(T.to_json(recipe)), in_functions)),
        first_batch(scenes, lambda batch, rng: T.apply(recipe, batch, rng)),
        first_batch(pickle.loads(pickle.dumps(scenes)), pickle.loads(pickle.dumps(recipe))),
        T.apply(recipe, scenes.read(range(16)), np.random.default_rng(0), schema=scenes.schema),
        sf.convert(scenes, "moved", transform=recipe).read(range(16)),
    ]
    for batch in batches:
        assert batch["boxes"].tolist() != scenes.column("boxes").tolist()
        assert_in_place(batch)


def test_they_follow_through_views_and_copies(scenes):
    sides = scenes.select("image").join(scenes.select("mask", "boxes"))
    for view in (
        sides,
        sf.concat([scenes[:8], scenes[8:]]),
        sf.convert(sides, "copy"),
        scenes.split(0.9, 0.1)[0],
    ):
        assert_in_place(first_batch(view, RECIPES["crop"]))
    assert_in_place(first_batch(scenes.rename({"image": "x"}), T.RandomFlip("x")), "x")
    clips = first_batch(scenes.windows(2), T.RandomFlip("image"))
    assert_in_place({name: [row[1] for row in column] for name, column in clips.items()})


def test_they_follow_through_steps():
    episode = {f"steps/{name}": [scene(number)[name] for number in range(16)] for name in ROLES}
    lists = {
        "steps/image": sf.VarLen(sf.Image()),
        "steps/mask": sf.VarLen(sf.Mask()),
        "steps/boxes": sf.Boxes(),
    }
    episode["steps/boxes"] = np.concatenate(episode["steps/boxes"])
    steps = sf.convert([episode], "episodes", features=lists).steps("steps")
    batch = first_batch(steps.rename({f"steps/{name}": name for name in ROLES}), RECIPES["crop"])
    assert_in_place(batch | {"boxes": batch["boxes"][:, None]})


def test_empty_names_opt_out_and_naming_them_changes_nothing(scenes):
    alone = first_batch(scenes, T.RandomFlip("image", masks=(), boxes=()))
    assert all(alone[name].tolist() == scenes.column(name).tolist() for name in ("mask", "boxes"))
    assert_in_place(first_batch(scenes, T.RandomFlip("image", masks="mask", boxes="boxes")))
    assert_in_place(first_batch(scenes, T.RandomFlip(["image", "mask"])))


def test_a_mask_that_the_recipe_sizes_by_itself_is_left_to_that(scenes):
    batch = first_batch(scenes, [T.Resize("mask", (12, 16)), T.Resize("image", (24, 32))])
    assert (
        np.array_equal(batch["mask"], scenes.column("mask")[:, 2::4, 2::4]) and batch["image"].shape[1] == 24
    )


def test_a_mask_with_a_size_of_its_own_is_flipped_at_that_size_and_cannot_be_cropped(scenes):
    ds = sf.open("scenes", {"mask": sf.Mask((12, 16))})
    batch = first_batch(ds, [T.Resize("image", (24, 32)), T.RandomFlip("image")])
    unflipped = first_batch(ds, T.Resize("image", (24, 32)))
    is_flipped = (batch["image"] != unflipped["image"]).any(axis=(1, 2, 3))[:, None, None]
    assert np.array_equal(
        batch["mask"], np.where(is_flipped, unflipped["mask"][..., ::-1], unflipped["mask"])
    )
    assert is_flipped.any() and batch["mask"].shape == (16, 12, 16)
    with pytest.raises(sf.SchemaError, match="with no size of their own"):
        first_batch(ds, T.RandomCrop("image", 40))


def test_a_mask_that_is_decoded_by_the_recipe_follows():
    record = scene(0)
    files = {name: [saved(record[name], "PNG")] for name in ("image", "mask")}
    recipe = [T.Decode("image", sf.Image()), T.Decode("mask", sf.Mask()), T.CenterCrop("image", 30)]
    batch = T.apply(recipe, files)
    assert np.array_equal(batch["mask"], batch["image"][..., 0] // 255)


def test_they_follow_the_size_that_the_picture_is_read_at(scenes):
    small = sf.open("scenes", {"image": sf.Image((24, 16))})
    declared = sf.convert(map(scene, range(16)), "declared", features=ROLES | {"image": sf.Image((24, 16))})
    with sf.Writer("again", features=small.schema) as writer:
        writer.write_batch(small.read(range(16)))
    for ds in (small, declared, sf.open("again")):
        assert_in_place(first_batch(ds))
        assert_in_place(first_batch(ds, T.RandomFlip("image")))
    assert_in_place(first_batch(sf.open("declared", {"image": sf.Image()})))
    assert sf.open("scenes", {"image": sf.Image(8), "mask": sf.Mask(4)})[0]["mask"].shape == (4, 4)


@pytest.fixture
def stereo():
    records = (scene(number) | {"right": scene(number)["image"][:, ::2]} for number in range(16))
    return sf.convert(records, "stereo", features=ROLES | {"right": sf.Image()})


def test_among_several_pictures_they_need_to_be_told_theirs(stereo):
    for name, others in (("mask", {"boxes": ()}), ("boxes", {"masks": ()})):
        with pytest.raises(
            sf.SchemaError, match=f"'{name}' must follow its picture.*any of image, right.*of='image'"
        ):
            first_batch(stereo, T.RandomFlip("image", **others))
    with pytest.raises(sf.SchemaError, match="must follow its picture"):
        sf.open("stereo", {"image": sf.Image(8)})
    with pytest.raises(sf.SchemaError, match="No feature 'imgae'"):
        sf.open("stereo", {"mask": sf.Mask(of="imgae")})
    assert_in_place(first_batch(stereo.select("image", "mask", "boxes"), T.RandomFlip("image")))
    named = T.RandomFlip("image", masks="mask", boxes="boxes")
    assert_in_place(first_batch(stereo, [named, T.Resize("right", 9), T.RandomCrop("image", 40)]))


def test_of_names_the_picture_also_after_a_rename(stereo):
    told = {"mask": sf.Mask(of="image"), "boxes": sf.Boxes(of="image")}
    ds = sf.open("stereo", told)
    assert_in_place(first_batch(ds, [T.RandomFlip("right"), T.Resize(["right", "image"], 20)]))
    swapped = sf.convert(ds.rename({"image": "right", "right": "image"}), "swapped")
    assert_in_place(
        first_batch(swapped, [T.RandomFlip("right"), T.RandomFlip("image", vertical=True)]), "right"
    )
    assert_in_place(first_batch(sf.open("stereo", told | {"image": sf.Image(32)})))


@pytest.mark.parametrize(
    ("stored", "spec", "expected"),
    [
        (np.int32([[8, 4, 16, 12]]), sf.Boxes(), [[4, 1, 8, 3]]),
        ([8.0, 4.0, 16.0, 12.0] * 2, sf.Boxes(), [[4, 1, 8, 3]] * 2),
        (np.float32([8, 4, 16, 12]), sf.Boxes(), [4, 1, 8, 3]),
        (np.float32([[4, 8, 12, 16]]), sf.Boxes(order="yxyx"), [[1, 4, 3, 8]]),
        (np.float32([[8, 4, 8, 8]]), sf.Boxes(order="xywh"), [[4, 1, 4, 2]]),
        (np.float32([[0.25, 0.5, 0.5, 1]]), sf.Boxes(units="fractions"), [[0.25, 0.5, 0.5, 1]]),
        (np.float32([[0.25, 0.5, 0.5, 1]]), sf.Boxes(units="pixels"), [[0.125, 0.125, 0.25, 0.25]]),
    ],
)
def test_stored_numbers_of_any_type_and_order_can_be_boxes(stored, spec, expected):
    sf.convert([{"image": scene(0)["image"], "b": stored}], "data", features={"image": sf.Image()})
    assert first_batch(sf.open("data", {"b": spec}), T.Resize("image", (12, 32)))["b"][0].tolist() == expected
    assert sf.open("data", {"b": spec, "image": sf.Image((12, 32))})[0]["b"].tolist() == expected


def test_boxes_in_other_forms_are_cropped_rightly():
    forms = {"a": sf.Boxes(order="xywh"), "b": sf.Boxes(order="yxyx", units="fractions")}
    batch = {
        "image": np.zeros((1, 40, 80, 3), np.uint8),
        "a": [[[10, 15, 30, 10]]],
        "b": [[[0, 0.25, 0.5, 0.5]]],
    }
    found = T.apply([T.CenterCrop("image", (20, 40))], batch, schema=forms)
    assert found["a"].tolist() == [[[0, 5, 20, 10]]] and found["b"].tolist() == [[[0, 0, 0.5, 0.5]]]


def test_boxes_that_may_be_fractions_stop_a_size_too():
    sf.convert([scene(0) | {"boxes": [[0.1, 0.2, 0.5, 1.01]]}], "data", features=ROLES)
    with pytest.raises(sf.SchemaError, match="units='fractions'"):
        sf.open("data", {"image": sf.Image(8)})[0]


def test_an_array_is_not_read_as_a_masks_file():
    sf.convert([scene(0)], "data")
    with pytest.raises(sf.SchemaError, match=r"'mask' in data is Raw.* an array.*masks="):
        sf.open("data", {"mask": sf.Mask()})


def test_a_conversions_transform_keeps_roles_and_the_classes_of_labels_that_it_leaves(scenes):
    ds = sf.convert(scenes.join({"label": np.arange(16) % 3}), "labelled", class_names={"label": list("abc")})
    small = sf.convert(ds, "small", transform=T.Resize("image", 24))
    assert_in_place(first_batch(small, T.RandomFlip("image")))

    def every_other(batch, rng):
        return {name: column[::2] for name, column in batch.items()}

    def and_relabelled(batch, rng):
        return every_other(batch | {"label": 2 - batch["label"]}, rng)

    assert sf.convert(ds, "half", transform=every_other).class_names == ds.class_names
    assert sf.convert(ds, "other", transform=and_relabelled).class_names == {}


def test_a_sliver_that_a_crop_leaves_is_not_taken_for_fractions():
    recipe = [T.CenterCrop("image", 10), T.RandomFlip("image")]
    batch = {"image": np.zeros((1, 50, 50, 3), np.uint8), "b": [[[2, 3, 20.5, 20.5]]]}
    assert T.apply(recipe, batch, schema={"b": sf.Boxes()})["b"].tolist() == [[[0, 0, 0.5, 0.5]]]


def with_palette(ids):
    picture = Pillow.fromarray(ids)
    picture.putpalette(np.random.default_rng(0).bytes(768))
    return saved(picture, "PNG")


def converted_tar(members, **options):
    with tarfile.open("in.tar", "w") as archive:
        for name, data in members.items():
            Path(name).write_bytes(data)
            archive.add(name)
    return sf.convert("in.tar", "out", overwrite=True, **options)


def test_a_tar_marks_its_masks():
    image, ids = scene(0)["image"], scene(0)["mask"]
    members = {"0.jpg": saved(image), "0.png": with_palette(ids), "0.seg.png": saved(ids, "PNG")}
    ds = converted_tar(members | {"0.grey.png": saved(ids, "PNG"), "0.logo.png": with_palette(ids[:9])})
    assert [name for name, spec in ds.schema.items() if spec == sf.Mask()] == ["png", "seg.png"]
    assert np.array_equal(ds[0]["png"], ids)
    assert converted_tar({"0.png": with_palette(ids)}).schema["png"] == sf.Image()
    assert converted_tar(members, features={"png": sf.Image()}).schema["png"] == sf.Image()


def test_a_tar_keeps_depth_or_is_refused_when_converted():
    deep, plain = np.full((4, 4), 4001, np.uint16), saved(scene(0)["image"], "PNG")
    assert (converted_tar({"0.png": saved(deep, "PNG")})[0]["png"] == 4001).all()
    members = {"0.png": plain, "1.png": saved(deep, "PNG")}
    with pytest.raises(sf.SchemaError, match="'png' of 1: it has 16 bits"):
        converted_tar(members)
    assert (converted_tar(members, features={"png": sf.Image(mode="RGB")})[1]["png"] == 4001 >> 8).all()


def test_a_photograph_is_upright_by_every_route_but_other_peoples_tfrecords():
    file = saved(scene(0)["image"], exif=turned(6))
    upright = converted_tar({"0.jpg": file})[0]["jpg"]
    assert upright.shape == (64, 48, 3)
    plain, declared = sf.convert({"x": [file]}, "plain"), {"x": sf.Image()}
    routes = [
        sf.convert(sf.ImageFolder(["0.jpg"]), "folder")[0]["image"],
        sf.convert({"x": [file]}, "declared", features=declared)[0]["x"],
        sf.convert([{"x": Pillow.open("0.jpg")}], "pillow", features=declared)[0]["x"],
        sf.open("plain", declared)[0]["x"],
        sf.convert(plain, "copy", features=declared)[0]["x"],
        T.Decode("x", sf.Image())({"x": [file]})["x"][0],
    ]
    assert all(np.array_equal(pixels, upright) for pixels in routes)

    Path("theirs.tfrecord").write_bytes(Path("plain/part-00000.tfrecord").read_bytes())
    sf.convert("theirs.tfrecord", "copied", shuffle=True)
    sf.convert(sf.open("copied"), "copied again")
    theirs = [sf.open(path, declared) for path in ("theirs.tfrecord", "copied", "copied again")]
    for ds in (*theirs, sf.convert("theirs.tfrecord", "copied as image", features=declared)):
        assert np.array_equal(np.rot90(ds[0]["x"], -1), upright)
    assert np.array_equal(sf.open("theirs.tfrecord", {"x": sf.Image(upright=True)})[0]["x"], upright)


@pytest.mark.parametrize("shape", [(3, 20, 28), (1, 20, 28), (13, 20, 20), (2, 3, 20, 28)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_arrays_with_channels_first_get_what_they_would_with_channels_last(shape, dtype):
    first = np.random.default_rng(0).integers(0, 256, (8, *shape)).astype(dtype)
    recipe = [T.RandomFlip("x"), T.RandomResizedCrop("x", (10, 12)), T.RandomCrop("x", 9, padding=1)]
    found = T.apply(recipe, {"x": first}, np.random.default_rng(1))["x"]
    expected = T.apply(recipe, {"x": np.moveaxis(first, -3, -1)}, np.random.default_rng(1))["x"]
    assert np.array_equal(found, np.moveaxis(expected, -1, -3))


def test_channels_first_in_varying_sizes_with_masks_and_colours():
    pictures = [np.moveaxis(scene(n)["image"][n:, n:], 2, 0) for n in range(2)]
    batch = {"x": pictures, "m": [one[0] for one in pictures]}
    found = T.apply([T.CenterCrop("x", 30, masks="m"), T.Normalize("x", (0, 0, 1), 1)], batch)
    assert found["x"].shape == (2, 3, 30, 30) and np.array_equal(found["x"][:, 0], found["m"] / 255)
    assert np.array_equal(found["x"][:, 2], found["x"][:, 0] - 1)
    assert T.RandomFlip("x")(batch)["x"].tolist() == [one.tolist() for one in pictures]


def test_a_shape_that_reads_both_ways_needs_to_be_told():
    batch = {"x": np.zeros((1, 13, 20, 28), np.float32)}
    with pytest.raises(sf.SchemaError, match=r"either end\. Pass channels_first"):
        T.CenterCrop("x", 8)(batch)
    assert T.CenterCrop("x", 8, channels_first=True)(batch)["x"].shape == (1, 13, 8, 8)
    assert T.CenterCrop("x", 8, channels_first=False)(batch)["x"].shape == (1, 8, 8, 28)
