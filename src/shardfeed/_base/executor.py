"""Where independent tasks run. Whoever has such tasks is handed an `Executor`, and never picks one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

from .. import _core
from .errors import ShardfeedError, ShardfeedWarning, warn
from .threads import Pool, thread_count

T = TypeVar("T")


class Executor:
    """Runs tasks on this process's threads. Subclasses run them in other processes, or on a cluster."""

    # Whether tasks run in this process. If not, a task must pickle, be safe to run twice, and report no progress.
    local = True

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads

    def run(self, tasks: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
        """Yield each task's result, in order.

        Only a few tasks are taken ahead, and closing the generator stops them. That waits for those which have
        started, so the caller may then remove what they wrote.
        """
        with Pool(thread_count(self._threads)) as pool:
            yield from pool.map(tasks)


class Outcome(NamedTuple):
    """What a call in another process gave: its value or its error, and its warnings.

    Our errors travel as values. If raised, they would arrive wrapped in another library's class and
    traceback.
    """

    value: Any
    error: ShardfeedError | None
    warnings: list[str]

    def unpacked(self) -> Any:
        """Repeat the call's warnings in this process, then return its value or raise its error."""
        for message in self.warnings:
            warn(message)
        if self.error is not None:
            raise self.error
        return self.value


def outcome_of(function: Callable[..., Any], *arguments: Any) -> Outcome:
    """Call a function in a worker process, and capture its outcome to send back."""
    value, failure = None, None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ShardfeedWarning)
        try:
            value = function(*arguments)
        except ShardfeedError as error:
            failure = error
        finally:
            _core.empty_pool()
    for other in caught:
        if other.category is not ShardfeedWarning:
            warnings.showwarning(other.message, other.category, other.filename, other.lineno)
    return Outcome(value, failure, [str(w.message) for w in caught if w.category is ShardfeedWarning])
