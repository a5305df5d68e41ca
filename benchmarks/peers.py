"""The other readers and writers as contenders. They are timed once warm, so filling a buffer is free."""

from __future__ import annotations

import csv
import io
import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from .harness import WORK, evict, records_within
from .workloads import IMAGE_SHAPE, SPARSE_WIDTH, WIDE_COLUMNS, dense_arrays, files_of, serialized

ROUND_SECONDS = 1.5
TRIAL_SECONDS = 0.8
_SHUFFLE_BUFFER = {"wide": 2_000, "raw": 1_000, "jpeg": 1_000}


def _contender(batches: Iterator[Any], batch_size: int, **extra: Any) -> Callable[[], dict[str, Any]]:
    def run() -> dict[str, Any]:
        return {"records": records_within(batches, batch_size, ROUND_SECONDS), **extra}

    # Uses up what was read ahead while the other contenders ran.
    run.prepare = lambda: records_within(batches, batch_size, 0.2)
    return run


def _save(batch: dict[str, Any]) -> None:
    """A first, unshuffled batch as flat arrays, to be compared with ours."""
    np.savez(WORK / "first_batch.npz", **{name: np.asarray(values).ravel() for name, values in batch.items()})


def _tf_pipelines(workload: str, batch_size: int) -> dict[str, Any]:
    import tensorflow as tf

    fixed, auto, files = tf.io.FixedLenFeature, tf.data.AUTOTUNE, files_of(workload)
    features = {"label": fixed([], tf.int64), "image": fixed([], tf.string)}
    if workload in ("dense", "gzip"):
        features = {"x": fixed([32], tf.float32), "y": fixed([16], tf.int64)}
    elif workload == "sparse":
        sparse = tf.io.SparseFeature("indices", "values", tf.int64, SPARSE_WIDTH, already_sorted=True)
        features = {"label": features["label"], "x": sparse}
    elif workload == "wide":
        features = {
            "label": features["label"],
            **{name: tf.io.VarLenFeature(tf.string) for name in WIDE_COLUMNS},
        }

    def parse_batch(records: Any) -> Any:
        batch = tf.io.parse_example(records, features)
        if workload == "raw":
            batch["image"] = tf.reshape(tf.io.decode_raw(batch["image"], tf.uint8), (-1, *IMAGE_SHAPE))
        return batch

    def decode(record: Any, ratio: int) -> Any:
        parsed = tf.io.parse_single_example(record, features)
        return {
            **parsed,
            "image": tf.image.resize(tf.io.decode_jpeg(parsed["image"], 3, ratio), IMAGE_SHAPE[:2]),
        }

    def read(paths: Any, **options: Any) -> Any:
        records = tf.data.TFRecordDataset(paths, "GZIP" if workload == "gzip" else "", **options)
        return records.repeat().shuffle(_SHUFFLE_BUFFER.get(workload, 10_000))

    def batched(records: Any, calls: int | None = None, ratio: int = 2) -> Any:
        if workload == "jpeg":
            return records.map(lambda record: decode(record, ratio), calls, deterministic=False).batch(
                batch_size
            )
        return records.batch(batch_size).map(parse_batch, calls)

    def interleaved(count: int, **options: Any) -> Any:
        paths = tf.data.Dataset.from_tensor_slices(files)
        return paths.interleave(
            lambda path: batched(read(path, **options)), count, 1, count, deterministic=False
        )

    plain = tf.data.TFRecordDataset(files, "GZIP" if workload == "gzip" else "")
    first = next(iter(batched(plain)))
    if workload == "sparse":
        first = {"label": first["label"], "indices": first["x"].indices[:, 1], "values": first["x"].values}
    _save(
        {name: v.values.numpy().astype("S") if hasattr(v, "dense_shape") else v for name, v in first.items()}
    )
    pipelines = {
        "one reader": batched(read(files)),
        "one reader, parallel map": batched(read(files), auto),
        "two files interleaved": interleaved(2),
        "two files interleaved, 4 MiB reads": interleaved(2, buffer_size=4 << 20),
        "four files interleaved": interleaved(4),
        "num_parallel_reads": batched(read(files, num_parallel_reads=2), auto),
    }
    return {name: pipeline.prefetch(4) for name, pipeline in pipelines.items()}


def tf_data(workload: str, batch_size: int) -> Callable[[], dict[str, Any]]:
    """The fastest of several pipelines, by a trial of each and a second of the best two."""
    pipelines = _tf_pipelines(workload, batch_size)

    def trial(name: str) -> int:
        batches = iter(pipelines[name])
        next(batches)
        return records_within(batches, batch_size, TRIAL_SECONDS)

    best = max(sorted(pipelines, key=trial)[-2:], key=trial)
    return _contender(iter(pipelines[best]), batch_size, pipeline=best)


def dali(workload: str, batch_size: int) -> Callable[[], dict[str, Any]]:
    from nvidia.dali import fn, pipeline_def, tfrecord, types

    fixed, files = tfrecord.FixedLenFeature, files_of(workload)
    features = {"label": fixed([1], tfrecord.int64, -1), "image": fixed((), tfrecord.string, "")}
    if workload == "dense":
        features = {"x": fixed([32], tfrecord.float32, 0.0), "y": fixed([16], tfrecord.int64, 0)}

    @pipeline_def(batch_size=batch_size, num_threads=os.cpu_count(), device_id=None)
    def pipeline(shuffle: bool) -> tuple[Any, ...]:
        indexes = [file + ".idx" for file in files]
        batch = dict(
            fn.readers.tfrecord(path=files, index_path=indexes, features=features, random_shuffle=shuffle)
        )
        if workload == "jpeg":
            batch["image"] = fn.resize(
                fn.decoders.image(batch["image"], output_type=types.RGB), size=IMAGE_SHAPE[:2]
            )
        return tuple(batch[name] for name in features)

    def batches(shuffle: bool) -> Iterator[dict[str, Any]]:
        running = pipeline(shuffle)
        while True:
            yield {
                name: np.asarray(out.as_tensor()) for name, out in zip(features, running.run(), strict=True)
            }

    _save(next(batches(False)))
    return _contender(batches(True), batch_size)


def _stacked(records: Iterator[dict[str, Any]], images: Any) -> dict[str, Any]:
    """Raw images go straight into a reused array, which spares the peer fresh pages for each batch."""
    columns: dict[str, list[Any]] = {}
    for row, record in enumerate(records):
        if images is not None:
            images[row] = np.frombuffer(record.pop("image"), np.uint8)
        for name, value in record.items():
            columns.setdefault(name, []).append(np.atleast_1d(value))
    batch = {name: np.concatenate(values) for name, values in columns.items()}
    return batch if images is None else {**batch, "image": images}


def tfrecord_package(workload: str, batch_size: int) -> Callable[[], dict[str, Any]]:
    """Unshuffled, and it checks no CRC."""
    from tfrecord.reader import tfrecord_loader

    def batches() -> Iterator[dict[str, Any]]:
        records = (
            record for file in itertools.cycle(files_of(workload)) for record in tfrecord_loader(file, None)
        )
        images = np.empty((batch_size, np.prod(IMAGE_SHAPE)), np.uint8) if workload == "raw" else None
        while True:
            yield _stacked(itertools.islice(records, batch_size), images)

    _save(next(batches()))
    return _contender(batches(), batch_size)


def grain(workload: str, batch_size: int) -> Callable[[], dict[str, Any]]:
    """Its own TFRecord reader, which checks no CRC, with protobuf's parser."""
    from grain import experimental
    from tfrecord.example_pb2 import Example

    def parse(payload: bytes) -> dict[str, Any]:
        features = Example.FromString(payload).features.feature
        return {
            "x": np.array(features["x"].float_list.value, "f4"),
            "y": np.array(features["y"].int64_list.value),
        }

    def batches(shuffle: bool) -> Iterator[dict[str, Any]]:
        for file in itertools.cycle(files_of(workload)):
            records = experimental.TFRecordIterDataset(file)
            if shuffle:
                records = experimental.WindowShuffleIterDataset(records, window_size=10_000, seed=0)
            yield from records.map(parse).batch(batch_size, drop_remainder=True)

    _save(next(batches(False)))
    return _contender(batches(True), batch_size)


def disk(files: list[str]) -> Callable[[], int]:
    """Bytes read in sequence from a cold page cache, one thread for each core, each on a file of its own."""

    def read(file: str) -> int:
        buffer, total = bytearray(1 << 20), 0
        with open(file, "rb", buffering=0) as stream:
            while count := stream.readinto(buffer):
                total += count
        return total

    def run() -> int:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return sum(pool.map(read, files))

    run.prepare = lambda: evict(files, refill=True)
    return run


def tf_writer(source: str, size: int = 0) -> Callable[[], int]:
    """The usual Python loop around TensorFlow's writer, for the sources of `ours.convert`."""
    import tensorflow as tf
    from PIL import Image

    arrays = dense_arrays(100_000)

    def dense() -> Iterator[dict[str, Any]]:
        return ({"x": x, "y": y} for x, y in zip(arrays["x"], arrays["y"], strict=True))

    def images() -> Iterator[dict[str, Any]]:
        for path in sorted(Path(source).glob("*/*.jpg")):
            output = io.BytesIO()
            Image.open(path).convert("RGB").resize((size, size), Image.BILINEAR).save(
                output, "JPEG", quality=90
            )
            yield {
                "image": [output.getvalue()],
                "label": np.array([int(path.parent.name)]),
                "path": [bytes(path)],
            }

    def table() -> Iterator[bytes]:
        with open(source, newline="") as stream:
            for row in itertools.islice(csv.DictReader(stream), 50_000):
                example = tf.train.Example()
                for name, cell in row.items():
                    feature = example.features.feature[name]
                    if name.startswith("count"):
                        feature.int64_list.value.append(int(cell))
                    elif name.startswith("amount"):
                        feature.float_list.value.append(float(cell))
                    else:
                        feature.bytes_list.value.append(cell.encode())
                yield example.SerializeToString()

    def run() -> int:
        count = 0
        with tf.io.TFRecordWriter(str(WORK / "written.tfrecord")) as writer:
            for payload in (
                table() if source.endswith(".csv") else map(serialized, images() if size else dense())
            ):
                writer.write(payload)
                count += 1
        return count

    return run
