"""Sources whose records differ greatly in size. `python skewed.py KIND SHUFFLE SEED` converts one in this folder.

It cuts all budgets to a sixteenth, writes the dataset to `d`, and prints the most memory that this added.
"""

import ctypes
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa

import shardfeed as sf
import shardfeed._sources.tables.memory  # It must be loaded to be changed.
from shardfeed import _core
from shardfeed._sources import base
from shardfeed._tfrecord.sink import ShardSink
from shardfeed._writing import convert, datasets, plan

MiB = 2**20
SHARD_BYTES, GIANT_BYTES, TOTAL_BYTES = 8 * MiB, MiB // 2, 80 * MiB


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
    if kind.startswith("hdf5"):
        values = arrays if kind == "hdf5-lists" else [b"x" * size for size in sizes]
        dtype = h5py.vlen_dtype("u1") if kind == "hdf5-lists" else h5py.string_dtype()
        with h5py.File(f"{folder}.h5", "w") as file:
            file["id"] = ids
            file.create_dataset("v", data=np.array(values, object), dtype=dtype)
        return h5py.File(f"{folder}.h5")
    stored = sf.convert({"id": ids, "v": arrays}, folder)
    return stored if kind == "dataset" else stored.rename({"v": "w"})


def set_job_bytes(size, change=setattr):
    before = base.JOB_BYTES
    for name, module in list(sys.modules.items()):
        if name.startswith("shardfeed.") and vars(module).get("JOB_BYTES") == before:
            change(module, "JOB_BYTES", size)


def cut_budgets():
    set_job_bytes(base.JOB_BYTES // 16)
    convert._RUN_BYTES //= 16
    plan._MOST_PERMUTED_BYTES //= 16
    datasets._BUFFER_BYTES //= 16
    # The core's pool of freed memory has a fixed size, which would hide all the rest.
    add = ShardSink.add
    ShardSink.add = lambda *arguments: _core.empty_pool() or add(*arguments)


def status(key):
    return int(Path("/proc/self/status").read_text().split(key)[1].split()[0]) * 1024


def count_only_memory_in_use():
    """Huge pages and what glibc keeps for later do not shrink with the budgets, and differ from run to run."""
    libc, no_huge_pages, trim_threshold, mmap_threshold = ctypes.CDLL(None), 41, -1, -3
    assert libc.prctl(no_huge_pages, 1, 0, 0, 0) == 0
    assert libc.mallopt(trim_threshold, 0) and libc.mallopt(mmap_threshold, 4096)
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own gives memory back a second late.


def main(kind, shuffle, seed):
    count_only_memory_in_use()
    options = {"shuffle": shuffle, "shard_bytes": SHARD_BYTES, "threads": 2}
    sf.convert(source_of(kind, [1, 2, 3], "few"), "warm", **options)  # What this imports is not counted.
    cut_budgets()
    source = source_of(kind, skewed(seed), "source")
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS:")
    sf.convert(source, "d", **options)
    print(status("VmHWM:") - before)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2] == "True", int(sys.argv[3]))
