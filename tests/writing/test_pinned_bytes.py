"""A shuffled conversion's bytes are those of the first release."""

import json

import numpy as np
from framing import folder_bytes

import shardfeed as sf
from shardfeed._catalog.manifest import _checksum
from shardfeed._writing import convert, datasets


def test_a_shuffle_of_several_runs_and_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_RUN_BYTES", 100_000)
    monkeypatch.setattr(datasets, "_BUFFER_BYTES", 400_000)
    sf.convert({"id": np.arange(20_000, 70_000)}, tmp_path, shuffle=True, seed=3, shard_bytes=300_000)
    assert _checksum(json.loads(folder_bytes(tmp_path)["shardfeed.json"])) == 1434478934
