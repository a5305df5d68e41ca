"""The ImageNet training recipe beside its peers, and the simple transforms beside a copy.

Every contender takes a random resized crop to 224 and a random flip, and gives shuffled uint8 batches.
The peers' environment imports this too, so each contender imports its own library.
"""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .harness import (
    PEERS_PYTHON,
    SUMMARY_HEADER,
    WORK,
    Contender,
    Unavailable,
    in_turn,
    once,
    print_header,
    print_row,
    rate,
    summary,
)
from .workloads import files_of, photographs

BATCH, SIDE, SCALE, RATIO = 64, 224, (0.08, 1.0), (3 / 4, 4 / 3)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FOLDER = WORK / "photographs"
_ROUND_SECONDS = 1.5


def _contender(batches: Iterator[Any]) -> Callable[[], dict[str, Any]]:
    first = np.asarray(next(batches))
    assert first.dtype == np.uint8 and sorted(first.shape) == [3, BATCH, SIDE, SIDE] and first.std() > 20

    def count(seconds: float) -> int:
        end, records = time.perf_counter() + seconds, 0
        while time.perf_counter() < end:
            records += len(next(batches))
        return records

    def run() -> dict[str, Any]:
        return {"records": count(_ROUND_SECONDS)}

    run.prepare = lambda: count(0.4)  # Uses up what was read ahead while the others ran.
    return run


def _epochs(loader: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def ours() -> Callable[[], dict[str, Any]]:
    import shardfeed as sf
    from shardfeed import transforms as T

    recipe = [T.RandomResizedCrop("image", SIDE, SCALE, RATIO), T.RandomFlip("image")]
    ds = sf.open(files_of("jpeg"), {"image": sf.Image()})
    return _contender(
        images
        for images, _ in _epochs(ds.loader(BATCH, shuffle=True, transform=recipe, x="image", y="label"))
    )


def tf_data() -> Callable[[], dict[str, Any]]:
    """As in TensorFlow's own ResNet input, with its quicker decoding and its resize that does not antialias."""
    import tensorflow as tf

    features = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def decode(record: Any) -> Any:
        parsed = tf.io.parse_single_example(record, features)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(parsed["image"]),
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            aspect_ratio_range=RATIO,
            area_range=SCALE,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(parsed["image"], tf.concat([corner[:2], size[:2]], 0), channels=3)
        image = tf.cast(tf.image.resize(image, (SIDE, SIDE)), tf.uint8)
        return tf.image.random_flip_left_right(image), parsed["label"]

    records = tf.data.TFRecordDataset(files_of("jpeg")).repeat().shuffle(1000)
    batches = records.map(decode, tf.data.AUTOTUNE, deterministic=False).batch(BATCH).prefetch(4)
    return _contender(images for images, _ in batches)


def dali() -> Callable[[], dict[str, Any]]:
    from nvidia.dali import fn, pipeline_def, tfrecord, types

    fixed, files = tfrecord.FixedLenFeature, files_of("jpeg")
    features = {"image": fixed((), tfrecord.string, ""), "label": fixed([1], tfrecord.int64, -1)}

    @pipeline_def(batch_size=BATCH, num_threads=os.cpu_count(), device_id=None)
    def pipeline() -> tuple[Any, ...]:
        indexes = [file + ".idx" for file in files]
        batch = fn.readers.tfrecord(path=files, index_path=indexes, features=features, random_shuffle=True)
        image = fn.decoders.image_random_crop(
            batch["image"], output_type=types.RGB, random_area=SCALE, random_aspect_ratio=RATIO
        )
        # A negative size mirrors within the resize, which is quicker than fn.flip after it.
        width = SIDE * (1.0 - 2.0 * fn.random.coin_flip())
        return fn.resize(image, resize_x=width, resize_y=SIDE), batch["label"]

    running = pipeline()
    return _contender(running.run()[0] for _ in itertools.count())


class _Files:
    """torchvision reads no TFRecords, so it gets the same photographs as files."""

    def __init__(self) -> None:
        from torchvision.transforms import v2

        self._paths = photograph_files() * 24
        self._recipe = v2.Compose([v2.RandomResizedCrop(SIDE, SCALE, RATIO), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        from torchvision.io import decode_image

        return self._recipe(decode_image(str(self._paths[row]), "RGB")), row % 2


def torchvision() -> Callable[[], dict[str, Any]]:
    """With tensors, which its guide gives as the quick way, and a process for each core."""
    from torch.utils.data import DataLoader

    loader = DataLoader(_Files(), BATCH, shuffle=True, num_workers=os.cpu_count(), persistent_workers=True)
    return _contender(images for images, _ in _epochs(loader))


def photograph_files() -> list[Path]:
    """The photographs as files. They are written when first asked for, and so are their TFRecords."""
    if not Path(files_of("jpeg")[-1] + ".idx").exists():
        once("workloads.write", workload="jpeg")
    if not _FOLDER.exists():
        _FOLDER.mkdir()
        for number, data in enumerate(photographs(256)):
            (_FOLDER / f"{number}.jpg").write_bytes(data)
    return sorted(_FOLDER.iterdir())


def recipe() -> dict[str, float]:
    photograph_files()
    contenders = {"shardfeed": Contender("recipes.ours"), "tf.data": Contender("recipes.tf_data")}
    for name in ("DALI", "torchvision"):
        try:
            contenders[name] = Contender(f"recipes.{name.lower()}", PEERS_PYTHON)
        except (Unavailable, FileNotFoundError) as error:
            print(f"{name} is left out: {str(error).strip().splitlines()[-1]}")
    results = in_turn(contenders)
    best = max(rate(rounds) for name, rounds in results.items() if name != "shardfeed")
    print_header(
        f"random resized crop to {SIDE} and flip, batch {BATCH}",
        ["Contender", *SUMMARY_HEADER, "Against the best peer"],
    )
    for name, rounds in results.items():
        print_row([name, *summary(rounds), f"{rate(rounds) / best:.2f}x"])
    print("\ntorchvision's CPU time and memory leave out its worker processes.")
    return {name: rate(rounds) for name, rounds in results.items()}


def transforms() -> dict[str, float]:
    """On one thread. Each copy goes to memory that is in use already, which is its best case."""
    from shardfeed import transforms as T

    rng = np.random.default_rng(0)
    batch = {"image": rng.integers(0, 256, (BATCH, SIDE, SIDE, 3), np.uint8)}
    small, wide = np.ones_like(batch["image"]), np.ones(batch["image"].shape, np.float32)
    works: dict[str, Callable[..., Any]] = {
        "a copy as uint8": lambda *_: np.copyto(small, batch["image"]),
        "RandomFlip": T.RandomFlip("image"),
        "a copy as float32": lambda *_: np.copyto(wide, batch["image"]),
        "Standardize": T.Standardize("image", [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]),
        "Normalize, channels first": T.Normalize("image", MEAN, STD, channels_first=True),
        "ColorJitter, all four": T.ColorJitter("image", 0.4, 0.4, 0.4, 0.1),
    }
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for _, (name, work) in itertools.product(range(15), works.items()):
        start = time.perf_counter()
        work(batch, rng)
        seconds[name].append((time.perf_counter() - start) / BATCH)
    print_header(f"transforms of {SIDE}x{SIDE} pictures", ["Work", "µs/picture"])
    for name, times in seconds.items():
        print_row([name, f"{statistics.median(times) * 1e6:.0f}"])
    return {name: 1 / statistics.median(times) for name, times in seconds.items()}
