"""Training one Keras model from shardfeed and from tf.data: the cats-and-dogs job and the wide-table job.

python -m benchmarks.training

Each way of feeding runs in its own process, with Keras on TensorFlow, and they take turns. Where tf.data has
several sensible pipelines, each gets a short trial in training, and the fastest is timed. The data is
generated, and in the page cache. The models are small, since on a few cores a heavy one hides any loader.

Epochs are timed in `fit`. That fetches inside its compiled step, where a wait cannot be seen, so the share
spent waiting comes from a further epoch of the same training step in a plain loop, with a clock on each fetch.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import shardfeed as sf

from .harness import Contender, in_turn

SIZE, MEAN, IMAGE_BATCH = (150, 150), 116.779, 32
COLUMNS, MOST_STRINGS, BUCKETS, WIDE_BATCH = [f"C{n}" for n in range(1, 200)], 3, 1000, 1024
IMAGE_MODEL = "two strided convolutions of 8 and 16 filters, average pooling and one output"
WIDE_MODEL = f"linear, with {BUCKETS:,} buckets for each of {len(COLUMNS)} columns"
_EPOCHS_IN_A_ROUND = 2
Pipelines = dict[str, Any]


def photographs() -> list[Any]:
    from PIL import Image

    paths = sorted(Path("/usr/share/backgrounds/mate/nature").glob("*.jpg"))
    if sklearn := importlib.util.find_spec("sklearn"):
        paths += sorted(Path(sklearn.origin).parent.glob("datasets/images/*.jpg"))
    if not paths:
        raise SystemExit("This needs photographs. Install scikit-learn, or Debian's mate-backgrounds.")
    photos = [Image.open(path).convert("RGB") for path in paths]
    return [photo.reduce(max(photo.height // 600, 1)) for photo in photos]


def make_images(folder: Path, count: int) -> None:
    """500x375 JPEGs, and the two ways to store them at 150x150. Every reader reads the same shards."""
    rng, photos = np.random.default_rng(0), photographs()
    for n in range(count):
        photo = photos[n % len(photos)]
        left, top = rng.integers(photo.width - 499), rng.integers(photo.height - 374)
        path = folder / "files" / ("cat", "dog")[n % len(photos) % 2] / f"{n}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.crop((left, top, left + 500, top + 375)).save(path, quality=90)
    for store in ("raw", "jpeg"):
        sf.convert(sf.ImageFolder(folder / "files", size=SIZE, store=store), folder / store, progress=False)


def make_table(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    words = sf.BytesArray.from_list(f"{word:08x}" for word in rng.integers(2**32, size=10_000))
    with sf.Writer(folder / "wide", shard_bytes="16MiB") as writer:
        for _ in range(rows // WIDE_BATCH):
            batch = {"label": rng.integers(2, size=WIDE_BATCH)}
            for name in COLUMNS:
                offsets = np.append(0, rng.integers(1, MOST_STRINGS + 1, WIDE_BATCH).cumsum())
                batch[name] = sf.RaggedArray(words[rng.integers(len(words), size=offsets[-1])], offsets)
            writer.write_batch(batch)


def image_model() -> Any:
    """It takes RGB bytes. Centring and BGR are in the model, where they cost every reader the same."""
    import keras
    from keras import layers

    model = keras.Sequential(
        [
            keras.Input((*SIZE, 3), dtype="uint8"),
            layers.Lambda(lambda rgb: keras.ops.cast(keras.ops.flip(rgb, 3), "float32") - MEAN),
            layers.Conv2D(8, 5, strides=5, activation="relu"),
            layers.Conv2D(16, 3, strides=3, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy")
    return model


def wide_model() -> Any:
    """It takes (batch, column, string) buckets, with -1 for no string. The first weight is for those."""
    import keras
    from keras import ops

    buckets = keras.Input((len(COLUMNS), MOST_STRINGS), dtype="int32")
    firsts = 1 + BUCKETS * np.arange(len(COLUMNS), dtype=np.int32)[:, None]
    ids = ops.where(buckets < 0, 0, buckets + firsts)
    weights = keras.layers.Embedding(1 + len(COLUMNS) * BUCKETS, 1)(ids)
    model = keras.Model(buckets, ops.sum(weights, axis=(1, 2)))
    model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def shards(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.tfrecord")))


def files_by_tf(folder: Path) -> Pipelines:
    import tensorflow as tf

    paths = sorted(folder.glob("files/*/*.jpg"))
    labels = np.array([path.parent.name == "dog" for path in paths], np.int64)

    def load(path: Any, label: Any) -> Any:
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3, ratio=2)
        return tf.cast(tf.image.resize(image, SIZE), tf.uint8), label

    files = tf.data.Dataset.from_tensor_slices((list(map(str, paths)), labels)).shuffle(len(paths))
    images = files.map(load, tf.data.AUTOTUNE, deterministic=False)
    return {"half-size decoding, parallel map": images.batch(IMAGE_BATCH).prefetch(tf.data.AUTOTUNE)}


def records_by_tf(folder: Path) -> Pipelines:
    import tensorflow as tf

    features = {"image": tf.io.FixedLenFeature((), tf.string), "label": tf.io.FixedLenFeature((), tf.int64)}

    def raw_batch(records: Any) -> Any:
        batch = tf.io.parse_example(records, features)
        return tf.reshape(tf.io.decode_raw(batch["image"], tf.uint8), (-1, *SIZE, 3)), batch["label"]

    def one_jpeg(record: Any) -> Any:
        example = tf.io.parse_single_example(record, features)
        return tf.ensure_shape(tf.io.decode_jpeg(example["image"], channels=3), (*SIZE, 3)), example["label"]

    # A small buffer mixes these sorted records badly, but a large one would delay each short epoch.
    raw, jpeg = (tf.data.TFRecordDataset(shards(folder / store)).shuffle(256) for store in ("raw", "jpeg"))
    auto = tf.data.AUTOTUNE
    return {
        "raw pixels, serial map": raw.batch(IMAGE_BATCH).map(raw_batch).prefetch(auto),
        "raw pixels, parallel map": raw.batch(IMAGE_BATCH).map(raw_batch, auto).prefetch(auto),
        "small JPEGs, parallel map": jpeg.map(one_jpeg, auto, deterministic=False)
        .batch(IMAGE_BATCH)
        .prefetch(auto),
    }


def images_by_shardfeed(folder: Path, store: str) -> Pipelines:
    loader = sf.open(folder / store).loader(IMAGE_BATCH, shuffle=True, x="image", y="label")
    return {"raw pixels (store='raw')" if store == "raw" else "small JPEGs (the default)": loader.keras()}


def raw_by_shardfeed(folder: Path) -> Pipelines:
    return images_by_shardfeed(folder, "raw")


def jpeg_by_shardfeed(folder: Path) -> Pipelines:
    return images_by_shardfeed(folder, "jpeg")


def wide_by_tf(folder: Path) -> Pipelines:
    import tensorflow as tf

    features = dict.fromkeys(COLUMNS, tf.io.RaggedFeature(tf.string))
    features["label"] = tf.io.FixedLenFeature((), tf.int64)

    def parse(records: Any) -> Any:
        """Ragged features that are hashed and padded all at once beat sparse ones, column by column."""
        batch = tf.io.parse_example(records, features)
        strings = tf.concat([batch[name].values for name in COLUMNS], 0)
        values = tf.cast(tf.strings.to_hash_bucket_fast(strings, BUCKETS), tf.int32)
        splits = tf.stack([batch[name].row_splits for name in COLUMNS])
        lengths = tf.reshape(splits[:, 1:] - splits[:, :-1], [-1])
        rows = tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
        padded = tf.reshape(rows.to_tensor(-1, shape=(None, MOST_STRINGS)), (len(COLUMNS), -1, MOST_STRINGS))
        return tf.transpose(padded, (1, 0, 2)), batch["label"]

    batches = tf.data.TFRecordDataset(shards(folder / "wide")).shuffle(4 * WIDE_BATCH).batch(WIDE_BATCH)
    return {"whole batches, parallel map": batches.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)}


def wide_by_shardfeed(folder: Path) -> Pipelines:
    def stack(batch: dict[str, Any], rng: Any) -> dict[str, Any]:
        lengths = np.concatenate([batch[name].lengths for name in COLUMNS])
        values = np.concatenate([batch[name].values for name in COLUMNS], dtype=np.int32)
        padded = sf.RaggedArray(values, np.append(0, lengths.cumsum())).pad(MOST_STRINGS, -1)
        buckets = padded.reshape(len(COLUMNS), -1, MOST_STRINGS).swapaxes(0, 1)
        return {"buckets": np.ascontiguousarray(buckets), "label": batch["label"]}

    dataset = sf.open(folder / "wide", dict.fromkeys(COLUMNS, sf.Hashed(BUCKETS)))
    loader = dataset.loader(WIDE_BATCH, shuffle=True, transform=stack, x="buckets", y="label")
    return {"sf.Hashed": loader.keras()}


def wait_share(step: Callable[[Any], Any], data: Any) -> float:
    step(next(iter(data)))  # Tracing is not timed.
    waited, start = 0.0, time.perf_counter()
    asked = start
    for batch in data:
        waited += time.perf_counter() - asked
        float(step(batch)["loss"])
        asked = time.perf_counter()
    return waited / (time.perf_counter() - start)


def fed_by(way: str, build: str, folder: str, steps: int) -> Callable[[], dict[str, Any]]:
    """A contender. `way` and `build` name functions of this module, which make its pipelines and its model."""
    import keras
    import tensorflow as tf

    def epoch_seconds(data: Any, count: int) -> list[float]:
        """After one more epoch, which traces the step and lets tf.data tune itself."""
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
        before = int(model.optimizer.iterations)
        model.fit(data, epochs=count + 1, shuffle=False, verbose=0, callbacks=[clock])
        if (taken := int(model.optimizer.iterations) - before) != steps * (count + 1):
            raise RuntimeError(f"{way} took {taken} steps, not {steps * (count + 1)}.")
        return np.diff(ends).tolist()

    model, pipelines = globals()[build](), globals()[way](Path(folder))
    untuned = tf.data.Options()
    untuned.autotune.enabled = False  # Stopping the tuner can stall the end of an epoch.
    for name, data in list(pipelines.items()):
        if isinstance(data, tf.data.Dataset):
            pipelines[name] = data.apply(tf.data.experimental.assert_cardinality(steps))
            pipelines[f"{name}, no autotuner"] = pipelines[name].with_options(untuned)
    best = next(iter(pipelines))
    if len(pipelines) > 1:
        best = min(pipelines, key=lambda name: sum(epoch_seconds(pipelines[name], 3)))
    step = tf.function(model.train_step, reduce_retracing=True)
    return lambda: {
        "records": steps,
        "pipeline": best,
        "epochs": epoch_seconds(pipelines[best], _EPOCHS_IN_A_ROUND),
        "waiting": wait_share(step, pipelines[best]),
    }


def table(
    ways: dict[str, Callable[[Path], Pipelines]],
    build: Callable[[], Any],
    folder: Path,
    steps: int,
    rounds: int,
) -> None:
    """The first way is the one that the others are held against."""
    contenders = {
        name: Contender("training.fed_by", way=way.__name__, build=build.__name__, folder=folder, steps=steps)
        for name, way in ways.items()
    }
    print("| Fed by | Pipeline | Epoch, median (range) | Steps/s | Speed | Time saved | Waiting for data |")
    print("|---|---|--:|--:|--:|--:|--:|")
    first = None
    for name, measured in in_turn(contenders, rounds).items():
        pipeline, each = measured[0]["pipeline"], [seconds for one in measured for seconds in one["epochs"]]
        waiting = statistics.median(one["waiting"] for one in measured)
        median = statistics.median(each)
        first = first or median
        print(
            f"| {name} | {pipeline} | {median:.2f} s ({min(each):.2f} to {max(each):.2f}) "
            f"| {steps / median:.1f} | {first / median:.2f}x | {1 - median / first:.0%} | {waiting:.0%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image-steps", type=int, default=64, help="batches in an epoch")
    parser.add_argument("--wide-steps", type=int, default=16, help="batches in an epoch")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each way of feeding takes")
    args = parser.parse_args()
    if min(args.image_steps, args.wide_steps) < 2 or args.rounds < 1:
        parser.error("It takes at least two steps and one round.")
    os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")
    with tempfile.TemporaryDirectory() as temporary:
        folder, images, rows = Path(temporary), args.image_steps * IMAGE_BATCH, args.wide_steps * WIDE_BATCH
        make_images(folder, images)
        print(f"Cats and dogs: {images:,} stand-in 500x375 JPEGs, at 150x150 in batches of {IMAGE_BATCH}.")
        print(f"Model: {IMAGE_MODEL}.\n")
        ways = {
            "image files, tf.data": files_by_tf,
            "TFRecords, tf.data": records_by_tf,
            "shardfeed, JPEG": jpeg_by_shardfeed,
            "shardfeed, raw": raw_by_shardfeed,
        }
        table(ways, image_model, folder, args.image_steps, args.rounds)
        make_table(folder, rows)
        print(f"\nWide table: {rows:,} generated rows, in batches of {WIDE_BATCH:,}.\nModel: {WIDE_MODEL}.\n")
        ways = {"TFRecords, tf.data": wide_by_tf, "shardfeed": wide_by_shardfeed}
        table(ways, wide_model, folder, args.wide_steps, args.rounds)


if __name__ == "__main__":
    main()
