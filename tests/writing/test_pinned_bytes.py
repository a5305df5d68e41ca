"""A shuffled conversion's bytes are those of the first release."""

import json

import numpy as np

import shardfeed as sf
from shardfeed._writing import convert, datasets


def test_a_shuffle_of_several_runs_and_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_RUN_BYTES", 100_000)
    monkeypatch.setattr(datasets, "_BUFFER_BYTES", 400_000)
    sf.convert({"id": np.arange(20_000, 70_000)}, tmp_path, shuffle=True, seed=3, shard_bytes=300_000)
    shards = json.loads((tmp_path / "shardfeed.json").read_text())["shards"]
    crcs = [583696249, 3487621576, 1340098849, 3632248043, 2043762668, 2807108805]
    assert [shard["crc32c"] for shard in shards] == crcs
