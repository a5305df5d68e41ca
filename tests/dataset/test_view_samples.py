"""A manifest with the specs that samples/1 lacks. Never change these samples."""

from pathlib import Path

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
