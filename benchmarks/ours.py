"""shardfeed as a contender, with default settings unless a benchmark is about one of them."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import shardfeed as sf

from .harness import WORK, evict
from .workloads import IMAGE_SHAPE, SPARSE_WIDTH, WORKLOADS, dense_arrays, files_of

ROUND_SECONDS = 1.0
_FEATURES = {
    "sparse": {"x": sf.Sparse("indices", "values", "int64", SPARSE_WIDTH)},
    "raw": {"image": sf.Raw("uint8", IMAGE_SHAPE)},
    "jpeg": {"image": sf.Image(IMAGE_SHAPE[:2])},
}


def dataset(workload: str) -> sf.Dataset:
    return sf.open(files_of(workload), _FEATURES.get(workload))


def first_batch(workload: str) -> dict[str, Any]:
    """In the form that `peers.flat` gives."""
    flat = {}
    for name, column in next(iter(dataset(workload).loader(WORKLOADS[workload].batch_size))).items():
        if isinstance(column, sf.SparseArray):
            flat |= {"indices": column.indices, "values": column.values}
        else:
            flat[name] = (
                np.array(column.values.tolist()) if isinstance(column, sf.RaggedArray) else column.ravel()
            )
    return flat


def drain(loader: sf.Loader) -> None:
    for _ in loader:
        pass


def read(
    workload: str, batch_size: int = 0, threads: int | None = None, view: str = "", cold: bool = False
) -> Callable[[], int]:
    """Whole shuffled epochs, so each epoch's start counts too."""
    ds = dataset(workload)
    if view == "split":
        ds = ds.split(0.9, 0.1)[0]
    elif view == "stratified":
        ds = ds.split(0.9, 0.1, stratify="y")[0]
    elif view == "tenth":
        ds = ds.split(0.9, 0.1)[1]
    elif view:
        ds = ds.select(view)
    loader = ds.loader(batch_size or WORKLOADS[workload].batch_size, shuffle=True, threads=threads)
    drain(loader)

    def run() -> int:
        end, records = time.perf_counter() + ROUND_SECONDS, 0
        while not records or (time.perf_counter() < end and not cold):
            drain(loader)
            records += len(ds)
        return records

    if cold:
        run.prepare = lambda: evict(files_of(workload), refill=True)
    return run


def first_epoch(workload: str, index_only: bool = False) -> Callable[[], int]:
    """With nothing in shardfeed's cache. An index alone is timed from a cold page cache too."""

    def prepare() -> None:
        shutil.rmtree(WORK / "cache", ignore_errors=True)
        evict(files_of(workload) if index_only else [], refill=True)

    def run() -> int:
        ds = dataset(workload)
        if not index_only:
            drain(ds.loader(WORKLOADS[workload].batch_size, shuffle=True))
        return len(ds)

    run.prepare = prepare
    return run


def convert(source: str, size: int = 0) -> Callable[[], int]:
    """From "dense" arrays in memory, an image folder (with a `size`), or any other path."""
    given = dense_arrays(2_000_000) if source == "dense" else sf.ImageFolder(source, size) if size else source

    def run() -> int:
        return len(sf.convert(given, WORK / "converted"))

    run.prepare = lambda: shutil.rmtree(WORK / "converted", ignore_errors=True)
    return run
