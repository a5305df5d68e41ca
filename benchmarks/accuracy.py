"""What the shuffle does to a model: test accuracy after training on class-sorted Fashion-MNIST.

python -m benchmarks.accuracy

Every row trains the same linear model by SGD, with a rate that falls in a straight line to zero. Only the
order of the records differs. The data is Debian's dataset-fashion-mnist.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

# BLAS threads only wait for each other on matrices this small. NumPy reads this when it is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

import shardfeed as sf

from .recipe_accuracy import DATA, read_part

BATCH, EPOCHS, RATE, CLASSES = 100, 2, 0.2, 10
Batches = Iterable[tuple[np.ndarray, np.ndarray]]


def scaled(images: np.ndarray) -> np.ndarray:
    return images.astype(np.float32) / 255 - 0.3


def train(batches: Batches, steps: int) -> tuple[np.ndarray, np.ndarray]:
    weights, bias = np.zeros((28 * 28, CLASSES), np.float32), np.zeros(CLASSES, np.float32)
    for step, (images, labels) in zip(range(steps), batches, strict=True):
        x = scaled(images)
        logits = x @ weights + bias
        error = np.exp(logits - logits.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(labels)), labels] -= 1
        error *= RATE * (1 - step / steps) / len(labels)
        weights -= x.T @ error
        bias -= error.sum(axis=0)
    return weights, bias


def in_memory(images: np.ndarray, labels: np.ndarray, seed: int) -> Iterator:
    rng = np.random.default_rng(seed)
    for _ in range(EPOCHS):
        for rows in np.split(rng.permutation(len(labels)), range(BATCH, len(labels), BATCH)):
            yield images[rows], labels[rows]


def from_shardfeed(dataset: sf.Dataset, buffer_bytes: int, seed: int) -> Iterator:
    loader = dataset.loader(BATCH, shuffle=True, seed=seed, x="image", y="label", buffer_bytes=buffer_bytes)
    for _ in range(EPOCHS):
        yield from loader


def from_tf_data(shards: list[Path], buffer_records: int, seed: int) -> Iterator:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    features = {"image": tf.io.FixedLenFeature((), tf.string), "label": tf.io.FixedLenFeature((), tf.int64)}

    def parse(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        batch = tf.io.parse_example(records, features)
        return tf.io.decode_raw(batch["image"], tf.uint8), batch["label"]

    records = tf.data.TFRecordDataset(list(map(str, shards))).shuffle(buffer_records, seed=seed)
    return records.batch(BATCH).map(parse).repeat(EPOCHS).as_numpy_iterator()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if not args.data.is_dir():
        raise SystemExit(f"There is no {args.data}. Install dataset-fashion-mnist, or pass --data.")
    images, labels = read_part(args.data, "train")
    by_class = labels.argsort(kind="stable")
    images, labels = images[by_class], labels[by_class]
    test_images, test_labels = read_part(args.data, "t10k")
    test_x, steps = scaled(test_images), EPOCHS * -(-len(labels) // BATCH)

    def row(name: str, held: str, order: Callable[[int], Batches]) -> None:
        models = (train(order(seed), steps) for seed in range(args.seeds))
        scores = [float(((test_x @ w + b).argmax(axis=1) == test_labels).mean()) for w, b in models]
        each = ", ".join(f"{score:.1%}" for score in scores)
        print(f"| {name} | {held} | {statistics.mean(scores):.1%} | {each} |", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        dataset = sf.convert({"image": images, "label": labels}, Path(folder, "data"), progress=False)
        shards = sorted(Path(folder, "data").glob("*.tfrecord"))
        size = sum(shard.stat().st_size for shard in shards)
        tenth = f"a tenth, {size / 10e6:.1f} MB"
        print(f"A linear model, {EPOCHS} epochs, batch {BATCH}, {len(labels):,} images sorted by class.\n")
        print("| Order | Held in memory | Mean test accuracy | Each seed |\n|---|---|--:|---|")
        row("in-memory shuffle", f"all, {size / 1e6:.1f} MB", lambda seed: in_memory(images, labels, seed))
        row("shardfeed", tenth, lambda seed: from_shardfeed(dataset, size // 10, seed))
        row("tf.data shuffle buffer", tenth, lambda seed: from_tf_data(shards, len(labels) // 10, seed))


if __name__ == "__main__":
    main()
