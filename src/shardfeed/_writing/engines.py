"""The one place that turns the name of an engine into an `Executor`."""

from __future__ import annotations

from .._base.errors import UsageError, whole_number
from .._base.executor import Executor
from .._base.processes import ProcessExecutor


def executor_for(engine: str, threads: int | None = None) -> Executor:
    if engine not in ("local", "ray"):
        raise UsageError(f"engine must be 'local' or 'ray', not {engine!r}.")
    if engine == "local":
        return Executor(threads)
    from .._ray.executor import RayExecutor

    return RayExecutor()


def executor_for_functions(engine: str, threads: int, processes: int | None) -> Executor:
    """Choose where a user's function runs.

    It may need processes, since it may hold the GIL as our own work does not.
    """
    processes = None if processes is None else whole_number("processes", processes, 1)
    if engine == "ray":
        from .._ray.executor import RayExecutor

        return RayExecutor(processes)
    return executor_for(engine, threads) if processes in (None, 1) else ProcessExecutor(processes)
