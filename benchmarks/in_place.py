"""Arrays read in place, beside `take` on an `np.memmap` and beside shards that were converted from them."""

from __future__ import annotations

import math
import os
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import shardfeed as sf

from .harness import SUMMARY_HEADER, WORK, Contender, evict, in_turn, print_header, print_row, rate, summary

FOLDER = WORK / "in-place"
_WARM_BYTES = 1 << 30
_ROUND_SECONDS = 1.0
_COLD_BYTES, _COLD_SECONDS = 10 << 30, 3.0
_LARGE_NPZ_BYTES = 30 * 10**9


class Rows(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    batch_size: int

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)


KINDS = {
    "32 floats": Rows("float32", (32,), 1024),
    "2,048 tokens": Rows("uint16", (2048,), 64),
    "150x150x3 bytes": Rows("uint8", (150, 150, 3), 64),
    "256x256 floats": Rows("float32", (256, 256), 32),
}


def _save(stream, dtype: str, shape: tuple[int, ...]) -> None:
    """An .npy of noise, written a piece at a time."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    noise, left = np.random.default_rng(0).bytes(1 << 24), np.dtype(dtype).itemsize * math.prod(shape)
    while left:
        left -= stream.write(noise[:left])


def write(kind: str, total_bytes: int, as_npz: bool = False) -> list[Path]:
    """Inputs and their labels."""
    rows = KINDS[kind]
    count = total_bytes // rows.row_bytes
    arrays = {"x": (rows.dtype, (count, *rows.shape)), "y": ("int64", (count,))}
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    if as_npz:
        with zipfile.ZipFile(FOLDER / "data.npz", "w") as archive:
            for name, form in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                    _save(stream, *form)
        return [FOLDER / "data.npz"]
    for name, form in arrays.items():
        with open(FOLDER / f"{name}.npy", "wb") as stream:
            _save(stream, *form)
    return [FOLDER / f"{name}.npy" for name in arrays]


def ours(paths: list[str], batch_size: int, evicted: list[str] | None = None) -> Callable[[], int]:
    """Whole shuffled epochs; or, with files to evict first, the start of one."""
    if evicted:
        os.environ["SHARDFEED_DIRECT"] = "1"  # As for data that outgrows the memory of any machine.
    loader = sf.open(paths).loader(batch_size, shuffle=True)

    def run() -> int:
        end, records = time.perf_counter() + (_COLD_SECONDS if evicted else _ROUND_SECONDS), 0
        while time.perf_counter() < end:
            for batch in loader:
                records += len(batch["y"])
                if evicted and time.perf_counter() > end:
                    break
            if evicted:
                break
        return records

    if evicted:
        run.prepare = lambda: evict(evicted)
    else:
        run()
    return run


def memmap(
    paths: list[str], batch_size: int, threads: int, evicted: list[str] | None = None
) -> Callable[[], int]:
    """Each thread takes its own batches. The permutation is made beforehand, and is not timed."""
    arrays = [np.load(path, mmap_mode="r").view(np.ndarray) for path in paths]
    order = np.random.default_rng(0).permutation(len(arrays[0]))

    def share(number: int) -> int:
        end, records = time.perf_counter() + (_COLD_SECONDS if evicted else _ROUND_SECONDS), 0
        while time.perf_counter() < end:
            for start in range(number * batch_size, len(order), threads * batch_size):
                batch = [array.take(order[start : start + batch_size], axis=0) for array in arrays]
                records += len(batch[0])
                if evicted and time.perf_counter() > end:
                    break
            if evicted:
                break
        return records

    def run() -> int:
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(share, range(threads)))

    if evicted:
        run.prepare = lambda: evict(evicted)
    else:
        run()
    return run


def _compare(title: str, contenders: dict[str, Contender], baselines: list[str], rounds: int) -> None:
    results = in_turn(contenders, rounds)
    best = max(baselines, key=lambda name: rate(results[name]))
    print_header(title, ["Contender", *SUMMARY_HEADER, f"Against {best}"])
    for name, measured in results.items():
        print_row([name, *summary(measured), f"{rate(measured) / rate(results[best]):.2f}x"])


def warm() -> dict[str, float]:
    for kind, rows in KINDS.items():
        arguments = {"paths": write(kind, _WARM_BYTES), "batch_size": rows.batch_size}
        peers = {
            f"memmap, {n} thread{'s' * (n > 1)}": Contender("in_place.memmap", threads=n, **arguments)
            for n in (1, 2)
        }
        sf.convert(arguments["paths"], FOLDER / "shards")
        os.sync()  # Or writing them back would take a core from some round.
        contenders = {
            "in place": Contender("in_place.ours", **arguments),
            "shards": Contender("in_place.ours", **arguments | {"paths": [FOLDER / "shards"]}),
            **peers,
        }
        _compare(f"{kind}, in the page cache", contenders, list(peers), 5)
    shutil.rmtree(FOLDER)
    return {}


def beyond_memory() -> dict[str, float]:
    """Each round starts from an empty page cache, and reads one epoch at most, so nothing is read twice."""
    for kind in ("32 floats", "256x256 floats"):
        paths, batch_size = write(kind, _COLD_BYTES), KINDS[kind].batch_size
        sf.convert(paths, FOLDER / "shards")
        arguments = {"batch_size": batch_size, "evicted": [*paths, *(FOLDER / "shards").glob("*.tfrecord")]}
        contenders = {
            "in place": Contender("in_place.ours", paths=paths, **arguments),
            "shards": Contender("in_place.ours", paths=[FOLDER / "shards"], **arguments),
            "memmap, 2 threads": Contender("in_place.memmap", paths=paths, threads=2, **arguments),
        }
        _compare(f"{kind}, beyond the page cache", contenders, ["shards"], 3)
    (path,) = write("150x150x3 bytes", _LARGE_NPZ_BYTES, as_npz=True)
    script = f"import shardfeed as sf; next(iter(sf.open({str(path)!r}).loader(64, shuffle=True)))"
    print_header("A whole process, to the first shuffled batch of a cold .npz", ["GB", "Seconds"])
    for _ in range(3):
        evict([path])
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], check=True)
        print_row([f"{path.stat().st_size / 1e9:.1f}", f"{time.perf_counter() - start:.2f}"])
    shutil.rmtree(FOLDER)
    return {}
