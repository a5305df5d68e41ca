"""Each dimension of a job at one and at ten times its size. Ten times the work should take ten times as long."""

from __future__ import annotations

import functools
import gzip
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import shardfeed as sf

from .harness import WORK, print_header, print_row
from .ours import drain

Job = Callable[[], object]


def epoch(ds: sf.Dataset, batch_size: int = 256) -> None:
    loader = ds.loader(batch_size, shuffle=True, buffer_bytes="32MiB")
    drain(loader)
    loader.state_dict()


def converted_and_read(folder: Path, columns: dict, batch_size: int = 256) -> Job:
    return lambda: epoch(sf.convert(columns, folder / "data"), batch_size)


def records(folder: Path, count: int) -> Job:
    return converted_and_read(folder, {"x": np.zeros((count, 32), "float32")})


def features(folder: Path, count: int) -> Job:
    return converted_and_read(folder, {f"x{number}": np.arange(2000) for number in range(count)})


def record_size(folder: Path, size: int) -> Job:
    return converted_and_read(folder, {"x": np.zeros((200, size), "uint8")}, 8)


def compressed_shards(folder: Path, count: int) -> Job:
    sf.convert({"id": np.arange(50)}, folder / "one")
    packed = gzip.compress(next(folder.glob("one/*.tfrecord")).read_bytes())
    for number in range(count):
        (folder / f"{number}.gz").write_bytes(packed)
    return lambda: epoch(sf.open(folder / "*.gz"))


def ranks(folder: Path, count: int) -> Job:
    """Four resizes within one epoch."""
    ds = sf.convert({"id": np.zeros(500_000, "int64")}, folder / "data")

    def run() -> None:
        state = None
        for world_size in (count, count - 8, count, count - 8):
            loader = ds.loader(4, shuffle=True, rank=0, world_size=world_size)
            if state:
                loader.load_state_dict(state)
            next(iter(loader))
            state = loader.state_dict()

    return run


def _parts(folder: Path, count: int) -> list[sf.Dataset]:
    sf.convert({"id": np.arange(1000)}, folder / "data")
    return [sf.open(folder / "data") for _ in range(count)]


def datasets_in_a_loop(folder: Path, count: int) -> Job:
    parts = _parts(folder, count)
    return lambda: epoch(functools.reduce(lambda whole, part: sf.concat([whole, part]), parts))


def datasets_in_a_mix(folder: Path, count: int) -> Job:
    parts = _parts(folder, count)
    return lambda: epoch(sf.mix(parts))


def stacked_views(folder: Path, count: int) -> Job:
    ds, swap = (
        sf.convert({"a": np.arange(20_000), "b": np.arange(20_000)}, folder / "data"),
        {"a": "b", "b": "a"},
    )
    everything = np.ones(len(ds), bool)
    return lambda: epoch(functools.reduce(lambda view, _: view[everything].rename(swap), range(count), ds))


DIMENSIONS = {
    records: 300_000,
    compressed_shards: 200,
    features: 300,
    record_size: 200_000,
    ranks: 410,
    datasets_in_a_loop: 200,
    datasets_in_a_mix: 100,
    stacked_views: 100,
}


def section() -> dict[str, float]:
    print_header("Growth, in CPU seconds", ["Dimension", "Size", "Once", "Ten times", "Ratio"])
    cache = os.environ["SHARDFEED_CACHE"]
    for dimension, size in DIMENSIONS.items():
        seconds = []
        for count in (size, size, 10 * size):  # The first run pays for imports.
            with tempfile.TemporaryDirectory(dir=WORK) as folder:
                os.environ["SHARDFEED_CACHE"] = f"{folder}/cache"
                job, started = dimension(Path(folder), count), time.process_time()
                job()
                seconds.append(time.process_time() - started)
        name = dimension.__name__.replace("_", " ")
        print_row(
            [name, f"{size:,}", f"{seconds[1]:.2f}", f"{seconds[2]:.2f}", f"{seconds[2] / seconds[1]:.1f}"]
        )
    os.environ["SHARDFEED_CACHE"] = cache
    return {}
