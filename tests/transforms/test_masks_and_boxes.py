"""Masks and boxes follow their pictures."""

import numpy as np
import pytest
from pictures import saved
from PIL import Image as Pillow

import shardfeed as sf
from shardfeed import transforms as T

SIDES = [f"bbox/{side}" for side in ("xmin", "xmax", "ymin", "ymax")]
FOLLOWERS = {"masks": ["mask", "instances"], "boxes": ["boxes", "bbox"], "mask_fill": 255}
RECIPES = {
    "flips": [T.RandomFlip("image", **FOLLOWERS), T.RandomFlip("image", vertical=True, **FOLLOWERS)],
    "crop": [T.RandomCrop("image", 50, padding=9, **FOLLOWERS), T.RandomFlip("image", **FOLLOWERS)],
    "resized crop": [T.RandomFlip("image", **FOLLOWERS), T.RandomResizedCrop("image", (40, 56), **FOLLOWERS)],
    "validate": [T.Resize("image", 30, **FOLLOWERS), T.CenterCrop("image", (28, 50), **FOLLOWERS)],
}


def with_palette(ids):
    picture = Pillow.fromarray(ids).convert("P")
    picture.putpalette(np.random.default_rng(0).bytes(768))
    return saved(picture, "PNG")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Up to three rectangles, each in a colour channel of its own."""
    rng, records = np.random.default_rng(0), []
    for number in range(24):
        height, width = 60 + number % 3, 80 - number % 5
        corners = rng.integers(0, 30, (number % 4, 2))
        boxes = np.hstack([corners, corners + rng.integers(12, 30, corners.shape)]).astype(np.float32)
        image = np.zeros((height, width, 3), np.uint8)
        for channel, (left, top, right, bottom) in enumerate(boxes.astype(int)):
            image[top:bottom, left:right, channel] = 255
        fractions = (boxes / np.float32([width, height] * 2)).T[[0, 2, 1, 3]]
        records.append(
            {
                "image": saved(image, "PNG"),
                "mask": with_palette(image[..., 0] // 255 * 7),
                "instances": [saved(image[..., n] > 0, "PNG") for n in range(len(boxes))],
                "boxes": boxes,
                **dict(zip(SIDES, fractions, strict=True)),
            }
        )
    folder = tmp_path_factory.mktemp("scenes")
    sf.convert(records[::-1], folder)
    return sf.open(folder, {"image": sf.Image(), "mask": sf.Mask(), "instances": sf.VarLen(sf.Mask())})


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_everything_follows_the_picture(scenes, recipe):
    assert T.from_json(T.to_json(recipe)) == recipe
    (batch,) = scenes.loader(24, transform=recipe)
    (apart,) = scenes.loader(24, transform=[lambda b, rng, step=step: step(b, rng) for step in recipe])
    assert all(
        batch[name].tolist() == apart[name].tolist() for name in ("mask", "instances", "boxes", *SIDES)
    )
    seen = 0
    for row, image in enumerate(batch["image"]):
        mask, boxes, (height, width) = batch["mask"][row], batch["boxes"][row], image.shape[:2]
        assert set(np.unique(mask)) <= {0, 7, 255} and not image[mask == 255].any()
        assert (image[mask == 7, 0] > 50).all() and (image[mask == 0, 0] < 205).all()
        fractions = np.column_stack([batch[name][row] for name in SIDES])[:, [0, 2, 1, 3]]
        np.testing.assert_allclose(fractions * ([width, height] * 2), boxes, atol=1e-3)
        for box, instance in zip(boxes, batch["instances"][row], strict=True):
            rows, columns = np.nonzero(instance == 1)
            if len(rows):
                # Boxes are clipped to the picture, of which the padding is now a part.
                assert (
                    np.abs([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] - box).max() <= 0.51
                )
                seen += 1
            else:
                assert min(box[2:] - box[:2]) < 1
    assert seen > 20


def test_lists_of_masks_are_padded_after_a_resize(scenes):
    recipe = [T.Resize("image", (8, 9), masks="instances"), T.Pad("instances", mask=True)]
    (batch,) = scenes.loader(24, transform=recipe)
    assert batch["instances"].shape == (24, 3, 8, 9)
    assert np.array_equal(batch["instances"].any(axis=(2, 3)), batch["instances/mask"])


def test_padding_takes_the_fill():
    batch = {"image": np.ones((1, 1, 1), np.uint8), "mask": np.int16([[[3]]])}
    padded = T.CenterCrop("image", (1, 3), masks="mask", mask_fill=-100)(batch)
    assert padded["image"].tolist() == [[[0, 1, 0]]] and padded["mask"].tolist() == [[[-100, 3, -100]]]
    with pytest.raises(sf.SchemaError, match="cannot fill uint8 masks with -100"):
        T.CenterCrop("image", 3, masks="mask", mask_fill=-100)({**batch, "mask": batch["image"]})


@pytest.mark.parametrize("shape", [(2, 6, 8), (2, 6, 8, 1), (2, 5, 6, 8), (2, 5, 6, 8, 1), (2, 0, 6, 8)])
def test_masks_of_every_layout(shape):
    masks, (rows, columns) = np.arange(np.prod(shape)).reshape(shape), (shape.index(6), shape.index(8))
    found = T.Resize("image", 3, masks="mask")({"image": np.zeros((2, 6, 8, 3), np.uint8), "mask": masks})
    assert np.array_equal(found["mask"], masks.take([1, 3, 5], rows).take([1, 3, 5, 7], columns))


@pytest.mark.parametrize("boxes", [[[2, 1, 4, 3]], [[[2, 1, 4, 3]] * 2], [[[[2, 1, 4, 3]]]]])
def test_boxes_of_every_layout(boxes):
    found = T.Resize("image", (12, 4), boxes="b")({"image": np.zeros((1, 6, 8), np.uint8), "b": boxes})["b"]
    assert found.shape == np.shape(boxes) and (found == [1, 2, 2, 6]).all()


def test_four_lists_by_their_names_in_any_order():
    batch = {
        "image": np.zeros((2, 4, 4)),
        **dict(zip(SIDES, ([[v], []] for v in (0, 0.5, 0.5, 1)), strict=True)),
    }
    found = T.CenterCrop("image", 2, boxes=SIDES[::-1])(batch)
    assert [found[name].tolist() for name in SIDES] == [[[v], []] for v in (0, 0.5, 0.5, 1)]


IMAGES = np.zeros((2, 50, 50, 3), np.uint8)
BOXES = [np.float32([[10, 20, 30, 40]] * count) for count in (1, 3)]


@pytest.mark.parametrize(
    ("options", "column", "message"),
    [
        ({"features": ["image", "x"]}, BOXES, "Name boxes in boxes="),
        ({"features": ["x", "image"]}, [BOXES[1]] * 2, "Name boxes in boxes="),
        ({"features": "x"}, sf.RaggedArray(np.vstack(BOXES), np.array([0, 1, 4])), "look like boxes"),
        (
            {"features": ["image", "x"]},
            sf.RaggedArray(np.zeros((4, 17, 3)), np.array([0, 1, 4])),
            "or points",
        ),
        ({"masks": "x"}, IMAGES[:, 1:], "of the size of each image in 'image'"),
        ({"boxes": "x"}, [[30, 30, 5, 5]] * 2, "a width and a height"),
        ({"boxes": "x"}, np.zeros((2, 4, 5)), "four values"),
        ({"boxes": "x"}, [[1, 2, 3, 4, 5], [6, 7, 8]], "four values"),
        ({"boxes": "bbox/xmin"}, None, "needs all of"),
        ({"masks": "image"}, None, "different names"),
    ],
)
def test_mistakes(options, column, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        T.RandomFlip(**{"features": "image", **options})({"image": IMAGES, "x": column})


def test_boxes_that_may_be_fractions_are_refused():
    with pytest.raises(sf.SchemaError, match="may be fractions"):
        T.RandomFlip("image", boxes="x")({"image": IMAGES, "x": [[0.1, 0.2, 0.5, 0.6]] * 2})


@pytest.mark.filterwarnings("error")
def test_a_box_that_was_cropped_away_is_not_taken_for_fractions():
    recipe = [T.CenterCrop("image", 10, boxes="x"), T.RandomFlip("image", boxes="x")]
    assert T.apply(recipe, {"image": IMAGES[:1], "x": [[2, 3, 9, 20.5]]})["x"].tolist() == [[0, 0, 0, 0.5]]


def test_plain_lists_in_which_no_picture_has_a_mask():
    recipe = [T.Decode("x", sf.Mask()), T.Resize("image", 4, masks="x")]
    assert T.apply(recipe, {"image": IMAGES, "x": [[], []]})["x"].shape == (2, 0, 4, 4)


def test_two_cameras_of_different_sizes_flip_together():
    wide, small = np.arange(2000.0).reshape(20, 10, 10), np.arange(1600.0).reshape(20, 10, 8)
    found = T.RandomFlip(["a", "b"])({"a": wide, "b": small}, np.random.default_rng(0))
    flipped = found["a"][:, 0, 0] != wide[:, 0, 0]
    assert 0 < flipped.sum() < 20 and np.array_equal(flipped, found["b"][:, 0, 0] != small[:, 0, 0])
