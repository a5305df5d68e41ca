"""Where independent tasks run: on this process's threads, or on a Ray cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from .errors import UsageError
from .threads import run_in_order

T = TypeVar("T")


def checked_engine(engine: str) -> str:
    if engine not in ("local", "ray"):
        raise UsageError(f"engine must be 'local' or 'ray', not {engine!r}.")
    return engine


def run_tasks(tasks: Sequence[Callable[[], T]], engine: str, threads: int | None) -> Iterator[T]:
    """Each task's result, in order. For Ray, a task must pickle and be safe to run twice."""
    if checked_engine(engine) == "local":
        return run_in_order(tasks, threads)
    from .._ray.executor import run_on_ray

    return run_on_ray(tasks)
