"""Image folders with masks, COCO's JSON, and pictures that keep their depth or their aspect."""

import json
import re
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
    Path("pairs.csv").write_text("image,mask\n" + "".join(f"{one},{mask}\n" for one, mask in pairs))
    sf.convert(sf.ImageFolder("pairs.csv"), "3")
    for ds in map(sf.open, "0123"):
        assert list(ds.schema) == ["image", "path", "mask"] and ds.schema["mask"] == sf.Mask()
        assert np.array_equal(ds.read(range(3))["mask"], [IDS, IDS + 1, IDS + 2])


@pytest.mark.parametrize("path", ["scans", "scans/*.jpg"])
def test_masks_among_their_pictures(path):
    put("scans/a.jpg", IDS), put("scans/a_mask.png", IDS + 1)
    (record,) = sf.convert(sf.ImageFolder(path, masks="scans"), "out")
    assert np.array_equal(record["mask"], IDS + 1)


def test_a_folder_of_masks_is_no_class(pairs):
    with pytest.raises(sf.SourceError, match="masks="):
        sf.convert(".", "out")
    assert len(sf.convert(sf.ImageFolder(".", masks="masks"), "out")) == 3


@pytest.mark.parametrize("store", ["auto", "original", "raw"])
def test_resized_masks_keep_their_ids(pairs, store):
    record = sf.convert(sf.ImageFolder(pairs, (10, 10), store=store), "out")[0]
    assert record["image"].shape == (10, 10, 3) and np.array_equal(record["mask"], IDS[1::2, 1::3])


def test_keeping_the_aspect_only_shrinks(pairs):
    pairs.append((put("small.png", IDS[:4]), put("small_mask.png", IDS[:4].astype(np.uint16) * 9)))
    ds = sf.convert(sf.ImageFolder(pairs, 10, keep_aspect=True), "out")
    assert ds[0]["image"].shape == (10, 15, 3) and np.array_equal(ds[0]["mask"], IDS[1::2, 1::2])
    assert ds[3]["image"].shape == (4, 30, 3) and np.array_equal(ds[3]["mask"], IDS[:4].astype(int) * 9)


def test_masks_that_are_missing_misfit_or_spare(pairs, capsys):
    put("masks/spare.png", IDS)
    assert len(sf.convert(sf.ImageFolder("images", masks="masks"), "fewer", progress=True)) == 3
    assert "Left out 1 mask that no picture is named like: spare.png." in capsys.readouterr().err
    put("images/3.jpg", IDS), put("masks/0.png", IDS[1:])
    problems = r"(?s)0.png: it is 19 by 30 pixels, and the picture is 20 by 30.*3.png: there is no such file"
    with pytest.raises(sf.SourceError, match=problems):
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
        ("annotations", {"bbox": [0, 0, 1e39, 2]}, "7.jpg: .*not finite as a float32"),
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


@pytest.mark.parametrize(
    "change",
    [
        {"bbox": [6, 10, -4, -6]},
        {"area": None, "keypoints": [], "attributes": {}},
        {"segmentation": [[2, 4], [6, 4], [6, 10], [2, 10]]},
        {"segmentation": [2, 4, 6, 4, 6, 10, 2, 10]},
    ],
)
def test_an_object_as_other_tools_write_it(coco, change):
    clean = list(sf.convert(written(coco), "clean").records())
    coco["annotations"][0] |= change
    coco["images"][0] |= {"width": None, "height": None}
    assert list(sf.convert(written(coco), "out").records()) == clean


def test_polygons_hold_the_pixels_whose_centres_are_inside(coco, monkeypatch):
    cv2 = pytest.importorskip("cv2")
    monkeypatch.setattr("shardfeed._sources.images.coco._MOST_CROSSINGS", 7)
    shapes = np.random.default_rng(0).uniform(-5, 35, (10, 9, 2)).astype("float32")
    coco["annotations"] = [
        coco["annotations"][0] | {"segmentation": [one.ravel().tolist()]} for one in shapes
    ]
    centres = [(x + 0.5, y + 0.5) for y in range(20) for x in range(30)]
    inside = [[cv2.pointPolygonTest(one, centre, False) > 0 for centre in centres] for one in shapes]
    assert np.array_equal(np.reshape(sf.convert(written(coco), "out")[0]["masks"], (10, -1)), inside)


def test_categories_without_a_name_or_with_one_name(coco):
    coco["categories"] += [{"id": 0, "name": "cat"}, {"id": 2, "name": None}]
    sf.convert(written(coco), "out")
    coco["images"][1]["id"] = 9
    ds = sf.convert(written(coco), "out", append=True)
    assert ds.class_names["labels"] == ["cat", "cat", "(2)", "dog"]
    assert ds.column("labels").tolist() == [[1, 3, 3], []] * 2


def test_other_fields_of_coco_are_named(coco, capsys):
    coco["annotations"][0] |= {"keypoints": [1, 2, 2], "attributes": {"occluded": True}}
    with pytest.raises(sf.SourceError, match=r"holds keypoints.*select="):
        sf.convert(written(coco), "out")
    assert list(sf.convert(written(coco), "few", select=["image", "boxes"]).schema) == ["image", "boxes"]
    del coco["annotations"][0]["keypoints"]
    sf.convert(written(coco), "out", progress=True)
    assert re.search("Left out these fields .*: attributes", capsys.readouterr().err)
