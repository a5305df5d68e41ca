"""`convert --size` on records that hold pictures."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import opened, photograph, saved, turned
from PIL import Image as Pillow

import shardfeed as sf
from shardfeed._cli import main

IDS = np.random.default_rng(0).integers(0, 3, (80, 120), np.uint8) * 100


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(photograph(1).resize((120, 80)), quality=95)


@pytest.mark.parametrize(
    ("source", "options", "size"),
    [
        ("d", ["40x30"], (40, 30)),
        ("d/part-00000.tfrecord", ["40", "--keep-aspect"], (40, 60)),
        ("d/*.tfrecord", ["99", "--keep-aspect"], (80, 120)),
    ],
)
def test_tfrecords(photo, source, options, size):
    record = {"image/encoded": photo, "image/height": 80, "image/width": 120, "image/mask": saved(IDS, "PNG")}
    sf.convert([{**record, "note": b"\0\1", "frames": [photo] * n} for n in (1, 2)], "d")
    assert main(["convert", source, "small", "--size", *options]) == 0
    found = sf.open("small")[1]
    expected = opened(photo).resize(size[::-1], Pillow.Resampling.BILINEAR)
    for data in (found["image/encoded"], *found["frames"]):
        assert opened(data).format == "JPEG" and np.abs(np.asarray(opened(data), int) - expected).mean() < 4
    assert np.array_equal(opened(found["image/mask"]), Pillow.fromarray(IDS).resize(size[::-1], 0))
    assert (found["image/height"], found["image/width"]) == size and found["note"] == b"\0\1"
    assert (found["image/encoded"] == photo) == (size == (80, 120))


def test_declared_sizes_follow(photo):
    sf.convert(
        [{"a": photo, "b": saved(IDS, "PNG")}], "d", features={"a": sf.Image((80, 120)), "b": sf.Mask()}
    )
    assert main(["convert", "d", "small", "--size", "8x12"]) == 0
    found = sf.open("small")[0]
    assert found["a"].shape == (8, 12, 3) and np.array_equal(found["b"], IDS[5::10, 5::10])


def test_parquet_with_a_bad_picture(photo, capsys):
    pq.write_table(pa.table({"id": [0, 1, 2], "photo": [photo, photo[:-99], None]}), "t.parquet")
    assert main(["convert", "t.parquet", "a", "--size", "8"]) == 1
    assert "in 'photo', the JPEG is cut short" in capsys.readouterr().err
    assert main(["convert", "t.parquet", "b", "--size", "8", "--on-error", "skip"]) == 0
    assert "Skipped 1" in capsys.readouterr().err
    found = sf.open("b").read([0, 1])
    assert found["id"].tolist() == [0, 2] and opened(found["photo"][0][0]).size == (8, 8)


def test_records_without_pictures(photo, capsys):
    sf.convert({"x": np.arange(3)}, "d")
    assert main(["convert", "d", "small", "--size", "8"]) == 2
    assert "no feature of" in capsys.readouterr().err


def test_casts_and_classes_apply_as_without_a_size(photo, capsys):
    pq.write_table(pa.table({"n": [1, 2], "kind": ["b", "a"], "photo": [photo] * 2}), "t.parquet")
    options = ["--size", "8", "--cast", "n=float32"]
    assert main(["convert", "t.parquet", "a", *options, "--class-names", "kind=a,b"]) == 0
    found = sf.open("a").read([0, 1])
    assert (found["n"].tolist(), found["n"].dtype, found["kind"].tolist()) == ([1, 2], "float32", [1, 0])
    assert opened(found["photo"][0]).size == (8, 8)
    assert main(["convert", "a", "b", *options]) == 2 and "keep their bytes" in capsys.readouterr().err
    assert main(["convert", "a", "b", "--size", "8", "--quality", "101"]) == 2


@pytest.mark.parametrize("options", [["40x30"], ["40", "--keep-aspect"]])
@pytest.mark.parametrize(
    "stored", [np.int32([[12, 8, 60, 40]]), np.float32([[12, 8, 60, 40]]), [12.0, 8, 60, 40] * 2]
)
def test_boxes_follow_once_they_are_declared(photo, capsys, options, stored):
    sf.convert([{"image": photo, "boxes": stored}, {"image": photo}], "d")
    assert main(["convert", "d", "small", "--size", *options]) == 1
    assert '--feature "boxes=Boxes()"' in capsys.readouterr().err
    assert main(["convert", "d", "small", "--size", *options, "--feature", "boxes=Boxes()"]) == 0
    expected = [3, 4, 15, 20] if len(options) == 1 else [6, 4, 30, 20]
    assert sf.open("small").column("boxes").tolist() == [[expected] * (np.size(stored) // 4), []]
    assert main(["convert", "small", "smaller", "--size", "20x15"]) == 0
    assert sf.open("smaller")[0]["boxes"][0].tolist() == [1.5, 2, 7.5, 10]


def test_boxes_are_scaled_once_where_the_picture_has_a_declared_size(photo):
    features = {"image": sf.Image((8, 12)), "boxes": sf.Boxes()}
    sf.convert([{"image": photo, "boxes": [[12, 8, 60, 40]]}], "d", features=features)
    assert main(["convert", "d", "small", "--size", "40x30"]) == 0
    assert sf.open("small")[0]["boxes"].tolist() == [[3, 4, 15, 20]]
    assert sf.open("small", {"image": sf.Image((80, 120))})[0]["boxes"].tolist() == [[12, 8, 60, 40]]


def test_fractions_and_other_numbers_stay(photo):
    numbers = {"bbox/xmin": [0.25, 0.5], "bbox/label": [7, 9], "box_office": [1e6], "keypoints": [30.0, 40.0]}
    ds = sf.convert([{"image": photo, **numbers}], "d")
    assert main(["convert", "d", "small", "--size", "8"]) == 1
    assert (
        main(["convert", "d", "small", "--size", "8", "--feature", f"keypoints={ds.schema['keypoints']}"])
        == 0
    )
    assert {name: sf.open("small")[0][name].tolist() for name in numbers} == numbers


def test_a_mask_in_an_array_is_not_left_behind(photo, capsys):
    sf.convert([{"image": photo, "mask": IDS}], "d")
    assert main(["convert", "d", "small", "--size", "8"]) == 1
    assert "looks like a mask in an array" in capsys.readouterr().err


@pytest.mark.parametrize("has_palette", [False, True])
def test_ids_are_kept_whatever_the_feature_is_called(photo, has_palette):
    mask = Pillow.fromarray(IDS)
    if has_palette:
        mask.putpalette(np.random.default_rng(0).bytes(768))
    sf.convert([{"image": photo, "target": saved(mask, "PNG")}], "d")
    assert main(["convert", "d", "small", "--size", "8x12"]) == 0
    assert np.array_equal(sf.open("small", {"target": sf.Mask()})[0]["target"], IDS[5::10, 5::10])


def test_rotation_is_applied_as_reading_would(photo):
    sf.convert([{"image": saved(opened(photo), exif=turned(6))}], "d")
    shutil.copy("d/part-00000.tfrecord", "theirs.tfrecord")
    for source, shape in (("d", (60, 40, 3)), ("theirs.tfrecord", (40, 60, 3))):
        assert main(["convert", source, "small", "--size", "40", "--keep-aspect", "--overwrite"]) == 0
        assert sf.open("small", {"image": sf.Image()})[0]["image"].shape == shape


@pytest.mark.slow
def test_feature_lists_stay_feature_lists(photo, tf):
    example = tf.train.SequenceExample()
    example.context.feature["note"].float_list.value.append(0.5)
    for number in range(3):
        example.feature_lists.feature_list["frames"].feature.add().bytes_list.value.append(photo)
        example.feature_lists.feature_list["n"].feature.add().int64_list.value.append(number)
    sf.convert([example], "d")
    assert main(["convert", "d", "small", "--size", "8x12"]) == 0
    found = tf.train.SequenceExample.FromString(next(sf.open("small").records()))
    steps = found.feature_lists.feature_list["frames"].feature
    assert [opened(*step.bytes_list.value).size for step in steps] == [(12, 8)] * 3
    for one in (found, example):
        del one.feature_lists.feature_list["frames"]
    assert found == example
