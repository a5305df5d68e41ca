"""Telling whether a program ended well, which Python does not tell the functions that it runs at exit.

A frame that has finished still shows its last instruction. If that is no `return`, an exception ended it, whether
or not someone caught it further out. The status of a `SystemExit` is gone by then, so `sys.exit` is made to note it.
"""

from __future__ import annotations

import atexit
import dis
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

from .._base.threads import top_frames

# multiprocessing runs its finalizers from the highest priority down. This may end the process, so it comes last.
_LAST_PRIORITY = -1000


class _Hooks:
    """`sys.exit` and `threading.excepthook`, wrapped for as long as anything is watched."""

    def __init__(self) -> None:
        self.users = 0
        self.exit_status: object = None
        # This holds the instruction that each call was at, at the last `sys.exit`.
        self.exit_places: dict[FrameType, int] = {}
        self.failed_threads = 0

    def install(self) -> None:
        self.users += 1
        if self.users == 1:
            exit_, excepthook = self._originals = sys.exit, threading.excepthook

            def noting_exit(status: Any = None, /) -> NoReturn:
                self.exit_status = status
                self.exit_places = {frame: frame.f_lasti for frame in _stack(inspect.currentframe())}
                exit_(status)

            def noting_excepthook(arguments: threading.ExceptHookArgs) -> None:
                self.failed_threads += 1
                excepthook(arguments)

            sys.exit, threading.excepthook = self._wrappers = noting_exit, noting_excepthook

    def remove(self) -> None:
        self.users -= 1
        if not self.users:
            self.exit_places = {}
            # Someone else may have wrapped ours since.
            if sys.exit is self._wrappers[0]:
                sys.exit = self._originals[0]
            if threading.excepthook is self._wrappers[1]:
                threading.excepthook = self._originals[1]


_hooks = _Hooks()


class ProgramWatch:
    """A watch on the program from now on: on its main thread, and on the calls that lead to each `add_caller`."""

    def __init__(self) -> None:
        self._last_error = getattr(sys, "last_value", None)
        self._failed_threads = _hooks.failed_threads
        self._seen = threading.local()
        main = top_frames().get(threading.main_thread().ident or 0)
        self._frames = set(list(_stack(main))[-1:])
        self._earlier_failure: str | None = None
        _hooks.install()

    def add_caller(self) -> None:
        """Watch the calls that led here. Only the first call on each thread does anything."""
        if not hasattr(self._seen, "thread"):
            self._seen.thread = True
            frames = _stack(inspect.currentframe())
            self._frames.update(one for one in frames if one.f_globals.get("__package__") != __package__)

    def release_finished_calls(self) -> None:
        """Note how the finished calls ended, and let go of them, since a frame keeps its variables alive."""
        finished = self._frames - _running_frames()
        if not all(map(_has_returned, finished)):
            self._earlier_failure = "an exception ended a function that was using it"
        self._frames -= finished

    def stop(self) -> None:
        self._frames.clear()
        _hooks.remove()

    def has_failed(self) -> bool:
        """Say, at exit, whether the program's status is sure to show a failure."""
        if getattr(sys, "last_value", None) is not self._last_error:
            return not hasattr(sys, "ps1")  # An interactive session outlives its exceptions.
        return self._exit_status() not in (None, 0)

    def why_unfinished(self) -> str | None:
        """Say, at exit, why the program may not have done all that it meant to. None means that it ended well."""
        unreturned = {
            one for one in self._frames - set(_stack(inspect.currentframe())) if not _has_returned(one)
        }
        if self.has_failed() or getattr(sys, "last_value", None) is not self._last_error:
            return "the program failed"
        if _hooks.failed_threads != self._failed_threads:
            return "a thread failed"
        if unreturned & _running_frames():
            return "a thread was still using it"
        if unreturned - _unwound_by_exit() or (unreturned and _hooks.exit_status not in (None, 0)):
            return "an exception, or an exit of unknown status, ended a function that was using it"
        return self._earlier_failure

    def _exit_status(self) -> object:
        """Give the status of `sys.exit`, if that is what ended the outermost of the finished calls."""
        finished = self._frames - _running_frames()
        outermost = {frame for frame in finished if frame.f_back not in finished}
        return _hooks.exit_status if outermost & _unwound_by_exit() else None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _running_frames() -> set[FrameType]:
    return {frame for top in top_frames().values() for frame in _stack(top)}


def _has_returned(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")


def _unwound_by_exit() -> set[FrameType]:
    """Give the frames that the last `sys.exit` ended. One that caught it has gone on to another instruction."""
    return {frame for frame, place in _hooks.exit_places.items() if frame.f_lasti == place}


def call_at_exit(function: Callable[[], None]) -> None:
    """Call `function` at exit, before the threads and connections that exist now are closed.

    It may be called more than once.
    """
    atexit.unregister(function)
    atexit.register(function)
    if _is_multiprocessing_child():  # Those end without running what `atexit` holds.
        from multiprocessing.util import Finalize

        Finalize(None, function, exitpriority=_LAST_PRIORITY)


def exit_with_failure() -> None:
    """Make the exit status 1, from a function that runs at exit. There, neither an exception nor `sys.exit` would."""
    if _is_multiprocessing_child():
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(1)
    import ctypes

    # The C library calls `_exit(1)` once Python has finished, so the program's other exit functions still run.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)


def _is_multiprocessing_child() -> bool:
    return "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None
