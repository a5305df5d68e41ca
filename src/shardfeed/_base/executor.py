"""Where independent tasks run. Whoever has such tasks is handed an `Executor`, and never picks one."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from .threads import run_in_order

T = TypeVar("T")


class Executor:
    """This process's threads. A cluster's executor overrides it."""

    local = True  # If not, a task must pickle and be safe to run twice, and can report no progress.

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads

    def run(self, tasks: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
        """Each task's result, in order. Closing the generator waits for the tasks that have started."""
        return run_in_order(tasks, self._threads)
