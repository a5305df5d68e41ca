"""The specs that only TFDS folders give: what they hold in memory, and their storage keys."""

import json
import tracemalloc
import zlib

import numpy as np
import pytest
from framing import example, write

import shardfeed as sf

MiB = 2**20
PACKED = zlib.compress(bytes(MiB))  # About 1 KiB.


def opened(path, feature, rows):
    write(path / "toy-train.tfrecord-00000-of-00001", map(example, rows))
    split = {"name": "train", "shardLengths": [str(len(rows))]}
    (path / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]}))
    (path / "features.json").write_text(json.dumps({"featuresDict": {"features": {"v": feature}}}))
    return sf.open(path)


def zlib_tensor(*shape):
    return {"tensor": {"dtype": "uint8", "shape": {"dimensions": shape}, "encoding": "zlib"}}


def sequence(feature):
    return {"sequence": {"feature": feature, "length": "-1"}}


def peak_of(work):
    """Python's allocator holds what is inflated, so it can be traced."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rows_in(loader):
    return sum(len(batch["v"]) for batch in loader)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1024, 1024), (-1, 1024)])
def test_zlib_tensors_count_at_their_inflated_size(tmp_path, shape, monkeypatch):
    monkeypatch.setattr("shardfeed._dataset.scans.thread_count", lambda _: 2)
    ds = opened(tmp_path, zlib_tensor(*shape), [{"v": PACKED}] * 64)
    for work in (
        lambda: rows_in(ds.loader(2, shuffle=True, threads=2)),
        lambda: len(ds.filter(lambda batch: np.ones(len(batch["v"]), bool))),
        lambda: sum(1 for _ in ds),
    ):
        count, peak = peak_of(work)
        assert count == 64 and peak < 40 * MiB


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 20_000], ids=["whole", "pieces"])
def test_steps_of_zlib_tensors_count_at_their_inflated_size(tmp_path, padding, monkeypatch):
    monkeypatch.setattr("shardfeed._dataset.scans.thread_count", lambda _: 2)
    ds = opened(
        tmp_path, sequence(zlib_tensor(1024, 1024)), [{"v": [PACKED] * 2, "pad": bytes(padding)}] * 24
    )
    count, peak = peak_of(lambda: rows_in(ds.steps("v").loader(2, threads=2, buffer_bytes="16MiB")))
    assert count == 48 and peak < 40 * MiB


def test_storage_keys_can_still_be_selected(tmp_path):
    rows = [{"v/ragged_flat_values": [1, 2, 3], "v/ragged_row_lengths_0": [1, 2]}]
    ds = opened(tmp_path, sequence(sequence({"tensor": {"dtype": "int64"}})), rows)
    assert list(ds.schema) == ["v"]
    assert next(iter(ds.loader(1, x="v/ragged_flat_values"))).tolist() == [[1, 2, 3]]
