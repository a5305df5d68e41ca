"""Running independent tasks on a Ray cluster, as if on local threads."""

from __future__ import annotations

import functools
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

from .._base.errors import ShardfeedError, UsageError, require
from .._base.executor import Executor, Outcome, outcome_of

T = TypeVar("T")

_RETRIES = 5
# Results come in order, so a slow task must have enough behind it to keep the other cores busy.
_TASKS_FOR_EACH_CORE = 3
_STOP_SECONDS = 60


def connected_ray() -> Any:
    """Give the `ray` module, connected as the user connected it, or else as `ray.init()` sees fit."""
    ray = require("ray", "ray", "Running on Ray")
    if not ray.is_initialized():
        try:
            ray.init(logging_level="warning")
        except ConnectionError as error:
            raise ShardfeedError(f"Cannot connect to Ray: {error} Check RAY_ADDRESS.") from error
    return ray


class RayExecutor(Executor):
    """An executor that runs its tasks on a Ray cluster, and gives their results in order.

    A task whose worker dies runs again. `most_at_once` holds the tasks to fewer than the cluster has cores.
    """

    local = False

    def __init__(self, most_at_once: int | None = None) -> None:
        self._most_at_once = most_at_once

    def run(self, tasks: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
        ray = connected_ray()
        remote = ray.remote(num_cpus=1, max_retries=_RETRIES)(outcome_of)
        # Tasks that are methods of one object, which may hold a whole array, share one copy of it.
        shared = functools.cache(ray.put)
        running: deque[Any] = deque()
        try:
            for task in tasks:
                running.append(_submit(remote, shared, task))
                while len(running) >= self._most_running(ray):
                    yield _oldest_result(ray, running)
            while running:
                yield _oldest_result(ray, running)
        finally:
            # No task should go on writing once the caller has given up its lock on the destination. They are
            # few, and cancelling one just as it finishes can abort this whole process (Ray 2.61).
            if running and ray.is_initialized():
                ray.wait(list(running), num_returns=len(running), timeout=_STOP_SECONDS, fetch_local=False)

    def _most_running(self, ray: Any) -> int:
        """Say how many tasks may run at once. The cluster is asked anew each time, since it may grow."""
        if self._most_at_once:
            return self._most_at_once
        cores = int(ray.cluster_resources().get("CPU", 0))
        return _TASKS_FOR_EACH_CORE * max(cores, 1)


def _submit(remote: Any, shared: Callable[[Any], Any], task: Callable[[], Any]) -> Any:
    try:
        if isinstance(task, functools.partial) and not task.keywords:
            return remote.remote(shared(task.func), *task.args)
        return remote.remote(task)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The source or the function cannot be sent to Ray's workers ({error.__cause__ or error}). "
            "Pass the paths of files that every node can read, or use engine='local'."
        ) from error


def _oldest_result(ray: Any, running: deque[Any]) -> Any:
    """Wait for the first of the `running` tasks, and take it off the queue."""
    try:
        outcome: Outcome = ray.get(running[0])
    except ray.exceptions.RayTaskError:
        raise  # It is an instance of what the task raised, with the worker's traceback.
    except ray.exceptions.RayError as error:
        raise ShardfeedError(
            f"Ray could not finish a task, even with {_RETRIES} retries: {error}\n"
            "Run the same command again to carry on."
        ) from error
    running.popleft()
    return outcome.unpacked()
