"""A conversion's memory and shards, whatever the sizes of its records. All budgets are cut to a sixteenth."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
from framing import folder_bytes

import shardfeed as sf
from shardfeed import _core
from shardfeed._sources import base
from shardfeed._tfrecord.sink import ShardSink
from shardfeed._writing import convert, datasets, plan

MiB = 2**20
SHARD_BYTES, GIANT_BYTES, TOTAL_BYTES = 8 * MiB, MiB // 2, 80 * MiB


def set_job_bytes(monkeypatch, size):
    before = base.JOB_BYTES
    for name, module in list(sys.modules.items()):
        if name.startswith("shardfeed.") and vars(module).get("JOB_BYTES") == before:
            monkeypatch.setattr(module, "JOB_BYTES", size)


@pytest.fixture
def small_budgets(monkeypatch):
    import shardfeed._sources.tables.memory  # noqa: F401 (it must be loaded to be changed)

    set_job_bytes(monkeypatch, base.JOB_BYTES // 16)
    for module, name in (
        (convert, "_RUN_BYTES"),
        (plan, "_MOST_PERMUTED_BYTES"),
        (datasets, "_BUFFER_BYTES"),
    ):
        monkeypatch.setattr(module, name, getattr(module, name) // 16)
    # The core's pool of freed memory has a fixed size, which would hide all the rest.
    add = ShardSink.add
    monkeypatch.setattr(ShardSink, "add", lambda *arguments: _core.empty_pool() or add(*arguments))


def skewed(seed):
    """Giants among tiny records: all at the end, all at the start, together in the middle, or scattered."""
    rng = np.random.default_rng(seed)
    giants = rng.integers(GIANT_BYTES // 2, GIANT_BYTES, TOTAL_BYTES * 4 // (3 * GIANT_BYTES))
    sizes = np.sort(np.concatenate([rng.integers(1, 9, 20_000), giants]))
    return [sizes, sizes[::-1], np.roll(sizes, 7000), rng.permutation(sizes)][seed % 4].tolist()


def source_of(kind, sizes, folder):
    content = np.ones(GIANT_BYTES, "u1")
    ids, arrays = np.arange(len(sizes)), [content[:size] for size in sizes]
    if kind == "iterable":
        return ({"id": n, "v": b"x" * size} for n, size in enumerate(sizes))
    if kind == "table":
        return pa.table({"id": ids, "v": pa.array([b"x" * size for size in sizes])})
    if kind == "strings":
        return {"id": ids, "v": [b"x" * size for size in sizes]}
    if kind == "arrays":
        return {"id": ids, "v": arrays}
    stored = sf.convert({"id": ids, "v": arrays}, folder)
    return stored if kind == "dataset" else stored.rename({"v": "w"})


def peak_of(work):
    """The most resident memory that it adds."""

    def status(key):
        return int(Path("/proc/self/status").read_text().split(key)[1].split()[0]) * 1024

    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS:")
    work()
    return status("VmHWM:") - before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's account of memory.")
@pytest.mark.parametrize(
    ("kind", "shuffle", "seed"),
    [
        *(("arrays", False, 0), ("dataset", False, 1), ("iterable", False, 2), ("table", False, 3)),
        *(("view", False, 4), ("strings", True, 5), ("dataset", True, 6), ("iterable", True, 8)),
    ],
)
def test_memory_and_shards_keep_their_bounds(tmp_path, small_budgets, kind, shuffle, seed):
    source = source_of(kind, sizes := skewed(seed), tmp_path / "source")
    options = {"shuffle": shuffle, "shard_bytes": SHARD_BYTES, "threads": 2}
    peak = peak_of(lambda: sf.convert(source, tmp_path / "d", **options))
    # The manual's bound: 1.2 buffers for a shuffle, six chunks, and freed memory that waits for reuse.
    assert peak < (1.2 * 256 * shuffle + 6 * 20 + 384) * MiB / 16
    shards = json.loads((tmp_path / "d/shardfeed.json").read_text())["shards"]
    *others, last = (shard["data_bytes"] / SHARD_BYTES for shard in shards)
    assert all(0.5 <= size <= 1.5 for size in others) and last <= 1.5
    ids = sf.open(tmp_path / "d").column("id").tolist()
    assert sorted(ids) == list(range(len(sizes))) and (ids != sorted(ids)) == shuffle


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's account of memory.")
def test_long_strings_in_hdf5_are_read_a_few_at_a_time(tmp_path, small_budgets):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", data=np.array([b"x" * 50_000] * 1500, object), dtype=h5py.string_dtype())
        peak = peak_of(lambda: sf.convert(file, tmp_path / "d", threads=2))
    assert peak < 64 * MiB  # HDF5 keeps a cache of its own, of up to 32 MiB.
    assert sf.open(tmp_path / "d")[-1]["v"] == "x" * 50_000


def test_one_giant_at_the_start_does_not_make_a_job_of_every_few_rows(tmp_path, monkeypatch):
    jobs, encode = [], plan.Encoder._encode
    monkeypatch.setattr(plan.Encoder, "_encode", lambda *arguments: jobs.append(1) or encode(*arguments))
    ds = sf.convert({"v": [b"x" * 4 * MiB] + [b"x"] * 50_000}, tmp_path, shard_bytes=MiB)
    assert len(ds) == 50_001 and len(jobs) < 100


@pytest.mark.parametrize("option", ["shuffle", "transform"])
def test_the_bytes_do_not_depend_on_how_the_source_is_read(tmp_path, monkeypatch, option):
    def noisy(batch, rng):
        return batch | {"noise": rng.random(len(batch["v"]))}

    source = {"v": [b"x" * (size // 1000) for size in skewed(2)[5000:9000]]}
    options = {"shard_bytes": 50_000, option: True if option == "shuffle" else noisy}
    sf.convert(source, tmp_path / "a", threads=1, **options)
    set_job_bytes(monkeypatch, 5000)
    sf.convert(source, tmp_path / "b", threads=3, **options)
    assert folder_bytes(tmp_path / "a") == folder_bytes(tmp_path / "b")
