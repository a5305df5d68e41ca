"""What a user asks of a loader, checked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .._arrays import Array, Batch
from .._base.errors import UsageError, check_function, listing, whole_number
from .._order.state import MOST_BATCH_SIZE
from .._schema.rows import Rows

Names: TypeAlias = str | Sequence[str] | None
Transform: TypeAlias = Callable[[Batch, "np.random.Generator"], Batch]
Unit: TypeAlias = Literal["batch_size", "global_batch_size", "batch_tokens"]
Outputs: TypeAlias = tuple[str | tuple[str, ...], ...]


@dataclass(frozen=True)
class Options:
    """The arguments of `Dataset.loader`, but for the ranks, which may be known only later."""

    batch_size: int  # In the `unit`: one rank's rows, all ranks' rows, or one rank's tokens.
    buffer_bytes: int
    shuffle: bool | None = False
    seed: int = 0
    drop_last: bool = False
    equal_steps: bool = True
    transforms: tuple[Transform, ...] = ()
    outputs: Outputs = ()
    threads: int | None = None
    unit: Unit = "batch_size"
    measure: Callable[[Rows], Array] | None = None  # Gives the lengths that rows are bucketed by.
    max_shapes: int | None = None
    # These two are set by adapters, not by users.
    parts: int = 1  # A step is read as one batch, for so many devices or processes to divide among them.
    keeps_order: bool = False  # Buckets decide the padding, but do not regroup the rows.

    @property
    def is_global(self) -> bool:
        return self.unit == "global_batch_size"

    @property
    def by_tokens(self) -> bool:
        return self.unit == "batch_tokens"


def one_size(sizes: Mapping[Unit, int | None], bucket_by: str | None) -> tuple[Unit, int]:
    """Return the one way of sizing a batch that was given, and its size."""
    given = [(unit, size) for unit, size in sizes.items() if size is not None]
    if len(given) != 1:
        found = listing(unit for unit, _ in given)
        raise UsageError(
            f"Pass one of batch_size, global_batch_size and batch_tokens. This call has {found}."
        )
    ((unit, size),) = given
    if unit == "batch_tokens" and bucket_by is None:
        raise UsageError(
            "batch_tokens needs to know whose tokens to count.", "Name the feature with bucket_by."
        )
    size = whole_number(unit, size, 1)
    # People write sys.maxsize for "no limit", which would overflow. A global size must stay divisible.
    return unit, size if unit == "global_batch_size" else min(size, MOST_BATCH_SIZE)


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
    if transform is None:
        return ()
    transforms = tuple(transform) if isinstance(transform, Sequence) else (transform,)
    for function in transforms:
        check_function("transform", function, "batch", "rng")
    return transforms
