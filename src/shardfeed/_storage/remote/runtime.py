"""The one thread of a process that talks to the network, and the clients that live on it."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import selectors
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from ..._base.errors import SourceError
from ..._base.threads import raise_if_stopped
from .backend import Backend

S = TypeVar("S")
T = TypeVar("T")

# Requests in flight for the whole process. At 30 ms each, this allows about 4,000 a second.
MOST_REQUESTS = 128


class Runtime:
    """The event loop, its clients, and the limits that all requests of a process share."""

    def __init__(self) -> None:
        # A forked child would share an epoll set with its parent, and take the parent's sockets out of it.
        self.loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self.slots = asyncio.Semaphore(MOST_REQUESTS)
        self.connecting = asyncio.Lock()
        self.backends: dict[str, Backend] = {}
        self.quiet_until: dict[str, float] = {}  # For each host that has asked for a wait.
        self.next_warning = 0.0
        self.closed = False
        threading.Thread(target=self.loop.run_forever, name="shardfeed-network", daemon=True).start()

    async def close(self) -> None:
        running = asyncio.all_tasks() - {asyncio.current_task()}
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        await asyncio.gather(*(backend.close() for backend in self.backends.values()), return_exceptions=True)


_runtime: Runtime | None = None
_starting = threading.Lock()
# A parent's clients are never used in a child, nor collected: that would hang up the parent's connections.
_inherited: list[Runtime] = []


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with _starting:
            _runtime = _runtime or Runtime()
    return _runtime


def start(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    current = runtime()
    if current.closed:
        work.close()
        raise SourceError("The program is exiting, so no more requests can be made.")
    return asyncio.run_coroutine_threadsafe(work, current.loop)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the event loop, and wait for its result."""
    future = start(work)
    try:
        while True:  # Throttling can last minutes, and a loader that closes must not wait for that.
            try:
                return future.result(timeout=0.25)
            except TimeoutError:
                raise_if_stopped()
    finally:
        future.cancel()  # This matters after Ctrl-C.


async def together(work: Callable[[S], Awaitable[T]], items: Sequence[S]) -> list[T]:
    """Run `work` on all the items at once, and return the results in order. The first failure stops the rest."""
    results: dict[int, T] = {}
    waiting = enumerate(items)

    async def take_turns() -> None:
        for number, item in waiting:
            results[number] = await work(item)

    # There is a task for each slot rather than for each request, of which there may be a million.
    tasks = [asyncio.create_task(take_turns()) for _ in range(min(len(items), MOST_REQUESTS))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return [results[number] for number in range(len(results))]


def _leave_to_parent() -> None:
    """In a forked child, set the parent's runtime aside, so that the next request starts a new one."""
    global _runtime, _starting
    if _runtime is not None:
        _runtime.loop.set_exception_handler(lambda *_: None)  # Otherwise it reports its clients as unclosed.
        _inherited.append(_runtime)
        # Older fsspec keeps its own loop, whose thread has stayed behind, and would wait on it for ever.
        if reset := getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None):
            reset()
    _runtime = None
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_leave_to_parent)


@atexit.register
def _close() -> None:
    if _runtime is not None:
        _runtime.closed = True
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_runtime.close(), _runtime.loop).result(timeout=2)
