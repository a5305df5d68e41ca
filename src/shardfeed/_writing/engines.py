"""The one place that turns the name of an engine into an `Executor`."""

from __future__ import annotations

from .._base.errors import UsageError
from .._base.executor import Executor


def executor_for(engine: str, threads: int | None = None) -> Executor:
    if engine not in ("local", "ray"):
        raise UsageError(f"engine must be 'local' or 'ray', not {engine!r}.")
    if engine == "local":
        return Executor(threads)
    from .._ray.executor import RayExecutor

    return RayExecutor()
