"""Dense records through Ray Data: shardfeed's source and sink, Ray's own, and Ray with no work to do.

python -m benchmarks.ray_data

Ray's own reader and writer need TensorFlow and the package crc32c. They get fewer records, or they would
take minutes, so shardfeed runs at both sizes. The bare rows move blocks of the same shape through as many
tasks and touch no file, which shows Ray's own overhead.
"""

from __future__ import annotations

import argparse
import logging
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import shardfeed as sf
from shardfeed.ray import read, write
from tests.support.ray_cluster import local_cluster

FLOATS, INTEGERS = 32, 16
HEADING = """\
| Step | Through | Records | Records/s | Range | Against Ray's own |
|---|---|--:|--:|--:|--:|"""


def dense(rows: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {
        "floats": rng.random((rows, FLOATS), np.float32),
        "integers": rng.integers(0, 128, (rows, INTEGERS)),
    }


def list_blocks(arrays: dict[str, Any], blocks: int) -> Any:
    """Lists, because Ray's writer would serialize a tensor column rather than write the same Examples."""
    import ray

    def lists(values: Any) -> Any:
        return pa.ListArray.from_arrays(
            np.arange(len(values) + 1, dtype=np.int32) * values.shape[1], values.ravel()
        )

    parts = zip(*(np.array_split(values, blocks) for values in arrays.values()), strict=True)
    return ray.data.from_arrow([pa.table(list(map(lists, part)), names=list(arrays)) for part in parts])


def bare_read(rows: int, tasks: int) -> Any:
    import ray

    def blocks(_: Any) -> Any:
        step = 131_072
        for start in range(0, rows // tasks, step):
            count = min(step, rows // tasks - start)
            yield {
                "floats": np.zeros((count, FLOATS), np.float32),
                "integers": np.zeros((count, INTEGERS), np.int64),
            }

    return ray.data.range(tasks, override_num_blocks=tasks).map_batches(blocks, batch_size=None)


def bare_write(dataset: Any) -> None:
    import ray

    class Nowhere(ray.data.Datasink):
        def write(self, blocks: Any, ctx: Any) -> int:
            return sum(map(len, blocks))

    dataset.write_datasink(Nowhere())


def drain(dataset: Any, rows: int) -> None:
    """Every block reaches the object store, and is dropped."""
    found = sum(bundle.num_rows() for bundle in dataset.iter_internal_ref_bundles())
    assert found == rows, (found, rows)


def check_values(dataset: Any, arrays: dict[str, Any]) -> None:
    dataset.context.execution_options.preserve_order = True
    batches = list(dataset.iter_batches(batch_size=None))
    for name, values in arrays.items():
        np.testing.assert_array_equal(np.concatenate([np.stack(batch[name]) for batch in batches]), values)


def check_written(folder: Path, arrays: dict[str, Any]) -> None:
    written = sf.open(sorted(folder.glob("*.t*")))  # Ray names its files .tar.
    batch = written.read(range(len(written)))
    for name, values in arrays.items():
        found = np.array(batch[name].tolist(), values.dtype)
        np.testing.assert_array_equal(np.sort(found, axis=0), np.sort(values, axis=0))


def measure(folder: Path, rows: int, own_rows: int, cores: int, repeats: int) -> None:
    import ray

    logging.getLogger(ray.data.__name__).setLevel(logging.ERROR)
    tasks, out = 2 * cores, folder / "out"
    rows -= rows % tasks
    many, few = dense(rows), dense(own_rows)
    sf.convert(many, folder / "many", shard_bytes=200 * rows // tasks + 1)
    sf.convert(few, folder / "few", shard_bytes=200 * own_rows // tasks + 1)
    few_files = sorted(map(str, (folder / "few").glob("*.tfrecord")))
    many_blocks, few_blocks = list_blocks(many, tasks), list_blocks(few, tasks)

    # Checking also warms the workers up, so that no time below includes an import of TensorFlow.
    check_values(read(folder / "few"), few)
    check_values(ray.data.read_tfrecords(few_files, override_num_blocks=tasks), few)
    for writer in (lambda: write(few_blocks, out), lambda: few_blocks.write_tfrecords(str(out))):
        writer()
        check_written(out, few)
        shutil.rmtree(out)

    cases: dict[tuple[str, str], tuple[int, Callable[[], object]]] = {
        ("read", "Ray's own"): (
            own_rows,
            lambda: drain(ray.data.read_tfrecords(few_files, override_num_blocks=tasks), own_rows),
        ),
        ("read", "shardfeed, as few"): (
            own_rows,
            lambda: drain(read(folder / "few", override_num_blocks=tasks), own_rows),
        ),
        ("read", "shardfeed"): (rows, lambda: drain(read(folder / "many", override_num_blocks=tasks), rows)),
        ("read", "bare Ray"): (rows, lambda: drain(bare_read(rows, tasks), rows)),
        ("write", "Ray's own"): (own_rows, lambda: few_blocks.write_tfrecords(str(out))),
        ("write", "shardfeed, as few"): (own_rows, lambda: write(few_blocks, out)),
        ("write", "shardfeed"): (rows, lambda: write(many_blocks, out)),
        ("write", "bare Ray"): (rows, lambda: bare_write(many_blocks)),
    }
    rates: dict[tuple[str, str], list[float]] = {case: [] for case in cases}
    for _ in range(repeats):
        for case, (count, job) in cases.items():
            started = time.perf_counter()
            job()
            rates[case].append(count / (time.perf_counter() - started))
            shutil.rmtree(out, ignore_errors=True)
    print(f"Ray {ray.__version__} on one node of {cores} cores; medians of {repeats}.\n\n{HEADING}")
    for (step, through), found in rates.items():
        rate = statistics.median(found)
        ratio = rate / statistics.median(rates[step, "Ray's own"])
        spread = f"{min(found):,.0f} to {max(found):,.0f}"
        print(f"| {step} | {through} | {cases[step, through][0]:,} | {rate:,.0f} | {spread} | {ratio:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--own-rows", type=int, default=40_000, help="for Ray's own reader and writer")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(SHARDFEED_CACHE=f"{folder}/cache", TF_CPP_MIN_LOG_LEVEL="3")
        with local_cluster([cores], object_store_bytes=2 << 30):
            measure(Path(folder), args.rows, args.own_rows, cores, args.repeats)


if __name__ == "__main__":
    main()
