"""A conversion's memory and shards, whatever the sizes of its records."""

import json
import pickle
import platform
import subprocess
import sys

import h5py
import numpy as np
import pytest
import skewed
from framing import folder_bytes
from skewed import MiB

import shardfeed as sf
from shardfeed._sources.arrays import ArraySource
from shardfeed._writing import plan


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It reads Linux's account of glibc's memory.")
@pytest.mark.parametrize(
    ("kind", "shuffle", "seed"),
    [
        *(("arrays", False, 0), ("dataset", False, 1), ("iterable", False, 2), ("table", False, 3)),
        *(("view", False, 4), ("hdf5", False, 0), ("hdf5-lists", False, 2)),
        *(("strings", True, 5), ("dataset", True, 6), ("iterable", True, 8)),
    ],
)
def test_memory_and_shards_keep_their_bounds(tmp_path, kind, shuffle, seed):
    # In a process of its own, since memory that earlier tests freed would be used again and not be counted.
    command = [sys.executable, skewed.__file__, kind, str(shuffle), str(seed)]
    peak = int(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    # The manual's bound: six chunks, a shuffle's room, and what is freed between two writes.
    bound = (6 * 20 + 512 * shuffle + 128) * MiB / 16
    own_cache = 32 * MiB if kind.startswith("hdf5") else 0
    assert 0 < peak < bound + own_cache < skewed.TOTAL_BYTES
    shards = json.loads((tmp_path / "d/shardfeed.json").read_text())["shards"]
    *others, last = (shard["data_bytes"] / skewed.SHARD_BYTES for shard in shards)
    assert all(0.5 <= size <= 1.5 for size in others) and last <= 1.5
    ds, sizes = sf.open(tmp_path / "d"), skewed.skewed(seed)
    ids = ds.column("id").tolist()
    assert sorted(ids) == list(range(len(sizes))) and (ids != sorted(ids)) == shuffle
    assert len(ds[ids.index(sizes.index(max(sizes)))]["w" if kind == "view" else "v"]) == max(sizes)


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float64", "bool"])
@pytest.mark.parametrize("lengths", [[3] * 40, [3] * 39 + [4], [0] * 20 + [2] * 20, [0] * 3, [1]])
def test_lists_in_hdf5_are_written_as_they_would_be_from_memory(tmp_path, dtype, lengths):
    lists = [(np.arange(length) + row).astype(dtype) for row, length in enumerate(lengths)]
    sf.convert({"v": lists}, tmp_path / "memory")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        column = file.create_dataset("v", (len(lists),), h5py.vlen_dtype(np.dtype(dtype)))
        for row, one in enumerate(lists):
            column[row] = one
        sf.convert(file, tmp_path / "file")
        # As a cluster's workers get it.
        sent = pickle.loads(pickle.dumps(ArraySource("a", [("a", {"v": column})], None)))
    assert folder_bytes(tmp_path / "file") == folder_bytes(tmp_path / "memory")
    (job,) = sent.jobs(0, len(lists))
    assert job().columns["v"].tolist() == [one.tolist() for one in lists]


def test_one_giant_at_the_start_does_not_make_a_job_of_every_few_rows(tmp_path, monkeypatch):
    jobs, encode = [], plan.Encoder._encode
    monkeypatch.setattr(plan.Encoder, "_encode", lambda *arguments: jobs.append(1) or encode(*arguments))
    ds = sf.convert({"v": [b"x" * 4 * MiB] + [b"x"] * 50_000}, tmp_path, shard_bytes=MiB)
    assert len(ds) == 50_001 and len(jobs) < 100


@pytest.mark.parametrize("option", ["shuffle", "transform"])
def test_the_bytes_do_not_depend_on_how_the_source_is_read(tmp_path, monkeypatch, option):
    def noisy(batch, rng):
        return batch | {"noise": rng.random(len(batch["v"]))}

    source = {"v": [b"x" * (size // 1000) for size in skewed.skewed(2)[5000:9000]]}
    options = {"shard_bytes": 50_000, option: True if option == "shuffle" else noisy}
    sf.convert(source, tmp_path / "a", threads=1, **options)
    skewed.set_job_bytes(5000, monkeypatch.setattr)
    sf.convert(source, tmp_path / "b", threads=3, **options)
    assert folder_bytes(tmp_path / "a") == folder_bytes(tmp_path / "b")
