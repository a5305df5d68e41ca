"""Whether the fused recipe trains as well as torchvision's: test accuracy of a small CNN on Fashion-MNIST.

Both take a padded crop, a flip, TrivialAugment, normalising and erasing. So short a run gains nothing from them,
and the row without any shows how much they matter. The data is Debian's dataset-fashion-mnist.
The peers' environment imports this too, so each contender imports its own library.
"""

from __future__ import annotations

import gzip
import itertools
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .harness import PEERS_PYTHON, WORK, Contender, Unavailable, in_turn, print_header, print_row

DATA = Path("/usr/share/datasets/fashion-mnist")
ROWS, BATCH, EPOCHS, SEEDS = 10_000, 100, 3, 3
SIDE, PADDING, MEAN, STD, ERASING_CHANCE = 28, 2, 0.286, 0.353, 0.25

Run = Callable[[], dict[str, Any]]


def read_part(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images as rows of bytes, and their labels."""

    def values(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header_bytes)

    labels = values(f"{part}-labels-idx1-ubyte.gz", 8).astype(np.int64)
    return values(f"{part}-images-idx3-ubyte.gz", 16).reshape(len(labels), -1), labels


def _contender(loader_for: Callable[[int], Iterable[Any]]) -> Run:
    """Each round trains a new model, with the next seed."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    seeds, (test_images, test_labels) = itertools.count(), read_part(DATA, "t10k")
    test_x = (torch.tensor(test_images).reshape(-1, 1, SIDE, SIDE) / 255 - MEAN) / STD

    def run() -> dict[str, Any]:
        torch.manual_seed(seed := next(seeds))
        model = nn.Sequential(
            *(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 5 * 5, 128), nn.ReLU(), nn.Linear(128, 10)),
        )
        optimizer, loader = torch.optim.Adam(model.parameters()), loader_for(seed)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, EPOCHS * ROWS // BATCH)
        losses = []
        for images, labels in itertools.chain.from_iterable([loader] * EPOCHS):
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        with torch.no_grad():
            accuracy = float((model(test_x).argmax(1).numpy() == test_labels).mean())
        return {
            "records": EPOCHS * ROWS,
            "accuracy": accuracy,
            "loss": statistics.mean(losses[-ROWS // BATCH :]),
        }

    return run


def ours(augment: bool) -> Run:
    import shardfeed as sf
    from shardfeed import transforms as T

    images, labels = read_part(DATA, "train")
    columns = {"image": images[:ROWS].reshape(-1, SIDE, SIDE, 1), "label": labels[:ROWS]}
    ds = sf.convert(columns, WORK / "fashion-mnist")
    recipe = [T.Normalize("image", MEAN, STD, channels_first=True)]
    if augment:
        first = [
            T.RandomCrop("image", SIDE, padding=PADDING),
            T.RandomFlip("image"),
            T.TrivialAugment("image"),
        ]
        recipe = [*first, *recipe, T.RandomErasing("image", ERASING_CHANCE)]
    return _contender(
        lambda seed: ds.loader(BATCH, shuffle=True, seed=seed, transform=recipe, x="image", y="label").torch()
    )


def torchvision() -> Run:
    import torch
    from torch.utils.data import DataLoader, Dataset
    from torchvision.transforms import v2

    images, labels = read_part(DATA, "train")
    pictures = torch.tensor(images[:ROWS]).reshape(-1, 1, SIDE, SIDE)
    first = [v2.RandomCrop(SIDE, PADDING), v2.RandomHorizontalFlip(), v2.TrivialAugmentWide()]
    last = [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([MEAN], [STD]),
        v2.RandomErasing(ERASING_CHANCE),
    ]
    recipe = v2.Compose(first + last)

    class Augmented(Dataset):
        def __len__(self) -> int:
            return ROWS

        def __getitem__(self, row: int) -> tuple[Any, int]:
            return recipe(pictures[row]), int(labels[row])

    return _contender(lambda _: DataLoader(Augmented(), BATCH, shuffle=True))


def section() -> dict[str, float]:
    if not DATA.is_dir():
        print(f"There is no {DATA}. Install dataset-fashion-mnist.")
        return {}
    contenders = {
        "shardfeed's recipe": Contender("recipe_accuracy.ours", augment=True),
        "no augmentation": Contender("recipe_accuracy.ours", augment=False),
    }
    try:
        contenders["torchvision's recipe"] = Contender("recipe_accuracy.torchvision", PEERS_PYTHON)
    except (Unavailable, FileNotFoundError) as error:
        print(f"torchvision is left out: {str(error).strip().splitlines()[-1]}")
    results = in_turn(contenders, SEEDS)
    print_header(
        f"a small CNN on {ROWS:,} pictures of Fashion-MNIST, for {EPOCHS} epochs",
        ["Pictures", "Mean test accuracy", "Each seed", "Last epoch's loss", "CPU s/run"],
    )
    for name, runs in results.items():
        accuracy, loss, cpu = (
            statistics.mean(run[key] for run in runs) for key in ("accuracy", "loss", "cpu")
        )
        each = ", ".join(f"{run['accuracy']:.1%}" for run in runs)
        print_row([name, f"{accuracy:.1%}", each, f"{loss:.3f}", f"{cpu:.1f}"])
    return {}
