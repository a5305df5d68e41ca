"""Tables from shards to each framework's tensors beside tf.data, and what fitting and serving cost.

"wide" is 199 lists of strings, hashed. "scalars" is 100 float columns, stacked.
"""

from __future__ import annotations

import itertools
import os
import shutil
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import shardfeed as sf
from shardfeed import transforms as T

from .harness import (
    SUMMARY_HEADER,
    WORK,
    Contender,
    in_turn,
    print_header,
    print_row,
    rate,
    records_within,
    summary,
)
from .workloads import WIDE_COLUMNS, files_of

BUCKETS = 10_000
SCALARS = [f"c{number}" for number in range(100)]
SCALAR_RECORDS = 200_000
BATCH_SIZES = (1024, 32)
INTERFACES = ("numpy", "torch", "tf", "keras", "jax")
ROUNDS, ROUND_SECONDS, TRIAL_SECONDS = 3, 0.5, 0.3
# JAX has no ragged arrays, so there the bags are padded. No row has more than three strings in a column.
_PADDED_IDS = 3 * len(WIDE_COLUMNS)


def files(table: str) -> list[str]:
    return files_of("wide") if table == "wide" else sorted(map(str, (WORK / "scalars").glob("*.tfrecord")))


def write_scalars(records: int = SCALAR_RECORDS) -> sf.Dataset:
    rng = np.random.default_rng(0)
    columns = {name: rng.random(records, np.float32) for name in SCALARS}
    columns["label"] = rng.integers(0, 2, records)
    return sf.convert(columns, WORK / "scalars", shard_bytes="128MiB", progress=False)


def steps(table: str) -> list[Any]:
    if table == "scalars":
        return [T.Stack(SCALARS, "x")]
    return [T.Hash(WIDE_COLUMNS, BUCKETS, method="tensorflow"), T.Bags(WIDE_COLUMNS, "x", BUCKETS)]


def ours(table: str, interface: str) -> Callable[[], dict[str, Any]]:
    """Whole shuffled epochs. Its rounds take turns among the batch sizes."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    padding = [T.Pad("x", _PADDED_IDS)] if (table, interface) == ("wide", "jax") else []
    ds, inputs = sf.open(files(table)), ["x", "x/lengths"] if table == "wide" else "x"
    loaders = [
        ds.loader(size, shuffle=True, transform=steps(table) + padding, x=inputs, y="label")
        for size in BATCH_SIZES
    ]
    adapters = [loader if interface == "numpy" else getattr(loader, interface)() for loader in loaders]
    for adapter in adapters:
        next(iter(adapter))
    turns = itertools.cycle(adapters)

    def run() -> dict[str, Any]:
        batches, end, records = next(turns), time.perf_counter() + ROUND_SECONDS, 0
        while not records or time.perf_counter() < end:
            for _ in batches:
                pass
            records += len(ds)
        return {"records": records}

    return run


def _tf_parser(table: str) -> Callable[[Any], dict[str, Any]]:
    """Each column is parsed and hashed. They are not joined into bags, which would cost TensorFlow more."""
    import tensorflow as tf

    label = {"label": tf.io.FixedLenFeature([], tf.int64)}

    def scalars(records: Any) -> dict[str, Any]:
        batch = tf.io.parse_example(
            records, dict.fromkeys(SCALARS, tf.io.FixedLenFeature([], tf.float32)) | label
        )
        return {"x": tf.stack([batch[name] for name in SCALARS], axis=1), "label": batch["label"]}

    def wide(records: Any) -> dict[str, Any]:
        batch = tf.io.parse_example(
            records, dict.fromkeys(WIDE_COLUMNS, tf.io.VarLenFeature(tf.string)) | label
        )
        for name in WIDE_COLUMNS:
            batch[name] = batch[name].with_values(tf.strings.to_hash_bucket_fast(batch[name].values, BUCKETS))
        return batch

    return wide if table == "wide" else scalars


def _expect_same_values(table: str, theirs: dict[str, Any]) -> None:
    batch = next(iter(sf.open(files(table)).loader(len(theirs["label"]), transform=steps(table))))
    if table == "wide":
        rows = np.concatenate([theirs[name].indices[:, 0] for name in WIDE_COLUMNS])
        ids = np.concatenate([theirs[name].values + at * BUCKETS for at, name in enumerate(WIDE_COLUMNS)])
        same = np.array_equal(ids[rows.argsort(kind="stable")], batch["x"].values)
    else:
        same = np.array_equal(theirs["x"], batch["x"])
    assert same and np.array_equal(theirs["label"], batch["label"]), (
        f"tf.data and shardfeed disagree on {table}"
    )


def _fastest_pipeline(table: str, batch_size: int) -> Iterator[Any]:
    import tensorflow as tf

    parse, paths = _tf_parser(table), files(table)
    _expect_same_values(table, parse(next(iter(tf.data.TFRecordDataset(paths).batch(batch_size)))))

    def parsed(given: Any, calls: int | None = None) -> Any:
        return tf.data.TFRecordDataset(given).repeat().shuffle(2_000).batch(batch_size).map(parse, calls)

    interleaved = tf.data.Dataset.from_tensor_slices(paths).interleave(parsed, 2, 1, 2, deterministic=False)
    pipelines = [pipeline.prefetch(4) for pipeline in (parsed(paths, tf.data.AUTOTUNE), interleaved)]

    def trial(pipeline: Any) -> int:
        next(batches := iter(pipeline))
        return records_within(batches, batch_size, TRIAL_SECONDS)

    return iter(max(pipelines, key=trial))


def tf_data(table: str) -> Callable[[], dict[str, Any]]:
    """The faster of a parallel map and two files interleaved. Its rounds take turns among the batch sizes."""
    turns = itertools.cycle([(_fastest_pipeline(table, size), size) for size in BATCH_SIZES])
    current: list[Any] = []

    def prepare() -> None:
        """Uses up what was read ahead while the other contenders ran."""
        current[:] = next(turns)
        next(current[0])
        records_within(*current, TRIAL_SECONDS)

    def run() -> dict[str, Any]:
        return {"records": records_within(*current, 2 * ROUND_SECONDS)}

    run.prepare = prepare
    return run


def section(
    prepare: Callable[[str], None], table: str, interfaces: tuple[str, ...] = INTERFACES
) -> dict[str, float]:
    prepare("wide") if table == "wide" else write_scalars()
    contenders = {name: Contender("tables.ours", table=table, interface=name) for name in interfaces}
    contenders["tf.data"] = Contender("tables.tf_data", table=table)
    results, rates = in_turn(contenders, ROUNDS * len(BATCH_SIZES)), {}
    for turn, size in enumerate(BATCH_SIZES):
        rounds = {name: found[turn :: len(BATCH_SIZES)] for name, found in results.items()}
        print_header(f"{table} to tensors, batch {size}", ["Through", *SUMMARY_HEADER, "Against tf.data"])
        for name, own in rounds.items():
            print_row([name, *summary(own), f"{rate(own) / rate(rounds['tf.data']):.1f}x"])
            rates[f"{name}, batch {size}"] = rate(own)
    return rates


def _census(records: int = 30_000) -> tuple[list[Any], dict[str, Any]]:
    """The steps of examples/census.py on a table of its shape, and one request."""
    rng = np.random.default_rng(0)
    numbers, words = [f"number{n}" for n in range(5)], [f"word{n}" for n in range(6)]
    columns: dict[str, Any] = {name: rng.integers(0, 100, records) for name in numbers}
    for place, name in enumerate(words):
        # As in the census, three of them have gaps.
        columns[name] = [f"kind {n}" if n or place % 2 else None for n in rng.integers(0, 20, records)]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*map(list, columns.values()), strict=True)]
    ds = sf.convert(rows, WORK / "census", overwrite=True, progress=False)
    lookup = T.Lookup.fit(ds, words, on_unknown="extra")
    fitted = [
        T.Standardize.fit(ds, numbers),
        T.Fill(numbers, 0),
        T.Stack(numbers, "x"),
        lookup,
        T.Bags(words, "ids", lookup.size),
    ]
    request = dict.fromkeys(numbers, 39) | dict.fromkeys(words, "kind 3") | {words[0]: None}
    return T.from_json(T.to_json([*fitted, T.Pad("ids", len(words))])), request


def fitting_and_serving() -> dict[str, float]:
    ds = write_scalars().select(*SCALARS)
    words = sf.convert({"word": np.arange(4_000_000) % 3_000_000}, WORK / "words", progress=False)
    jobs: dict[str, Callable[[], object]] = {
        "one read of 100 columns, and NumPy's mean and std": lambda: [
            (column.mean(), column.std()) for column in ds.read(slice(None)).values()
        ],
        "Standardize.fit of 100 columns": lambda: T.Standardize.fit(ds, SCALARS),
        "one column through a loader": lambda: list(ds.select("c0").loader(4096)),
        "Standardize.fit of one column": lambda: T.Standardize.fit(ds, "c0"),
        "describe of 100 columns": ds.describe,
        "Lookup.fit of the top 1,000 of 3 million ids": lambda: T.Lookup.fit(words, "word", top=1000),
    }
    print_header("Fitting", ["Job", "Seconds", "CPU seconds"])
    for name, job in jobs.items():
        runs = []
        for _ in range(ROUNDS):
            wall, cpu = time.perf_counter(), time.process_time()
            job()
            runs.append((time.perf_counter() - wall, time.process_time() - cpu))
        print_row([name, *(f"{seconds:.3f}" for seconds in min(runs))])
    shutil.rmtree(WORK / "words")
    served, request = _census()
    seconds = min(timeit.repeat(lambda: T.apply(served, [request]), number=20, repeat=200)) / 20
    print_header("Serving", ["Request", "µs"])
    print_row(["one record through the census steps", f"{seconds * 1e6:.0f}"])
    return {}
