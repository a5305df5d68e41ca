"""Locks a file or folder against other processes."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator


@contextlib.contextmanager
def locked(
    path: str,
    flags: int = os.O_RDWR | os.O_CREAT,
    *,
    shared: bool = False,
    wait: bool = True,
    mode: int = 0o600,
) -> Iterator[int]:
    """Open a file or folder, lock it against other threads and processes, and yield its handle.

    The lock ends with its process. Without `wait`, a lock that is taken raises `BlockingIOError`. A file system
    that has no locks raises another `OSError`.
    """
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    process = os.getpid()
    handle = os.open(path, flags, mode)
    try:
        fcntl.flock(handle, operation)
        yield handle
    finally:
        # A forked child shares the lock, so closing alone would not release it. Nor may the child release it.
        if os.getpid() == process:
            with contextlib.suppress(OSError):
                fcntl.flock(handle, fcntl.LOCK_UN)
        os.close(handle)
