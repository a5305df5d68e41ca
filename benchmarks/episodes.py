"""Shuffled steps of DROID-shaped episodes: two of three 320x180 cameras, and the next 16 actions."""

from __future__ import annotations

import io
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .harness import SUMMARY_HEADER, WORK, Contender, in_turn, once, print_header, print_row, rate, summary

FOLDER = WORK / "episodes"
SHARDS, EPISODES_IN_A_SHARD, BATCH_SIZE, ACTIONS, BUFFER_STEPS = 8, 4, 128, 16, 100_000
CAMERAS = [
    f"steps/observation/{name}_left" for name in ("exterior_image_1", "wrist_image", "exterior_image_2")
]
USED = [*CAMERAS[:2], "steps/action"]
VECTORS = {"action": 7, "reward": 1, "discount": 1, "observation/joint_position": 7}
VECTORS |= {
    f"action_dict/{name}": 6 for name in ("cartesian_position", "cartesian_velocity", "joint_velocity")
}
ROUND_SECONDS = 2.0


def files(folder: Path = FOLDER) -> list[str]:
    return sorted(map(str, folder.glob("*.tfrecord")))


def write() -> Callable[[], int]:
    """Episodes of 200 to 400 steps, about 20 MB each. The frames are cut from scikit-learn's photographs."""
    import tensorflow as tf
    from PIL import Image
    from sklearn.datasets import load_sample_images

    from .workloads import serialized

    rng, photos, frames = np.random.default_rng(0), load_sample_images().images, []
    for number in range(500):
        top, left, output = rng.integers(0, 247), rng.integers(0, 320), io.BytesIO()
        Image.fromarray(photos[number % 2][top : top + 180, left : left + 320]).save(
            output, "JPEG", quality=92
        )
        frames.append(output.getvalue())

    def episode(length: int) -> dict[str, Any]:
        record = {name: [frames[n] for n in rng.integers(0, len(frames), length)] for name in CAMERAS}
        record |= {f"steps/{name}": rng.random(length * size, np.float32) for name, size in VECTORS.items()}
        record["steps/is_last"] = (np.arange(length) == length - 1).astype(np.int64)
        record["steps/language_instruction"] = [b"Put the marker in the cup"] * length
        return record | {"episode_metadata/file_path": [b"success/%d/trajectory.h5" % length]}

    def run() -> int:
        FOLDER.mkdir(parents=True, exist_ok=True)
        for shard in range(SHARDS):
            with tf.io.TFRecordWriter(str(FOLDER / f"{shard}.tfrecord")) as writer:
                for length in rng.integers(200, 400, EPISODES_IN_A_SHARD):
                    writer.write(serialized(episode(length)))
        return SHARDS * EPISODES_IN_A_SHARD

    return run


def steps(folder: Path = FOLDER, decoded: bool = True) -> Any:
    import shardfeed as sf

    features = dict.fromkeys(CAMERAS, sf.VarLen(sf.Image((180, 320)) if decoded else "bytes"))
    features |= {f"steps/{name}": sf.VarLen("float32", shape=(size,)) for name, size in VECTORS.items()}
    return sf.open(files(folder), features).steps("steps", {"steps/action": range(ACTIONS)}).select(*USED)


def _rounds(batches: Iterator[Any], **extra: Any) -> Callable[[], dict[str, Any]]:
    def timed(seconds: float) -> int:
        end, count = time.perf_counter() + seconds, 0
        while time.perf_counter() < end:
            count += len(next(batches)["steps/action"])
        return count

    def run() -> dict[str, Any]:
        return {"records": timed(ROUND_SECONDS), **extra}

    run.prepare = lambda: timed(0.5)  # Uses up what was read ahead while the other contender ran.
    return run


def ours() -> Callable[[], dict[str, Any]]:
    loader = steps().loader(BATCH_SIZE, shuffle=True)
    return _rounds(itertools.chain.from_iterable(itertools.repeat(loader)))


def tf_data() -> Callable[[], dict[str, Any]]:
    """The fastest of several pipelines, by a trial of each with a small buffer. Filling the real one is free."""
    import tensorflow as tf

    auto = tf.data.AUTOTUNE
    features = dict.fromkeys(CAMERAS[:2], tf.io.FixedLenSequenceFeature([], tf.string, True))
    features["steps/action"] = tf.io.FixedLenSequenceFeature([7], tf.float32, True)

    def parse(record: Any) -> Any:
        episode = tf.io.parse_single_example(record, features)
        length = tf.shape(episode["steps/action"])[0]
        ahead = tf.minimum(tf.range(length)[:, None] + tf.range(ACTIONS), length - 1)
        return episode | {"steps/action": tf.gather(episode["steps/action"], ahead)}

    def decode(step: Any) -> Any:
        return step | {name: tf.io.decode_jpeg(step[name], 3) for name in CAMERAS[:2]}

    def pipeline(readers: int | None, sliced: bool, calls: int, buffer: int) -> Any:
        episodes = tf.data.TFRecordDataset(files(), num_parallel_reads=readers).repeat()
        episodes = episodes.map(parse, readers)
        encoded = episodes.flat_map(tf.data.Dataset.from_tensor_slices) if sliced else episodes.unbatch()
        return encoded.shuffle(buffer).map(decode, calls, deterministic=False).batch(BATCH_SIZE).prefetch(2)

    pipelines = {
        "one reader, unbatch": (None, False, auto),
        "one reader, flat_map": (None, True, auto),
        "two readers, unbatch": (2, False, auto),
        "one reader, unbatch, 4 decodes a core": (None, False, 4 * os.cpu_count()),
    }

    def trial(name: str) -> float:
        batches = iter(pipeline(*pipelines[name], 300))
        next(batches)
        start = time.perf_counter()
        for _ in range(8):
            next(batches)
        return time.perf_counter() - start

    first = next(iter(tf.data.TFRecordDataset(files()).map(parse).unbatch().map(decode).batch(400)))
    np.savez(WORK / "first_steps.npz", *(first[name].numpy()[::8] for name in USED))
    best = min(pipelines, key=trial)
    batches = iter(pipeline(*pipelines[best], BUFFER_STEPS))
    next(batches)
    return _rounds(batches, pipeline=best)


def _expect_same_values() -> None:
    batch = steps().read(range(0, 400, 8))
    with np.load(WORK / "first_steps.npz") as theirs:
        *cameras, actions = theirs.values()
    assert np.array_equal(actions, batch["steps/action"]), "tf.data and shardfeed disagree on the actions"
    for name, frames in zip(USED, cameras, strict=False):
        error = np.abs(frames.astype(np.int16) - batch[name]).mean()
        assert error < 2, f"tf.data and shardfeed disagree on {name}"


def _read_for_each_used() -> float:
    """Every byte that an epoch asks the kernel for, the index's too, against those of the values served."""

    def bytes_read() -> int:
        return int(Path("/proc/self/io").read_text().split()[1])

    loader, before, used = steps(decoded=False).loader(BATCH_SIZE, shuffle=True), bytes_read(), 0
    for batch in loader:
        used += batch["steps/action"].nbytes + sum(len(batch[name].data) for name in CAMERAS[:2])
    return (bytes_read() - before) / used


def first_batch(folder: Path, state: dict[str, Any] | None) -> float:
    """The seconds that a whole process takes to import, open and get a batch, with the indexes cached."""
    script = (
        "import json, pathlib, sys; from benchmarks.episodes import BATCH_SIZE, steps\n"
        "loader = steps(pathlib.Path(sys.argv[1])).loader(BATCH_SIZE, shuffle=True)\n"
        "if state := json.loads(sys.argv[2]): loader.load_state_dict(state)\n"
        "next(iter(loader))"
    )
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", script, folder, json.dumps(state)], check=True, cwd=Path(__file__).parents[1]
    )
    return time.perf_counter() - start


def section() -> dict[str, float]:
    if len(files()) < SHARDS:
        once("episodes.write")
    results = in_turn({"shardfeed": Contender("episodes.ours"), "tf.data": Contender("episodes.tf_data")}, 3)
    _expect_same_values()
    print_header(f"episodes, batch {BATCH_SIZE}", ["Contender", *SUMMARY_HEADER, "Against tf.data"])
    for name, rounds in results.items():
        label = f"{name} ({rounds[0]['pipeline']})" if "pipeline" in rounds[0] else name
        print_row([label, *summary(rounds), f"{rate(rounds) / rate(results['tf.data']):.2f}x"])
    loader = steps().loader(BATCH_SIZE, shuffle=True)
    for _ in itertools.islice(loader, 20):
        pass
    print_header("episodes, once indexed", ["Figure", "shardfeed"])
    for label, state in (("first batch", None), ("resume", loader.state_dict())):
        seconds = statistics.median(first_batch(FOLDER, state) for _ in range(3))
        print_row([f"{label}, as a whole process", f"{seconds:.2f} s"])
    if sys.platform == "linux":
        print_row(["bytes read, against those used", f"{_read_for_each_used():.3f}x"])
    return {name: rate(rounds) for name, rounds in results.items()}


def link(folder: Path, gigabytes: float) -> None:
    """Hard links to the same shards: everything is as at that size, except the page cache."""
    if len(files()) < SHARDS:
        once("episodes.write")
    folder.mkdir(parents=True)
    shard_bytes = statistics.mean(map(os.path.getsize, files()))
    for number in range(round(gigabytes * 1e9 / shard_bytes)):
        os.link(files()[number % SHARDS], folder / f"{number}.tfrecord")


def index(folder: str) -> Callable[[], int]:
    return lambda: len(steps(Path(folder)))


def shuffled(folder: str, count: int) -> Callable[[], dict[str, Any]]:
    """For `make bench-full`: memory as an epoch goes on, and then a start and a resume in new processes."""
    from .harness import peak_bytes

    def run() -> dict[str, Any]:
        start, loader = time.perf_counter(), steps(Path(folder)).loader(BATCH_SIZE, shuffle=True)
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        peaks = [peak_bytes() / 2**20 for _ in itertools.islice(batches, count)]
        seconds = time.perf_counter() - start
        first, resumed = (first_batch(Path(folder), state) for state in (None, loader.state_dict()))
        note = (
            f"{peaks[count // 10]:.0f} MiB after a tenth; first batch {first:.2f} s, resume {resumed:.2f} s"
        )
        return {"records": count * BATCH_SIZE, "seconds": seconds, "note": note}

    return run
