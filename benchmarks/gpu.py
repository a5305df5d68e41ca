"""Whether shardfeed keeps a GPU and many cores busy: `python -m benchmarks.gpu [SECTION ...]`.

It needs torch with CUDA, torchvision, Keras and JAX in one environment, and skips without a GPU. With
BENCH_DEVICE=cpu it runs a few steps of each section on the processor, which shows only that it works.
"""

from __future__ import annotations

import io
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

import shardfeed as sf
from shardfeed import transforms as T

from . import ours
from .harness import WORK, print_header, print_row, rounded
from .workloads import dense_arrays, photographs

DEVICE = os.environ.get("BENCH_DEVICE", "cuda")
ON_GPU = DEVICE != "cpu"
SECONDS = 8.0 if ON_GPU else 0.2
PICTURES, PICTURE_BATCH = (8192, 256) if ON_GPU else (16, 2)
CORES = len(os.sched_getaffinity(0))
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CROP = [T.RandomResizedCrop("image", 224), T.RandomFlip("image")]


def stored(name: str, make: Callable[[], Any], **features: sf.Spec) -> sf.Dataset:
    folder = WORK / f"{DEVICE}-{name}"
    if not (folder / "shardfeed.json").exists():
        sf.convert(make(), folder, overwrite=True)
    return sf.open(folder, features)


def pictures(**features: sf.Spec) -> sf.Dataset:
    def make() -> dict:
        files = list(itertools.islice(itertools.cycle(list(photographs(min(PICTURES, 256)))), PICTURES))
        return {"image": files, "label": np.arange(PICTURES) % 1000}

    return stored("pictures", make, **features)


def dense() -> sf.Dataset:
    return stored("dense", lambda: dense_arrays(6_000_000 if ON_GPU else 20_000))


def floats() -> sf.Dataset:
    shape = (PICTURES // 2, 256, 256, 1)
    return stored("floats", lambda: {"image": np.ones(shape, "float32"), "label": np.arange(shape[0]) % 4})


def endless(batches: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(batches))


def per_second(batches: Iterable[Any], step: Callable[[Any], object] = id) -> float:
    """Steps, once warm, and counted only when the device has finished them."""
    stream = endless(batches)
    for seconds in (SECONDS / 4, SECONDS):
        started, count = time.perf_counter(), 0
        while not count or time.perf_counter() - started < seconds:
            step(next(stream))
            count += 1
        if ON_GPU:
            torch.cuda.synchronize()
    return count / (time.perf_counter() - started)


def threads() -> None:
    counts = [count for count in (1, 2, 4, 8, 16) if count <= CORES]
    print_header("Records a second, by threads", ["Workload", *map(str, counts), "Most against one"])
    workloads = {
        "recipe": (pictures(image=sf.Image()), PICTURE_BATCH, CROP),
        "dense": (dense(), 1024, None),
        "float pictures": (floats(), PICTURE_BATCH, None),
    }
    for name, size in (("sparse", 1024), ("wide", 1024), ("raw", 64)):
        if (WORK / name).exists():  # `make bench` has written it.
            workloads[name] = ours.dataset(name), size, None
    for name, (ds, size, transform) in workloads.items():
        loaders = (
            ds.loader(size, shuffle=True, drop_last=True, transform=transform, threads=n) for n in counts
        )
        rates = [size * per_second(loader) for loader in loaders]
        print_row([name, *map(rounded, rates), f"{rates[-1] / rates[0]:.1f}x"])


class Files(torch.utils.data.Dataset):
    """The same pictures for torchvision, from memory."""

    def __init__(self) -> None:
        from torchvision.transforms import v2

        self._files = pictures().column("image").tolist()
        self._recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        from PIL import Image

        return self._recipe(Image.open(io.BytesIO(self._files[index])).convert("RGB")), index % 1000


def trainer(model: torch.nn.Module, prepare: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Any], None]:
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters(), 0.01, momentum=0.9)

    def step(batch: Any) -> None:
        x, y = (tensor.to(DEVICE, non_blocking=True) for tensor in batch)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            loss = torch.nn.functional.cross_entropy(model(prepare(x)), y if y.ndim == 1 else y.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def fed(ds: sf.Dataset, size: int, **options: Any) -> Any:
    return ds.loader(size, shuffle=True, drop_last=True, **options).torch(pin_memory=ON_GPU, device=DEVICE)


def training() -> None:
    import torchvision

    mean, std = (255 * torch.tensor(values, device=DEVICE)[:, None, None] for values in (MEAN, STD))

    def normalized(x: torch.Tensor) -> torch.Tensor:
        x = x.permute(0, 3, 1, 2) if x.shape[-1] == 3 else x.contiguous(memory_format=torch.channels_last)
        return (x - mean) / std

    our_pictures = fed(pictures(image=sf.Image()), PICTURE_BATCH, transform=CROP, x="image", y="label")
    theirs = torch.utils.data.DataLoader(
        Files(),
        PICTURE_BATCH,
        True,
        num_workers=CORES,
        pin_memory=ON_GPU,
        drop_last=True,
        persistent_workers=True,
    )
    print_header("Steps a second", ["Model", "A batch that stays", "shardfeed", "torchvision"])
    print_row(["none", "", f"{per_second(our_pictures):.1f}", f"{per_second(theirs):.1f}"])
    layers = torch.nn.Linear(32, 256), torch.nn.ReLU(), torch.nn.Linear(256, 16)
    jobs = {
        "dense": (
            trainer(torch.nn.Sequential(*layers), torch.Tensor.float),
            [fed(dense(), 1024, x="x", y="y")],
        )
    }
    for name in ("resnet18", "resnet50"):
        model = torchvision.models.get_model(name).to(memory_format=torch.channels_last)
        jobs[name] = trainer(model, normalized), [our_pictures, theirs]
    for name, (step, feeds) in jobs.items():
        limit = per_second([next(iter(feeds[0]))], step)
        print_row([name, f"{limit:.1f}", *(f"{per_second(feed, step) / limit:.0%}" for feed in feeds)])


def keras_cnn() -> None:
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    ds, size = floats(), PICTURE_BATCH // 2
    convolutions = [keras.layers.Conv2D(width, 3, 2, activation="relu") for width in (16, 32, 64)]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(4, activation="softmax")]
    model = keras.Sequential([keras.Input((256, 256, 1)), *convolutions, *head])
    model.compile("adam", "sparse_categorical_crossentropy")
    feeds = {
        "arrays in memory": {"x": ds.column("image"), "y": ds.column("label"), "batch_size": size},
        "shardfeed": {"x": ds.loader(size, shuffle=True, x="image", y="label").keras()},
    }
    print_header("A Keras CNN on float pictures", ["Fed by", "Pictures/s"])
    for name, feed in feeds.items():
        epochs = per_second([feed], lambda feed: model.fit(**feed, verbose=0))
        print_row([name, rounded(epochs * len(ds))])


def transfers() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    ds = floats().select("image")
    host = torch.from_numpy(ds.read(range(PICTURE_BATCH))["image"])
    host, target = host.pin_memory() if ON_GPU else host, torch.empty_like(host, device=DEVICE)
    link = per_second([host], lambda batch: target.copy_(batch, non_blocking=True))
    loader = ds.loader(PICTURE_BATCH, shuffle=True, drop_last=True)
    rates = {
        "the link, from pinned memory": link,
        "torch()": per_second(fed(ds, PICTURE_BATCH)),
        "jax()": per_second(loader.jax(), jax.block_until_ready),
    }
    print_header("Large records to the device", ["Way", "GB/s", "Of the link"])
    for name, batches in rates.items():
        print_row([name, f"{batches * host.nbytes / 1e9:.1f}", f"{batches / link:.0%}"])


def decoding() -> None:
    """The recipe with torchvision's JPEG decoder, which on a GPU is nvJPEG, beside ours on the processor."""
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms import v2

    recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    def on_device(files: sf.BytesArray) -> torch.Tensor:
        encoded = torch.from_numpy(files.data).split(np.diff(files.offsets).tolist())
        return torch.stack([recipe(one) for one in decode_jpeg(list(encoded), ImageReadMode.RGB, DEVICE)])

    print_header("Crops a second, on the device", ["Threads", "Decoded by shardfeed", "By torchvision"])
    for count in dict.fromkeys((CORES, max(CORES // 4, 1))):
        crops = fed(pictures(image=sf.Image()), PICTURE_BATCH, transform=CROP, x="image", threads=count)
        files = pictures().loader(PICTURE_BATCH, shuffle=True, drop_last=True, x="image", threads=count)
        rates = per_second(crops), per_second(files, on_device)
        print_row([count, *(rounded(PICTURE_BATCH * rate) for rate in rates)])


SECTIONS = {
    "threads": threads,
    "training": training,
    "keras": keras_cnn,
    "transfers": transfers,
    "decoding": decoding,
}


def main(names: list[str]) -> None:
    if ON_GPU and not torch.cuda.is_available():
        print("Skipped: PyTorch finds no GPU.")
        return
    if unknown := set(names) - SECTIONS.keys():
        sys.exit(f"No section {', '.join(unknown)}. There are: {', '.join(SECTIONS)}.")
    WORK.mkdir(parents=True, exist_ok=True)
    for name in names or SECTIONS:
        SECTIONS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
