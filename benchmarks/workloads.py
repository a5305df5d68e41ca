"""The workloads, and their files, whose every record TensorFlow writes.

Each exceeds the default buffer of 256 MiB. Dense, sparse and wide are four times its size.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .harness import WORK

SHARDS = 4
SPARSE_WIDTH = 1_000_000
WIDE_COLUMNS = [f"C{number}" for number in range(1, 200)]
IMAGE_SHAPE = (150, 150, 3)


class Workload(NamedTuple):
    batch_size: int
    records: int
    distinct: int  # Building Examples is slow, so this many are made and then repeated.


WORKLOADS = {
    "dense": Workload(1024, 5_800_000, 50_000),
    "sparse": Workload(1024, 5_200_000, 50_000),
    "wide": Workload(1024, 172_000, 2_000),
    "raw": Workload(64, 8_000, 200),
    "jpeg": Workload(64, 6_144, 256),
    "gzip": Workload(1024, 2_000_000, 50_000),
}


def files_of(workload: str) -> list[str]:
    return [str(WORK / workload / f"data-{shard:05d}-of-{SHARDS:05d}") for shard in range(SHARDS)]


def dense_arrays(count: int, seed: int = 0) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    return {
        "x": rng.random((count, 32), np.float32),
        "y": np.eye(16, dtype=np.int64)[rng.integers(0, 16, count)],
    }


def photographs(count: int) -> Iterator[bytes]:
    """500x375 JPEGs at quality 90, cut from the two photographs that scikit-learn ships."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    rng, photos = np.random.default_rng(0), load_sample_images().images
    for number in range(count):
        top, left, output = rng.integers(0, 52), rng.integers(0, 140), io.BytesIO()
        Image.fromarray(photos[number % 2][top : top + 375, left : left + 500]).save(
            output, "JPEG", quality=90
        )
        yield output.getvalue()


def _records(workload: str, count: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    if workload in ("dense", "gzip"):
        yield from ({"x": x, "y": y} for x, y in zip(*dense_arrays(count).values(), strict=True))
    elif workload == "jpeg":
        yield from ({"image": [photo], "label": rng.integers(0, 2, 1)} for photo in photographs(count))
    for _ in range(count if workload in ("sparse", "wide", "raw") else 0):
        record: dict[str, Any] = {"label": rng.integers(0, 2, 1)}
        if workload == "sparse":
            indices = np.unique(rng.integers(0, SPARSE_WIDTH, rng.integers(10, 61)))
            record |= {"indices": indices, "values": rng.integers(1, 100, len(indices))}
        elif workload == "wide":
            record |= {
                name: [b"%08x" % v for v in rng.integers(0, 2**32, rng.integers(1, 4))]
                for name in WIDE_COLUMNS
            }
        else:
            record["image"] = [rng.bytes(int(np.prod(IMAGE_SHAPE)))]
        yield record


def serialized(record: dict[str, Any]) -> bytes:
    """The usual way to make an Example."""
    from tensorflow.core.example.example_pb2 import Example

    example = Example()
    for name, values in record.items():
        feature = example.features.feature[name]
        if isinstance(values, list):
            feature.bytes_list.value.extend(values)
        else:
            (feature.float_list if values.dtype.kind == "f" else feature.int64_list).value.extend(
                values.tolist()
            )
    return example.SerializeToString()


def _framed(payloads: list[bytes]) -> list[bytes]:
    """Each record as TensorFlow's writer stores it. Repeating these bytes saves millions of calls."""
    import tensorflow as tf

    path = WORK / "distinct.tfrecord"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for payload in payloads:
            writer.write(payload)
    with path.open("rb") as stream:
        return [stream.read(len(payload) + 16) for payload in payloads]


def write(workload: str) -> Callable[[], int]:
    """Also writes the text index that DALI needs."""

    def run() -> int:
        import tensorflow as tf

        _, records, distinct = WORKLOADS[workload]
        payloads = [serialized(record) for record in _records(workload, distinct)]
        (WORK / workload).mkdir(exist_ok=True)
        frames = _framed(payloads)
        for shard, file in enumerate(files_of(workload)):
            picks = np.random.default_rng(shard).permutation(records // SHARDS) % distinct
            if workload == "gzip":
                with tf.io.TFRecordWriter(file, "GZIP") as writer:
                    for pick in picks.tolist():
                        writer.write(payloads[pick])
            else:
                Path(file).write_bytes(b"".join([frames[pick] for pick in picks.tolist()]))
            sizes = np.array([len(frame) for frame in frames])[picks]
            lines = (
                f"{end - size} {size}\n"
                for end, size in zip(sizes.cumsum().tolist(), sizes.tolist(), strict=True)
            )
            Path(file + ".idx").write_text("".join(lines))
        return records

    return run
