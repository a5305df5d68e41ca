"""Running independent tasks on a Ray cluster, as if on local threads."""

from __future__ import annotations

import functools
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

from .. import _core
from .._base.errors import ShardfeedError, ShardfeedWarning, UsageError, require, warn
from .._base.executor import Executor

T = TypeVar("T")

_RETRIES = 5
# Results come in order, so a slow task must have enough behind it to keep the other cores busy.
_TASKS_FOR_EACH_CORE = 3
_STOP_SECONDS = 60


def connected_ray() -> Any:
    """Ray, connected as the user connected it, or else as `ray.init()` sees fit."""
    ray = require("ray", "ray", "Running on Ray")
    if not ray.is_initialized():
        try:
            ray.init(logging_level="warning")
        except ConnectionError as error:
            raise ShardfeedError(f"Cannot connect to Ray: {error} Check RAY_ADDRESS.") from error
    return ray


class _Outcome(NamedTuple):
    """Our errors travel as values, because Ray would wrap them in a class and a traceback of its own."""

    value: Any
    error: ShardfeedError | None
    warnings: list[str]


def _run(function: Callable[..., Any], *arguments: Any) -> _Outcome:
    value, failure = None, None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ShardfeedWarning)
        try:
            value = function(*arguments)
        except ShardfeedError as error:
            failure = error
        finally:
            _core.empty_pool()
    return _Outcome(value, failure, [str(w.message) for w in caught if w.category is ShardfeedWarning])


class RayExecutor(Executor):
    """A task whose worker dies runs again."""

    local = False

    def run(self, tasks: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
        ray = connected_ray()
        remote = ray.remote(num_cpus=1, max_retries=_RETRIES)(_run)
        # Tasks that are methods of one object, which may hold a whole array, share one copy of it.
        shared = functools.cache(ray.put)
        running: deque[Any] = deque()
        waiting = deque(tasks)
        try:
            while waiting or running:
                cores = max(int(ray.cluster_resources().get("CPU", 0)), 1) if waiting else 0
                while waiting and len(running) < _TASKS_FOR_EACH_CORE * cores:
                    running.append(_submit(remote, shared, waiting.popleft()))
                outcome = _awaited(ray, running[0])
                running.popleft()
                for message in outcome.warnings:
                    warn(message)
                if outcome.error is not None:
                    raise outcome.error
                yield outcome.value
        finally:
            # No task should go on writing once the caller has given up its lock on the destination. They are
            # few, and cancelling one just as it finishes can abort this whole process (Ray 2.61).
            if running and ray.is_initialized():
                ray.wait(list(running), num_returns=len(running), timeout=_STOP_SECONDS, fetch_local=False)


def _submit(remote: Any, shared: Callable[[Any], Any], task: Callable[[], Any]) -> Any:
    try:
        if isinstance(task, functools.partial) and not task.keywords:
            return remote.remote(shared(task.func), *task.args)
        return remote.remote(task)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The source cannot be sent to Ray's workers ({error.__cause__ or error}). "
            "Pass the paths of files that every node can read, or use engine='local'."
        ) from error


def _awaited(ray: Any, reference: Any) -> _Outcome:
    try:
        outcome: _Outcome = ray.get(reference)
    except ray.exceptions.RayTaskError:
        raise  # It is an instance of what the task raised, with the worker's traceback.
    except ray.exceptions.RayError as error:
        raise ShardfeedError(
            f"Ray could not finish a task, even with {_RETRIES} retries: {error}\n"
            "Run the same command again to carry on."
        ) from error
    return outcome
