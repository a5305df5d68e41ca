"""Where independent tasks run. Whoever has such tasks is handed an `Executor`, and never picks one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

from .. import _core
from .errors import ShardfeedError, ShardfeedWarning, warn
from .threads import run_in_order

T = TypeVar("T")


class Executor:
    """This process's threads. Those of other processes, and of a cluster, override it."""

    local = True  # If not, a task must pickle and be safe to run twice, and can report no progress.

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads

    def run(self, tasks: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
        """Each task's result, in order. It takes only a few tasks ahead, and none runs on once it is closed."""
        return run_in_order(tasks, self._threads)


class Outcome(NamedTuple):
    """From another process. Our errors travel as values, or they would be wrapped in another's class and traceback."""

    value: Any
    error: ShardfeedError | None
    warnings: list[str]

    def unpacked(self) -> Any:
        for message in self.warnings:
            warn(message)
        if self.error is not None:
            raise self.error
        return self.value


def outcome_of(function: Callable[..., Any], *arguments: Any) -> Outcome:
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
