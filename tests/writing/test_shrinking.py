"""`convert --size` on records that hold pictures."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import opened, photograph, saved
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
