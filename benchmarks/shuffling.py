"""`convert --shuffle` on some data and on ten times that.

At the smaller size the page cache would hide the disk, and at the larger it cannot. So each starts from a cold
source, and is timed until its output is on the disk. A plain copy of the source shows how the machine itself scales.
"""

from __future__ import annotations

import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np

import shardfeed as sf

from .harness import WORK, evict, once, print_header, print_row
from .workloads import dense_arrays

FOLDER = WORK / "shuffling"
ROWS = 1_500_000


def converting(source: str) -> Callable[[], int]:
    def run() -> int:
        records = len(sf.convert(source, FOLDER / "out", shuffle=True))
        evict((FOLDER / "out").iterdir())
        return records

    run.prepare = lambda: evict([source])
    return run


def copying(source: str) -> Callable[[], int]:
    def run() -> int:
        (FOLDER / "out").mkdir()
        evict([shutil.copy(source, FOLDER / "out")])
        return 1

    run.prepare = lambda: evict([source])
    return run


def _timed(function: str, source: Path, rounds: int) -> list[float]:
    """The median seconds, CPU seconds and peak bytes."""
    results = []
    for _ in range(rounds):
        results.append(once(f"shuffling.{function}", source=str(source)))
        shutil.rmtree(FOLDER / "out")
    return [statistics.median(one[key] for one in results) for key in ("seconds", "cpu", "peak")]


def section() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    print_header("Shuffling on disk", ["Work", "Rows", "Seconds", "CPU seconds", "Peak MiB", "Times as long"])
    arrays, source, first = dense_arrays(ROWS), FOLDER / "a.npz", {}
    try:
        for times, rounds in ((1, 3), (10, 1)):
            np.savez(source, **{name: np.tile(array, (times, 1)) for name, array in arrays.items()})
            for function in ("converting", "copying"):
                seconds, cpu, peak = _timed(function, source, rounds)
                figures = seconds, cpu, peak / 2**20, seconds / first.setdefault(function, seconds)
                print_row([function, f"{ROWS * times:,}", *(f"{n:.1f}" for n in figures)])
    finally:
        shutil.rmtree(FOLDER, ignore_errors=True)
