"""Running jobs on threads, with results in the order of the jobs."""

from __future__ import annotations

import atexit
import os
import queue
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, Self, TypeVar

from .errors import whole_number

T = TypeVar("T")

# Past this, the GIL and the consumer are the limit, and more threads only hold more memory.
_MOST_DEFAULT_THREADS = 16


def thread_count(threads: int | None) -> int:
    if threads is not None:
        return whole_number("threads", threads, 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_DEFAULT_THREADS)


class Stopped(Exception):
    """The pool was closed before this job ran."""


class Task(Generic[T]):
    """A job and, in time, its outcome."""

    __slots__ = ("_error", "_job", "_pending", "_value")

    def __init__(self, job: Callable[[], T]) -> None:
        self._job: Callable[[], T] | None = job
        self._error: BaseException | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def run(self, stopped: bool) -> None:
        job, self._job = self._job, None
        try:
            if stopped or job is None:
                raise Stopped
            self._value = job()
        except BaseException as error:
            self._error = error
        self._pending.release()

    def result(self) -> T:
        with self._pending:
            pass
        if self._error is not None:
            raise self._error
        return self._value


class Pool:
    """Threads that start jobs in the order submitted, so a job may wait for any earlier one.

    Unlike `ThreadPoolExecutor`, it drops its queue at exit, so an abandoned loader does not hold that up.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.stopped = False
        self._queue: queue.SimpleQueue[Task[Any] | None] = queue.SimpleQueue()
        self._workers: list[threading.Thread] = []
        _pools.add(self)

    def submit(self, job: Callable[[], T]) -> Task[T]:
        if self.stopped:
            raise Stopped
        task = Task(job)
        self._queue.put(task)
        if len(self._workers) < self.threads:
            worker = threading.Thread(target=self._work, name="shardfeed", daemon=True)
            worker.start()
            self._workers.append(worker)
        return task

    def map(self, jobs: Iterable[Callable[[], T]], ahead: int | None = None) -> Generator[T, None, None]:
        """Yield each job's result, with at most `ahead` jobs started beyond the one awaited."""
        ahead = 2 * self.threads if ahead is None else ahead
        running: deque[Task[T]] = deque()
        for job in jobs:
            running.append(self.submit(job))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def close(self) -> None:
        """Drop the jobs that have not started, and wait for those that have."""
        self.stopped = True
        workers, self._workers = self._workers, []
        for _ in workers:
            self._queue.put(None)
        # The garbage collector may close a pool from one of its own threads, which the others may await.
        if threading.current_thread() not in workers and not sys.is_finalizing():
            for worker in workers:
                worker.join()

    def _work(self) -> None:
        _current.pool = self
        while (task := self._queue.get()) is not None:
            task.run(self.stopped)
            del task  # An idle thread must not keep its last result alive.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_current = threading.local()


def raise_if_stopped() -> None:
    """For a long job to call now and then, since closing its pool waits for it."""
    if (pool := getattr(_current, "pool", None)) is not None and pool.stopped:
        raise Stopped


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


@atexit.register
def _close_pools() -> None:
    # A daemon thread that returns from C++ into a finalised interpreter aborts the process.
    for pool in list(_pools):
        pool.close()


def run_in_order(jobs: Iterable[Callable[[], T]], threads: int | None = None) -> Generator[T, None, None]:
    """`Pool.map` on a pool of its own."""
    with Pool(thread_count(threads)) as pool:
        yield from pool.map(jobs)
