"""`make bench-full`: data larger than memory. It needs about 35 GB of disk, and cleans up after itself.

Each step runs in a process of its own, so its peak memory is its own. `ONLY="rows"` picks sections.
"""

from __future__ import annotations

import collections
import functools
import itertools
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import shardfeed as sf
from shardfeed._base.threads import Pool
from shardfeed._catalog.manifest import MANIFEST, Manifest
from shardfeed._dataset.dataset import rows_of
from shardfeed._storage.local import LocalStore
from shardfeed._tfrecord.sink import ShardFolder, ShardSink

from . import episodes as robot
from . import peers
from .harness import WORK, evict, once, print_header, print_row, rounded
from .sources import write_csv, write_images, write_npz
from .workloads import dense_arrays

FOLDER = WORK / "full-size"
DATA = FOLDER / "data"
Step = Callable[[], Any]


def convert(source: str, size: int = 0, shuffle: bool = False) -> Step:
    return lambda: len(sf.convert(sf.ImageFolder(source, size) if size else source, DATA, shuffle=shuffle))


def write_rows(count: int) -> Step:
    """Dense rows made in a loop. The first two features spell each row's number."""
    batch = dense_arrays(100_000)

    def run() -> int:
        with sf.Writer(DATA) as writer:
            for start in range(0, count, 100_000):
                batch["x"][:, 0], batch["x"][:, 1] = start // 100_000, np.arange(100_000)
                writer.write_batch(batch)
        return count

    return run


def _numbers(batch: dict[str, Any]) -> Any:
    if "image" in batch:
        return batch["image"][:, 0, 0, 0].astype(np.int64)
    return batch["x"][:, 0].astype(np.int64) * 100_000 + batch["x"][:, 1].astype(np.int64)


def epoch(batch_size: int, checked: bool = False) -> Step:
    """From a cold page cache. If `checked`, every record must come once, and the state at 90% is saved."""

    def run() -> int:
        ds = sf.open(DATA)
        loader = ds.loader(batch_size, shuffle=True)
        seen, count, stop = np.zeros(len(ds) if checked else 0, bool), 0, len(loader) * 9 // 10
        for step, batch in enumerate(loader, 1):
            count += len(next(iter(batch.values())))
            if checked:
                seen[_numbers(batch)] = True
                if step == stop:
                    state = loader.state_dict()
                elif step == stop + 1:
                    (FOLDER / "state.json").write_text(
                        json.dumps([state, _numbers(batch).tolist(), len(loader) - stop])
                    )
        assert count == len(ds) and seen.all(), "records were lost or repeated"
        return count

    run.prepare = lambda: evict(DATA.iterdir())
    return run


def disk() -> Step:
    """The same files read in sequence from a cold page cache, and nothing done with them."""
    read, records = peers.disk([str(file) for file in DATA.iterdir()]), len(sf.open(DATA))

    def run() -> int:
        read()
        return records

    run.prepare = lambda: evict(DATA.iterdir())
    return run


def resume(batch_size: int) -> Step:
    def run() -> dict[str, Any]:
        state, next_numbers, steps = json.loads((FOLDER / "state.json").read_text())
        start, loader = time.perf_counter(), sf.open(DATA).loader(batch_size, shuffle=True)
        loader.load_state_dict(state)
        batches = iter(loader)
        assert _numbers(next(batches)).tolist() == next_numbers, "the resumed batch differs"
        note = f"first batch after {time.perf_counter() - start:.2f} s"
        assert 1 + sum(1 for _ in batches) == steps, "the rest of the epoch differs"
        return {"records": steps * batch_size, "note": note}

    run.prepare = lambda: evict(DATA.iterdir())
    return run


def train(steps: int) -> Step:
    import keras

    def run() -> dict[str, Any]:
        layers = [
            keras.layers.AveragePooling2D(8),
            keras.layers.Conv2D(8, 3, activation="relu"),
            keras.layers.Flatten(),
        ]
        model = keras.Sequential(
            [keras.Input((256, 256, 1)), *layers, keras.layers.Dense(10, activation="softmax")]
        )
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])

        def without_number(batch: dict[str, Any], rng: Any) -> dict[str, Any]:
            batch["image"][:, 0, 0] = 0
            return batch

        loader = sf.open(DATA).loader(32, shuffle=True, x="image", y="label", transform=without_number)
        accuracy = model.fit(loader.keras(), steps_per_epoch=steps, verbose=0).history["accuracy"][-1]
        return {"records": 32 * steps, "note": f"accuracy {accuracy:.0%}; the memory is mostly Keras's"}

    return run


def first_batch() -> Step:
    def run() -> dict[str, Any]:
        start = time.perf_counter()
        ds = sf.open(DATA)
        opened = time.perf_counter()
        batches = iter(ds.loader(1024, shuffle=True))
        next(batches)
        note = f"open {opened - start:.2f} s, first batch {time.perf_counter() - opened:.2f} s more"
        return {"records": 1024 * (1 + sum(1 for _ in itertools.islice(batches, 10_000))), "note": note}

    return run


def many_epochs() -> Step:
    import psutil

    def run() -> dict[str, Any]:
        ds, sizes = sf.open(DATA), []
        loader = ds.loader(256, shuffle=True, buffer_bytes="32MiB")
        for _ in range(100):
            collections.deque(loader, 0)
            sizes.append(psutil.Process().memory_info().rss / 2**20)
        return {
            "records": 100 * len(ds),
            "note": f"{sizes[9]:.0f} MiB after epoch 10, {sizes[99]:.0f} after 100",
        }

    return run


def step(label: str, function: str, **arguments: Any) -> None:
    result = once(function if "." in function else f"full_size.{function}", **arguments)
    size = sum(file.stat().st_size for file in DATA.iterdir()) / 1e9
    speed = rounded(result["records"] / result["seconds"])
    print_row(
        [
            label,
            f"{size:,.2f}",
            f"{result['seconds']:.1f}",
            speed,
            f"{result['peak'] / 2**20:,.0f}",
            result.get("note", ""),
        ]
    )


def clear() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)


def images() -> None:
    for count, deflated in ((16_000, False), (12_000, True), (120_000, True)):
        clear()
        label = f"{count:,} images"
        source = write_npz(FOLDER / "a.npz", count, deflated)
        step(f"{label}: convert {'deflated' if deflated else 'stored'} .npz", "convert", source=source)
        step(f"{label}: cold epoch, checked", "epoch", batch_size=32, checked=True)
        step(f"{label}: the disk alone", "disk")
    step(f"{label}: 300 steps of Keras", "train", steps=300)


def rows() -> None:
    for count in (10_000_000, 100_000_000):
        clear()
        step(f"{count:,} rows: write", "write_rows", count=count)
        step(f"{count:,} rows: cold epoch", "epoch", batch_size=1024)
        step(f"{count:,} rows: the disk alone", "disk")
    step(f"{count:,} rows: cold epoch, checked", "epoch", batch_size=1024, checked=True)
    step(f"{count:,} rows: resume at 90%", "resume", batch_size=1024)
    clear()
    once("full_size.write_rows", count=500_000)
    step("500,000 rows: 100 epochs", "many_epochs")


def billion() -> None:
    """One real shard, hard-linked 10,000 times: everything is as at that size, except the page cache."""
    for label, extra in (("equal", {}), ("varying", {"id": np.arange(100_000)})):
        clear()
        sf.convert(dense_arrays(100_000) | extra, FOLDER / "one")
        _link_shards(FOLDER / "one", 10_000)
        step(f"a billion {label}-sized records: 10,000 batches", "first_batch")


def _link_shards(folder: Path, count: int) -> None:
    """It is written again as the last shard, to get the coarse index that a large dataset's shards have."""
    records = rows_of(sf.open(folder))
    frames = records.fetch(np.arange(100_000))
    sink = ShardSink(ShardFolder(LocalStore(), str(DATA), 20_000_000, None, False), count - 1, Pool(1))
    sink.add(frames.packed(), frames.offsets())
    last, entries = sink.finish(), []
    for number in range(count - 1):
        entries.append(last.numbered(number))
        for source, target in zip(last.files, entries[-1].files, strict=True):
            os.link(DATA / source, DATA / target)
    (DATA / MANIFEST).write_bytes(Manifest(records.schema, [*entries, last]).to_bytes())


def sources() -> None:
    makers = {
        "CSV rows": (1_000_000, functools.partial(write_csv, FOLDER / "a.csv"), {}),
        "JPEG files": (2_000, functools.partial(write_images, FOLDER / "images"), {"size": 150}),
        "dense rows, --shuffle": (1_500_000, _dense_npz, {"shuffle": True}),
    }
    for label, (usual, make, options) in makers.items():
        for count in (usual, 10 * usual):
            clear()
            step(f"convert {count:,} {label}", "convert", source=make(count), **options)


def episodes() -> None:
    for gigabytes in (2, 20):
        clear()
        robot.link(DATA, gigabytes)
        step(f"{gigabytes} GB of episodes: open and index", "episodes.index", folder=DATA)
        step(f"{gigabytes} GB of episodes: 250 shuffled batches", "episodes.shuffled", folder=DATA, count=250)


def _dense_npz(count: int) -> Path:
    np.savez(FOLDER / "a.npz", **dense_arrays(count))
    return FOLDER / "a.npz"


def main(names: list[str]) -> None:
    sections = {section.__name__: section for section in (images, rows, billion, sources, episodes)}
    try:
        for name in names or sections:
            print_header(name, ["Step", "Dataset GB", "Seconds", "Records/s", "Peak MiB", "Note"])
            sections[name]()
    finally:
        shutil.rmtree(FOLDER, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:])
