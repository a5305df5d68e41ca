"""Each feature through each interface, at two batch sizes and on two sizes of data, worst first.

    python -m benchmarks.interfaces [WORD ...]      only the cases whose names have all these words

| Case | Its yardstick |
|---|---|
| a view or a transform, at batch 1,024 | a plain loader over the same rows, as the feature says |
| anything at batch 32 | the same at batch 1,024 |
| a framework's adapter | the NumPy loader, with each array handed to that framework by hand |
| `tf()` | that, and a step of a tf.data.Dataset that only repeats one batch, since no Dataset can cost less |
| converting | see converting.py |
"""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import shardfeed as sf
from shardfeed import transforms as T

from . import converting
from .cases import Case, Work, ratio
from .harness import WORK, print_header, print_row

FOLDER = WORK / "interfaces"
# The large data passes the buffer, so it is read through windows.
SIZES, BUFFER_BYTES = {"small": 4 << 20, "large": 160 << 20}, 128 << 20
_MOST_SECONDS = 0.3
_WORST_SHOWN = 40


class Data:
    """Datasets of about one size. Each is written once."""

    def __init__(self, folder: Path, size: str) -> None:
        self._folder, self._bytes = folder / size, SIZES[size]

    def stored(self, name: str, make: Callable[[], Any]) -> sf.Dataset:
        folder = self._folder / name
        return sf.open(folder) if (folder / "shardfeed.json").exists() else sf.convert(make(), folder)

    def _dense_columns(self) -> dict[str, np.ndarray]:
        rng, rows = np.random.default_rng(0), self._bytes // 230
        return {"x": rng.random((rows, 32), "float32"), "ids": rng.integers(0, 999, (rows, 16))}

    def dense(self) -> sf.Dataset:
        return self.stored("dense", self._dense_columns)

    def in_place(self) -> sf.Dataset:
        if not (path := self._folder / "dense.npz").exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            np.savez(path, **self._dense_columns())
        return sf.open(path)

    def scalars(self) -> sf.Dataset:
        rng, rows = np.random.default_rng(0), self._bytes // 1700
        return self.stored("scalars", lambda: {f"c{n}": rng.random(rows, "float32") for n in range(100)})

    def tokens(self) -> sf.Dataset:
        def make() -> pa.Table:
            rng = np.random.default_rng(0)
            lengths = rng.lognormal(np.log(60), 0.8, self._bytes // 260).clip(1, 2048).astype("int64")
            return pa.table({"tokens": _lists(lengths, rng.integers(0, 50_000, lengths.sum()))})

        return self.stored("tokens", make)

    def wide(self) -> sf.Dataset:
        def make() -> pa.Table:
            rng, words = np.random.default_rng(0), pa.array([f"word{n:x}" for n in range(50_000)])
            lengths = rng.integers(1, 4, (199, max(self._bytes // 6500, 2048)))
            picks = (rng.integers(0, len(words), each.sum()) for each in lengths)
            return pa.table({f"c{n}": _lists(lengths[n], words.take(one)) for n, one in enumerate(picks)})

        return self.stored("wide", make)

    def series(self, length: int) -> sf.Dataset:
        """So few rows that their windows of this length have the size."""
        return self.dense()[: len(self.dense()) // length].select("x")

    def episodes(self, width: int) -> sf.Dataset:
        """So few that their steps have the size, with a window of this many actions."""

        def make() -> Iterator[dict[str, Any]]:
            rng = np.random.default_rng(0)
            for length in rng.integers(100, 500, max(self._bytes // (300 * (56 + 28 * width)), 1)):
                yield {name: rng.random((length, n), "float32") for name, n in [("state", 14), ("action", 7)]}

        return self.stored(f"episodes {width}", make)


def _lists(lengths: np.ndarray, values: Any) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.r_[0, lengths.cumsum()], values)


class Feature(NamedTuple):
    """`plain` gives the same rows with no view or transform. None if the feature is that already."""

    rows: Callable[[Data], sf.Dataset]
    plain: Callable[[Data], sf.Dataset] | None = None
    options: Mapping[str, Any] = MappingProxyType({})
    is_dense: bool = True  # Every framework takes its batches.


def _fifty(ds: sf.Dataset) -> list[sf.Dataset]:
    return [ds[start:stop] for start, stop in itertools.pairwise(np.linspace(0, len(ds), 51, dtype=int))]


def _doubled(batch: dict, rng: object = None) -> dict:
    return batch | {"x": 2 * batch["x"]}


def _windows(data: Data) -> sf.Dataset:
    return data.series(16).windows(16)


def _steps(data: Data, width: int = 16) -> sf.Dataset:
    return data.episodes(width).steps(["state", "action"], {"action": range(16)})


def _stored_windows(data: Data) -> sf.Dataset:
    return data.stored("windows", lambda: _windows(data))


def _stored_steps(data: Data) -> sf.Dataset:
    return data.stored("steps", lambda: _steps(data))


_PAD = {"transform": T.Pad("tokens")}
FEATURES = {
    "dense": Feature(Data.dense),
    "100 scalars": Feature(Data.scalars),
    "ragged": Feature(Data.tokens, is_dense=False),
    "wide strings": Feature(Data.wide, is_dense=False),
    "in place": Feature(Data.in_place, Data.dense),
    "split": Feature(lambda data: data.dense().split(0.9, 0.1)[0], Data.dense),
    "sample": Feature(lambda data: data.dense().sample(np.arange(len(data.dense())) % 3 + 1), Data.dense),
    "join": Feature(lambda data: data.dense().select("x").join(data.dense().select("ids")), Data.dense),
    "map": Feature(lambda data: data.dense().map(_doubled, "x"), Data.dense),
    "mix of 50": Feature(lambda data: sf.mix(_fifty(data.dense()), range(50, 100)), Data.dense),
    "mix of 50 maps": Feature(
        lambda data: sf.mix([part.map(_doubled, "x") for part in _fifty(data.dense())]), Data.dense
    ),
    "windows": Feature(_windows, _stored_windows),
    "steps": Feature(_steps, _stored_steps),
    # When they are large, these two pass the buffer, and each row is read by itself.
    "windows of a long series": Feature(lambda data: data.series(1).windows(16), _stored_windows),
    "steps of many episodes": Feature(lambda data: _steps(data, 1), _stored_steps),
    "Standardize": Feature(Data.dense, Data.dense, {"transform": T.Standardize("x", 0.5, 0.3)}),
    "a function": Feature(Data.dense, Data.dense, {"transform": _doubled}),
    "Pad": Feature(Data.tokens, Data.tokens, _PAD),
    "buckets with Pad": Feature(Data.tokens, Data.tokens, _PAD | {"bucket_by": "tokens"}),
    "pack": Feature(lambda data: data.tokens().pack("tokens", 256, split=True), Data.tokens),
    "global pack": Feature(
        lambda data: data.tokens().pack("tokens", 256, split=True), Data.tokens, {"global_batch_size": True}
    ),
}


def _loader(ds: sf.Dataset, batch_size: int, options: Mapping[str, Any]) -> Any:
    size = {"global_batch_size" if "global_batch_size" in options else "batch_size": batch_size}
    return ds.loader(shuffle=True, **{"buffer_bytes": BUFFER_BYTES, **options, **size})


def _epoch(
    batches: Iterable[Any], steps: int, weight: int = 1, use: Callable[[Any], Any] | None = None
) -> Work:
    """It counts in millionths of an epoch, times `weight`. One that takes long is cut short."""

    def work() -> int:
        end, taken = time.process_time() + _MOST_SECONDS, 0
        for taken, _ in enumerate(batches if use is None else map(use, batches), 1):
            if taken % 256 == 0 and time.process_time() > end:
                break
        return taken * weight * 1_000_000 // steps

    return work


def _by_hand(convert: Callable[[np.ndarray], Any]) -> Callable[[dict], Any]:
    def column(values: Any) -> Any:
        if isinstance(values, np.ndarray):
            return convert(values)
        if isinstance(values.dtype, type):
            return values.tolist()
        return convert(values.values), convert(values.offsets)

    return lambda batch: {name: column(values) for name, values in batch.items()}


def _torch() -> tuple[Callable[[Any], Iterable[Any]], Callable[[np.ndarray], Any]]:
    import torch

    return lambda loader: loader.torch(), torch.from_numpy


def _jax() -> tuple[Callable[[Any], Iterable[Any]], Callable[[np.ndarray], Any]]:
    import jax

    return lambda loader: loader.jax(), jax.device_put


def _tf() -> tuple[Callable[[Any], Iterable[Any]], Callable[[np.ndarray], Any]]:
    import tensorflow as tf

    return lambda loader: loader.tf(), tf.constant


class _Indexed:
    """As Keras goes through a PyDataset."""

    def __init__(self, loader: Any) -> None:
        self._dataset = loader.keras()

    def __iter__(self) -> Iterator[Any]:
        self._dataset.on_epoch_begin()
        for number in range(len(self._dataset)):
            yield self._dataset[number][0]
        self._dataset.on_epoch_end()


def _keras() -> tuple[Callable[[Any], Iterable[Any]], Callable[[np.ndarray], Any]]:
    """On JAX, whose trainer moves arrays this way. `convert_to_tensor` would compile for each new shape."""
    import jax

    return _Indexed, jax.device_put


INTERFACES = {"torch()": _torch, "jax()": _jax, "tf()": _tf, "keras()": _keras}


def _numpy_case(feature: Feature, batch_size: int, size: str, folder: Path) -> tuple[Work, Work]:
    data = Data(folder, size)
    ours = _loader(rows := feature.rows(data), batch_size, feature.options)
    if batch_size < 1024 or feature.plain is None:
        other = _loader(rows, 1024, feature.options)
        return _epoch(ours, len(ours)), _epoch(other, len(other))
    other = _loader(plain := feature.plain(data), 1024, {})
    # A packed epoch holds the same tokens in fewer rows. Any other is counted by its rows.
    weights = (1, 1) if "tokens/segment" in rows.schema else (len(rows), len(plain))
    return _epoch(ours, len(ours), weights[0]), _epoch(other, len(other), weights[1])


def _framework_case(
    feature: Feature, interface: str, batch_size: int, size: str, folder: Path
) -> tuple[Work, Work]:
    adapt, convert = INTERFACES[interface]()
    rows = feature.rows(Data(folder, size))
    ours, other = (_loader(rows, batch_size, feature.options) for _ in range(2))
    # Keras makes the tensors itself, from whatever it is given.
    use = _by_hand(convert)
    ours_work = _epoch(adapt(ours), len(ours), use=use if interface == "keras()" else None)
    if interface == "tf()":
        repeated = iter(other.tf().take(1).cache().repeat())
        next(repeated), next(repeated)  # After these, its loader has stopped.
        return ours_work, _epoch(other, len(other), use=lambda batch: (use(batch), next(repeated)))
    return ours_work, _epoch(other, len(other), use=use)


def _data_loader_case(batch_size: int, size: str, folder: Path) -> tuple[Work, Work]:
    """Against the same DataLoader over arrays in memory."""
    from torch.utils.data import DataLoader, StackDataset

    ds = Data(folder, size).dense()
    loaders = [
        DataLoader(one, batch_size, shuffle=True) for one in (ds, StackDataset(**ds.read(slice(None))))
    ]
    return _epoch(loaders[0], len(loaders[0])), _epoch(loaders[1], len(loaders[1]))


def cases() -> Iterator[Case]:
    yield from converting.CASES
    for size, batch_size in itertools.product(SIZES, (32, 1024)):
        for name, feature in FEATURES.items():
            if batch_size < 1024 or feature.plain is not None:
                make = functools.partial(_numpy_case, feature, batch_size, size)
                yield Case(f"{name}, NumPy, batch {batch_size}", size, make)
            for interface in INTERFACES if feature.is_dense else ("torch()", "tf()"):
                make = functools.partial(_framework_case, feature, interface, batch_size, size)
                yield Case(f"{name}, {interface}, batch {batch_size}", size, make)
        yield Case(
            f"DataLoader(ds), batch {batch_size}",
            size,
            functools.partial(_data_loader_case, batch_size, size),
        )


def section(*words: str) -> dict[str, float]:
    os.environ |= {
        "KERAS_BACKEND": "jax",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "SHARDFEED_CACHE": str(WORK / "cache"),
    }
    warnings.simplefilter("ignore", sf.ShardfeedWarning)  # Of mixing, which small buffers bring.
    chosen = [case for case in cases() if all(word in f"{case.name} {case.size}" for word in words)]
    results = sorted(((ratio(*case.make(FOLDER)), case.name, case.size) for case in chosen), reverse=True)
    print_header("CPU time against the yardstick", ["Times", "Case", "Data"])
    for times, name, size in results if words else results[:_WORST_SHOWN]:
        print_row([f"{times:.1f}", name, size])
    over = sum(times > 3 for times, _, _ in results)
    print(
        f"\n{over} of {len(results)} cases are over 3 times. The median is {results[len(results) // 2][0]:.1f}."
    )
    if not words:
        shutil.rmtree(FOLDER)
    return {}


if __name__ == "__main__":
    section(*sys.argv[1:])
