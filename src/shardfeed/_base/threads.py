"""Runs jobs on threads, and gives their results in the order of the jobs."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import itertools
import math
import os
import queue
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from types import FrameType
from typing import Any, Generic, Self, TypeVar

from .errors import UsageError, whole_number

T = TypeVar("T")

# Past this, the GIL and the consumer are the limit, and more threads only hold more memory.
_MOST_DEFAULT_THREADS = 16
_EXIT_PATIENCE_SECONDS = 2.0
# How long an iterator that is left waits for its jobs. It cannot wait for good: a transform may be stuck, and the
# garbage collector may close the iterator on any thread, even one that holds a lock which those jobs need.
PATIENCE_SECONDS = 1.0
_CGROUPS = "/sys/fs/cgroup"
_OWN_CGROUPS = "/proc/self/cgroup"


def thread_count(threads: int | None, processes: int = 1) -> int:
    """Return how many threads to use. The default is this process's part of the cores that `processes` share."""
    if threads is not None:
        return whole_number("threads", threads, 1)
    cores = math.ceil(min(own_cores(), _quota()) / processes)
    return min(max(cores, 1), _MOST_DEFAULT_THREADS)


def own_cores() -> int:
    """Return how many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _quota() -> float:
    """Return the tightest CPU limit, in cores, of this process's control groups (v1 or v2) and those above them."""
    folders = ["", "cpu"]
    limits = [math.inf]
    with contextlib.suppress(OSError, ValueError):
        for line in _text(_OWN_CGROUPS).splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                folders += itertools.accumulate(group.split("/"), os.path.join, initial=controllers)
    for folder, names in itertools.product(folders, (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
        with contextlib.suppress(OSError, ValueError):  # Where there is no limit, it reads "max" or -1.
            quota, period = map(int, " ".join(_text(f"{_CGROUPS}/{folder}/{name}") for name in names).split())
            limits.append(quota / period if quota > 0 else math.inf)
    return min(limits)


def _text(path: str) -> str:
    with open(path) as file:
        return file.read()


def top_frames() -> dict[int, FrameType]:
    """Give the running frame of every thread.

    In Python 3.11, a garbage collection meanwhile can deadlock the process.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()  # noqa: SLF001 (it is documented)
    finally:
        if was_enabled:
            gc.enable()


class Stopped(Exception):
    """The pool was closed before this job ran."""


class Task(Generic[T]):
    """A job and, in time, its outcome."""

    __slots__ = ("_error", "_job", "_pending", "_process", "_value")

    def __init__(self, job: Callable[[], T]) -> None:
        self._job: Callable[[], T] | None = job
        self._error: BaseException | None = None
        self._process = os.getpid()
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
        """Wait for the job, then return its value or raise its error."""
        if self._pending.locked():
            _expect_process(self._process)
        with self._pending:
            pass
        _leave_if_exiting()
        if self._error is not None:
            raise self._error
        return self._value


class Pool:
    """Threads that start jobs in the order submitted, so a job may wait for any earlier one.

    Unlike `ThreadPoolExecutor`, it drops its queue at exit, so an abandoned loader does not hold that up.
    With `patience`, closing waits only so many seconds: it is for jobs that do no harm by outliving their pool.
    """

    def __init__(self, threads: int, patience: float | None = None) -> None:
        self.threads, self.patience, self._process = threads, patience, os.getpid()
        self.stopped = False
        self._queue: queue.SimpleQueue[Task[Any] | None] = queue.SimpleQueue()
        self._workers: list[threading.Thread] = []
        _pools.add(self)

    def submit(self, job: Callable[[], T]) -> Task[T]:
        _expect_process(self._process)
        if self.stopped:
            _leave_if_exiting()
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
        self.stop()
        self.wait(None if self.patience is None else time.monotonic() + self.patience)

    def stop(self) -> None:
        """Drop the jobs that have not started, without waiting for the others."""
        self.stopped = True
        for _ in self._workers:
            self._queue.put(None)

    def wait(self, deadline: float | None) -> None:
        """Wait for a stopped pool's threads to end, or until `time.monotonic()` reaches the deadline."""
        # The garbage collector may close a pool from one of its own threads, which the others may await.
        if threading.current_thread() not in self._workers and not sys.is_finalizing():
            for worker in self._workers:
                worker.join(None if deadline is None else max(deadline - time.monotonic(), 0))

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
    """Raise `Stopped` if this thread's pool was closed.

    A long job calls this now and then, since closing waits for it.
    """
    if (pool := getattr(_current, "pool", None)) is not None and pool.stopped:
        raise Stopped


def _expect_process(process: int) -> None:
    if os.getpid() != process:
        raise UsageError(
            "This iterator or writer was started before the process forked, and its threads stayed behind.",
            "Start a new one in the child process.",
        )


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_exiting = threading.Event()


def _leave_if_exiting() -> None:
    """At exit, end a user's daemon thread that is still reading, without a traceback."""
    if _exiting.is_set() and threading.current_thread().daemon and not hasattr(_current, "pool"):
        raise SystemExit


@atexit.register
def _close_pools() -> None:
    # A thread that returns from another library's C++ into a finalised interpreter may abort the process.
    _exiting.set()
    pools = list(_pools)
    deadline = time.monotonic() + _EXIT_PATIENCE_SECONDS
    for pool in pools:
        pool.stop()
    for pool in pools:
        pool.wait(deadline)


def run_in_order(jobs: Iterable[Callable[[], T]], threads: int | None = None) -> Generator[T, None, None]:
    """Yield each job's result in order, from a pool that lasts as long as the generator.

    If the generator is left before its end, a slow job may outlive it.
    """
    with Pool(thread_count(threads)) as pool:
        try:
            yield from pool.map(jobs)
        except GeneratorExit:
            pool.patience = PATIENCE_SECONDS
            raise
