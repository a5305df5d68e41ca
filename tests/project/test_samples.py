"""What a release stored must open in every later one. Add samples for a new version; never change these."""

import json
from pathlib import Path

import numpy as np
import pytest
from framing import ids_of

import shardfeed as sf
from shardfeed._tfrecord import indexing

VERSION_1 = Path(__file__).parents[1] / "samples/1"


def expected_record(number):
    return {
        "id": number,
        "label": np.int8(number % 3),
        "matrix": np.full((2, 2), number / 4, "float32"),
        "exact": np.float64(number) / 3,
        "pixels": np.full((1 + number % 2, 1 + number % 3), number, "uint8"),
        "text": f"é{number}",
        "tokens": np.arange(number % 4),
    }


@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_datasets(name, monkeypatch):
    monkeypatch.delattr(indexing, "scan_file")  # The stored indexes have to serve.
    ds = sf.open(VERSION_1 / name)
    assert len(ds) == 40
    for number, record in enumerate(ds):
        assert record.pop("maybe").tolist() == ([number] if number % 5 else [])
        assert record.pop("sparse").tolist() == [[(number, 0.5)]]
        for key, value in expected_record(number).items():
            np.testing.assert_array_equal(record[key], value, strict=True)


def test_images_and_class_names():
    ds = sf.open(VERSION_1 / "images")
    assert ds.class_names == {"label": ["black", "white"]}
    assert [(r["label"], r["path"], r["image"].shape, r["image"].max()) for r in ds] == [
        (0, "black/a.png", (2, 3, 3), 0),
        (1, "white/a.png", (2, 3, 3), 255),
    ]


@pytest.mark.parametrize(
    "case", json.loads((VERSION_1 / "states.json").read_text()), ids=lambda case: case["name"]
)
def test_loader_states_serve_what_they_had_left(case):
    ds = sf.open(VERSION_1 / "plain")
    views = {
        "whole": ds,
        "split": ds.split(0.5, 0.25, 0.25, seed=2)[1],
        "stratified": ds.split(0.5, 0.5, stratify="label")[0],
        "mixed": sf.mix([ds[:30], ds[30:37]], [2, 1], redraw=False),
    }

    loader = views[case["view"]].loader(3, shuffle=True, seed=7, **case["ranks"])
    loader.load_state_dict(case["state"])
    assert ids_of(loader) == case["rest"]


def test_an_index_of_someone_elses_file(tmp_path, monkeypatch):
    data = VERSION_1 / "foreign/data.tfrecord"
    sf.open(data, index_dir=tmp_path)  # Only to learn the name, which depends on where the file is.
    (index,) = tmp_path.glob("*.index")
    index.write_bytes((VERSION_1 / "foreign/data.index").read_bytes())
    monkeypatch.delattr(indexing, "scan_file")
    ds = sf.open(data, index_dir=tmp_path)
    assert list(ds.schema) == ["id", "pad"]
    assert ds.read([39, 0, 17])["id"].tolist() == [39, 0, 17]


def test_stored_transforms():
    steps = sf.transforms.from_json((VERSION_1 / "transforms.json").read_text())
    batch = {"age": [50], "city": ["Bern"], "tags": [["a"]], "image": np.arange(9).reshape(1, 3, 3)}
    assert {name: column.tolist() for name, column in sf.transforms.apply(steps, batch).items()} == {
        "age": [2.0],
        "city": [[0, 0, 1]],
        "tags": [[0xD24EC4F1A98C6E5B % 1000, -1]],  # The XXH64 of "a".
        "image": [[[4]]],
    }
    assert steps[-2] == sf.transforms.RandomFlip("image", vertical=True)
