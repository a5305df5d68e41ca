"""Image folders with masks, COCO's JSON, and pictures that keep their depth or their aspect."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image as Pillow

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._cli import main

IDS = np.random.default_rng(0).integers(0, 5, (20, 30), np.uint8) * 50


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(path, pixels, palette=False):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture = Pillow.fromarray(pixels)
    if palette:
        picture.putpalette(np.random.default_rng(0).bytes(768))
    picture.save(path)
    return path


@pytest.fixture
def pairs():
    names = ["masks/0.png", "masks/1_mask.png", "masks/2.tif"]
    return [(put(f"images/{n}.jpg", IDS), put(name, IDS + n, palette=True)) for n, name in enumerate(names)]


def test_masks_by_name_by_list_and_in_pairs(pairs):
    pictures, masks = zip(*pairs, strict=True)
    assert main(["convert", "images", "0", "--masks", "masks"]) == 0
    sf.convert(sf.ImageFolder(pictures, masks=masks), "1")
    sf.convert(sf.ImageFolder(pairs), "2")
    for ds in map(sf.open, "012"):
        assert list(ds.schema) == ["image", "path", "mask"] and ds.schema["mask"] == sf.Mask()
        assert np.array_equal(ds.read(range(3))["mask"], [IDS, IDS + 1, IDS + 2])


@pytest.mark.parametrize("store", ["auto", "original", "raw"])
def test_resized_masks_keep_their_ids(pairs, store):
    record = sf.convert(sf.ImageFolder(pairs, (10, 10), store=store), "out")[0]
    assert record["image"].shape == (10, 10, 3) and np.array_equal(record["mask"], IDS[1::2, 1::3])


def test_keeping_the_aspect_only_shrinks(pairs):
    pairs.append((put("small.png", IDS[:4]), put("small_mask.png", IDS[:4].astype(np.uint16) * 9)))
    ds = sf.convert(sf.ImageFolder(pairs, 10, keep_aspect=True), "out")
    assert ds[0]["image"].shape == (10, 15, 3) and np.array_equal(ds[0]["mask"], IDS[1::2, 1::2])
    assert ds[3]["image"].shape == (4, 30, 3) and np.array_equal(ds[3]["mask"], IDS[:4].astype(int) * 9)


def test_masks_that_are_missing_misfit_or_spare(pairs):
    put("images/3.jpg", IDS), put("masks/0.png", IDS[1:]), put("masks/spare.png", IDS)
    problems = r"(?s)0.png: it is 19 by 30 pixels, and the picture is 20 by 30.*3.png: there is no such file"
    with (
        pytest.warns(sf.ShardfeedWarning, match="1 mask .* spare.png"),
        pytest.raises(sf.SourceError, match=problems),
    ):
        sf.convert(sf.ImageFolder("images", masks="masks"), "out")


@pytest.mark.parametrize("store", ["auto", "png", "raw"])
def test_sixteen_bits_are_kept_unless_a_mode_is_named(store):
    deep = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    put("scans/0.png", deep)
    assert np.array_equal(sf.convert(sf.ImageFolder("scans", store=store), "a")[0]["image"][..., 0], deep)
    assert np.array_equal(
        sf.convert(sf.ImageFolder("scans", mode="L", store=store), "b")[0]["image"][..., 0], deep >> 8
    )
    put("scans/1.png", IDS)
    with pytest.raises(
        sf.SourceError, match=r"1\.png: it has 1 band of 8 bits, and the first picture has 1 band of 16"
    ):
        sf.convert(sf.ImageFolder("scans", store=store), "c")


def test_another_size_keeps_the_depth():
    put("scans/0.png", np.full((8, 8), 4001, np.uint16))
    sf.convert("scans", "out")
    assert sf.open("out", {"image": sf.Image(2)})[0]["image"].tolist() == [[[4001]] * 2] * 2


def test_a_mask_that_is_a_jpeg_is_refused():
    with pytest.raises(sf.SourceError, match=r"m\.jpg: it is a lossy JPEG"):
        sf.convert(sf.ImageFolder([(put("a.png", IDS), put("m.jpg", IDS))]), "out")


BLOCK = np.zeros((20, 30), np.uint8)
BLOCK[4:10, 2:6] = 1


@pytest.fixture
def coco():
    """One block, as a polygon, as runs, and as runs in the text that pycocotools makes of them."""
    shapes = [
        [[2, 4, 6, 4, 6, 10, 2, 10]],
        {"size": [20, 30], "counts": [44, 6, 14, 6, 14, 6, 14, 6, 490]},
        {"size": [20, 30], "counts": "\\16>00000l>"},
    ]
    annotations = [
        {
            "id": n,
            "image_id": 7,
            "category_id": 1 + 2 * (n > 0),
            "bbox": [2, 4, 4, 6],
            "iscrowd": n % 2,
            "segmentation": shape,
        }
        for n, shape in enumerate(shapes)
    ]
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 20, "width": 30} for n in (7, 8)]
    put("coco/val2017/7.jpg", BLOCK), put("coco/val2017/8.jpg", BLOCK)
    categories = [{"id": 3, "name": "dog"}, {"id": 1, "name": "cat"}]
    return {"images": images, "annotations": annotations, "categories": categories}


def written(coco):
    path = Path("coco/annotations/instances_val2017.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(coco))
    return path


def test_coco(coco):
    ds = sf.convert(written(coco), "out")
    batch = ds.read([0, 1])
    assert batch["image_id"].tolist() == [7, 8] and batch["boxes"].tolist() == [[[2, 4, 6, 10]] * 3, []]
    assert [ds.class_names["labels"][n] for n in batch["labels"][0]] == ["cat", "dog", "dog"]
    assert batch["iscrowd"].tolist() == [[False, True, False], []] and batch["area"][0].tolist() == [24] * 3
    assert batch["masks"].tolist() == [[BLOCK.tolist()] * 3, []]
    (halved,) = ds.loader(2, transform=T.Resize("image", 10))
    stored = sf.convert(sf.ImageFolder(written(coco), (10, 15), root="coco/val2017"), "small").read([0, 1])
    assert stored["boxes"].tolist() == halved["boxes"].tolist() == [[[1, 2, 3, 5]] * 3, []]
    assert stored["masks"].tolist() == halved["masks"].tolist() == [[BLOCK[::2, ::2].tolist()] * 3, []]


@pytest.mark.parametrize("store", ["auto", "original"])
@pytest.mark.parametrize("stored_size", [None, (10, 15)])
def test_coco_follows_the_size_that_it_is_opened_at(coco, store, stored_size):
    sf.convert(sf.ImageFolder(written(coco), stored_size, store=store), "out")
    ds = sf.open("out", {"image": sf.Image((40, 30))})
    for view in (ds, ds.select("boxes", "masks"), sf.convert(ds, "copy"), sf.convert(ds.rename({}), "view")):
        batch = view.read([0, 1])
        assert batch["boxes"].tolist() == [[[2, 8, 6, 20]] * 3, []]
        assert batch["masks"].tolist() == [[BLOCK.repeat(2, axis=0).tolist()] * 3, []]
    assert sf.open("view", {"image": sf.Image((20, 60))})[0]["boxes"].tolist() == [[4, 4, 12, 10]] * 3


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("images", {"height": 30}, "7.jpg: upright it is 20 by 30 pixels, and the JSON says 30 by 30"),
        ("categories", {"id": 1_000_001}, "id is outside 0 to 1,000,000"),
        ("images", {"id": 8}, "two images have one id"),
        ("annotations", {"category_id": 2}, "annotation 0 has an image or category that is not listed"),
        ("categories", {"id": 1}, "'dog' and 'cat' have one id"),
        ("categories", {"id": 3.5}, "id is outside 0 to 1,000,000: '3.5'"),
        ("annotations", {"bbox": [None, 4, 4, 6]}, "7.jpg: .*null or not finite"),
        ("annotations", {"area": float("inf")}, "7.jpg: .*null or not finite"),
        ("annotations", {"bbox": [1, 2]}, "7.jpg: one of its annotations is malformed"),
        ("annotations", {"segmentation": {"size": [20, 30], "counts": [2**40]}}, "runs do not cover"),
    ],
)
def test_faults_in_coco(coco, part, change, message):
    coco[part][0] |= change
    with pytest.raises(sf.SourceError, match=message):
        sf.convert(written(coco), "out")


@pytest.mark.parametrize(("number", "encoding"), [(str, "cp1252"), (float, "utf-16"), (int, "utf-8-sig")])
@pytest.mark.filterwarnings("ignore:.* is read as cp1252")
def test_coco_as_other_tools_write_it(coco, number, encoding):
    coco["categories"][0]["name"] = "élan"
    clean = sf.convert(path := written(coco), "clean")
    text = json.dumps(json.loads(path.read_text(), parse_int=number), ensure_ascii=False)
    path.write_text(text, encoding)
    ds = sf.convert(path, "out")
    assert list(ds.records()) == list(clean.records()) and ds.class_names == clean.class_names


def test_coco_ids_that_are_no_int64_stay_text(coco):
    coco["images"][1]["id"] = 2**64
    assert sf.convert(written(coco), "out").read([0, 1])["image_id"].tolist() == ["7", str(2**64)]


def test_other_fields_of_coco_are_named(coco):
    coco["annotations"][0]["keypoints"] = [1, 2, 2]
    with pytest.warns(sf.ShardfeedWarning, match="Left out .* keypoints"):
        sf.convert(written(coco), "out")
