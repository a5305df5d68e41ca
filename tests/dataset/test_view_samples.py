"""A manifest with the specs that samples/1 lacks, and a cached plan of each kind. Never change these samples."""

import shutil
from pathlib import Path

import pytest

import shardfeed as sf

SAMPLE = Path(__file__).parents[1] / "samples/views-1"


def test_stored_specs_read_their_values():
    ds = sf.open(SAMPLE / "data")
    assert [ds.schema[name] for name in ("stored", "mask", "sound", "word")] == [
        sf.Image(mode="stored"),
        sf.Mask((1, 2)),
        sf.Audio(8000, 1),
        sf.Hashed(10, method="tensorflow"),
    ]
    record = ds.select("stored", "depth", "mask", "zlib", "lists")[1]
    assert {name: value.tolist() for name, value in record.items()} == {
        "stored": [[[301], [301]]],
        "depth": [[[301], [301]]],
        "mask": [[1, 1]],
        "zlib": [1, 1],
        "lists": [[1], [7, 8]],
    }


def test_stored_plans_need_no_scan(cache_folder, monkeypatch):
    ds = sf.open(SAMPLE / "data")
    shutil.copytree(SAMPLE / "plans", cache_folder / "indexes", dirs_exist_ok=True)
    monkeypatch.setattr("shardfeed._dataset.scans.Pool", lambda _: pytest.fail("It scanned."))
    assert ds.column("id").tolist() == [0, 1, 2, 3]
    ids = [part.select("id").read([0, 1])["id"].tolist() for part in ds.split(0.5, 0.5, by="site")]
    assert sorted(ids) == [[0, 1], [2, 3]]
    assert ds.windows(2, within="site").select("id").read(slice(None))["id"].tolist() == [[0, 1], [2, 3]]
    assert len(ds.steps("tokens")) == 10
    assert len(ds.pack("tokens", 5, seed=1)) == 2  # A new plan, from the stored lengths.
