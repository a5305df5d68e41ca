"""What a user asks of a loader, checked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .._arrays import Batch
from .._base.errors import UsageError

Names: TypeAlias = str | Sequence[str] | None
Transform: TypeAlias = Callable[[Batch, "np.random.Generator"], Batch]
Outputs: TypeAlias = tuple[str | tuple[str, ...], ...]


@dataclass(frozen=True)
class Options:
    """All but the ranks, which may be known only later."""

    batch_size: int
    buffer_bytes: int
    shuffle: bool = False
    seed: int = 0
    drop_last: bool = False
    transforms: tuple[Transform, ...] = ()
    outputs: Outputs = ()
    threads: int | None = None


def output_names(x: Names, y: Names, sample_weight: str | None) -> Outputs:
    if (x is None and y is not None) or (y is None and sample_weight is not None):
        raise UsageError(
            "A batch is x, (x, y) or (x, y, sample_weight), so y needs x, and sample_weight needs y."
        )
    outputs = tuple(
        names if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
        for names in (x, y, sample_weight)
        if names is not None
    )
    if () in outputs:
        raise UsageError("x and y each need at least one name.")
    return outputs


def transform_list(transform: Transform | Sequence[Transform] | None) -> tuple[Transform, ...]:
    transforms = (
        () if transform is None else tuple(transform) if isinstance(transform, Sequence) else (transform,)
    )
    if not all(map(callable, transforms)):
        raise UsageError(
            f"transform must be a function of (batch, rng), or a list of them, not {transform!r}."
        )
    return transforms
