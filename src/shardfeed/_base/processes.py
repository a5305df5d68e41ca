"""Runs tasks in other processes of this machine, for code that holds the GIL."""

from __future__ import annotations

import functools
import itertools
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

from .errors import ShardfeedError, UsageError
from .executor import Executor, Outcome, outcome_of

T = TypeVar("T")

# Results come in order, so each process has a task waiting while a slow one is awaited.
_TASKS_FOR_EACH_PROCESS = 2
_ORPHAN_CHECK_SECONDS = 0.5

# In a worker: the pickle of the function that all of its tasks call.
_pickled_function = b""


class ProcessExecutor(Executor):
    """Runs tasks in a pool of processes.

    The tasks of one `run` must be partials of one function, which may hold a model and so is sent only once.

    loky starts each process afresh, without running the main script again. So it is safe beside threads and CUDA,
    and needs no `__main__` guard. cloudpickle carries lambdas, and the functions of scripts and notebooks.
    """

    local = False

    def __init__(self, processes: int) -> None:
        self._processes = processes

    def run(self, tasks: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
        import loky

        waiting: Any = iter(tasks)
        first = next(waiting, None)
        if first is None:
            return
        pool = loky.ProcessPoolExecutor(
            self._processes, initializer=_start_worker, initargs=(_pickled(first.func), os.getpid())
        )
        running: deque[Any] = deque()
        try:
            for task in itertools.chain([first], waiting):
                assert task.func == first.func and not task.keywords
                running.append(pool.submit(outcome_of, _call, *task.args))
                if len(running) > _TASKS_FOR_EACH_PROCESS * self._processes:
                    yield _awaited(running)
            while running:
                yield _awaited(running)
        except loky.BrokenProcessPool as error:
            raise ShardfeedError(
                f"A worker process died ({_cause(error)}), by a crash or for lack of memory.",
                "Lower processes or batch_size, or leave processes out to see the crash here.",
            ) from error
        finally:
            pool.shutdown(kill_workers=bool(running))


def _awaited(running: deque[Any]) -> Any:
    outcome: Outcome = running[0].result()
    running.popleft()
    return outcome.unpacked()


def _cause(error: Exception) -> str:
    """Return the line of loky's long explanation that has the exit codes."""
    return next((line for line in str(error).splitlines() if "exit codes" in line), str(error)).strip()


def _pickled(function: Callable[..., Any]) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(function))
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The function cannot be sent to other processes ({error}).",
            "Make that object inside the function, or leave processes out.",
        ) from error


def _start_worker(pickled_function: bytes, parent: int) -> None:
    global _pickled_function
    _pickled_function = pickled_function
    threading.Thread(target=_end_with, args=(parent,), name="shardfeed-orphan", daemon=True).start()


def _end_with(parent: int) -> None:
    """End this worker when its parent is gone. Otherwise it would wait for tasks for ever."""
    while os.getppid() == parent:
        time.sleep(_ORPHAN_CHECK_SECONDS)
    os._exit(1)


@functools.cache
def _function() -> Any:
    """Unpickle the tasks' function. The first task does this, so that a failure is that task's error."""
    return pickle.loads(_pickled_function)


def _call(*arguments: Any) -> Any:
    return _function()(*arguments)
