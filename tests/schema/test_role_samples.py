"""Datasets with pictures, masks, boxes, sound and JSON, as each format stored them. Never change these samples."""

import json
from pathlib import Path

import numpy as np
import pytest

import shardfeed as sf
from shardfeed import transforms as T

SAMPLES = Path(__file__).parents[1] / "samples"
# In a picture of 4 by 8, the block (left, top, right, bottom) = (0, 2, 4, 4).
BLOCK = np.zeros((4, 8), np.uint8)
BLOCK[2:, :4] = 1


def test_coco_of_format_1_gains_its_roles():
    """Its files are twice as large, and are read at a size."""
    ds = sf.open(SAMPLES / "roles-1/coco")
    assert ds[0]["boxes"].tolist() == [[0, 2, 4, 4]] and np.array_equal(ds[0]["masks"], [BLOCK])
    (cut,) = ds.loader(1, transform=T.CenterCrop("image", (2, 4)))
    assert cut["boxes"].tolist() == [[[0, 1, 2, 2]]] and cut["masks"].tolist() == [[BLOCK[1:3, 2:6].tolist()]]
    assert sf.open(SAMPLES / "roles-1/coco", {"image": sf.Image()})[0]["boxes"].tolist() == [[0, 4, 8, 8]]


def test_format_1_keeps_its_choices_and_its_sound_gains_a_rate():
    """The picture and the mask say in their EXIF that they are turned."""
    pytest.importorskip("soundfile")
    ds = sf.open(SAMPLES / "roles-1/declared")
    row = ds[0]
    assert np.array_equal(row["mask"], BLOCK) and np.array_equal(row["deep"][..., 0], BLOCK * (4001 >> 8))
    assert ds.schema["sound"].rate == 8000 and row["sound"].ravel().tolist() == [0.5] * 4


def test_format_2():
    pytest.importorskip("soundfile")
    assert json.loads((SAMPLES / "roles-2/declared/shardfeed.json").read_text())["format_version"] == 2
    ds = sf.open(SAMPLES / "roles-2/declared")
    row = ds[0]
    assert np.array_equal(row["mask"], np.rot90(BLOCK, -1)) and row["image"].shape == (8, 4, 3)
    assert row["sound"].ravel().tolist() == [0.5] * 4 and ds.schema["sound"] == sf.Audio(8000)
    assert row["chat"] == [{"content": None}] and row["boxes"].tolist() == [[0, 0, 2, 4]]
    (small,) = ds.loader(1, transform=T.Resize("image", (4, 2)))
    assert small["boxes"].tolist() == [[[0, 0, 1, 2]]] and small["mask"].shape == (1, 4, 2)
    assert T.Standardize.fit(ds, "values").mean == 2
    assert sf.open(SAMPLES / "roles-2/foreign", {"image": sf.Image()})[0]["image"].shape == (4, 8, 3)


def test_a_dataset_with_none_of_those_stays_in_format_1(tmp_path):
    sf.convert({"x": [b"a"]}, tmp_path)
    assert json.loads((tmp_path / "shardfeed.json").read_text())["format_version"] == 1
