"""Keeps two writers out of one folder.

A lock is a hidden file that says who holds it, and for what. Not every store can stop a second writer from taking
it, so the holder reads it again before each change, and stops once it names someone else.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import Any, Self

from .._base.errors import SourceError
from .._base.locks import locked
from .._base.stored import load_json
from .files import Store

LOCK_NAME = ".shardfeed-lock"

_POLL_SECONDS = 0.05
_MOST_ATTEMPTS = 100
# A lock that has just been taken may not yet say what for, and a reader holds one only for a moment.
_GRACE_SECONDS = 1.0


class FolderTaken(SourceError):
    """Another writer holds the folder's lock. `purpose` is what it gave when it took the lock."""

    purpose = ""


def taken_error(folder: str, note: dict[str, Any] | None) -> FolderTaken:
    error = FolderTaken(f"Another conversion is writing to {folder}.", "Wait for it, or pick another folder.")
    error.purpose = (note or {}).get("purpose", "")
    return error


def lost_error(folder: str) -> SourceError:
    problem = (
        f"Another conversion has taken over {folder}, or its lock was removed, while this one was writing."
    )
    return SourceError(problem, "Let the other finish, or run this one again.")


@contextlib.contextmanager
def locked_in_turn(store: Store, folder: str, purpose: str) -> Iterator[None]:
    """Lock a folder. It waits for a holder that has the same purpose, and refuses beside any other."""
    deadline = None
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(store.lock(folder, purpose))
                break
            except FolderTaken as taken:
                if not purpose:
                    raise
                if taken.purpose == purpose:
                    deadline = None
                elif deadline is None:
                    deadline = time.monotonic() + _GRACE_SECONDS
                elif time.monotonic() > deadline:
                    raise
            time.sleep(_POLL_SECONDS)
        yield


class FileLock:
    """The lock of a local folder. NFS shares a lock between machines only for a file that is open for writing."""

    def __init__(self, folder: str, purpose: str) -> None:
        self._name = folder
        self._folder = os.path.abspath(folder)
        self._path = os.path.join(self._folder, LOCK_NAME)
        self._note = {"holder": os.urandom(8).hex(), "purpose": purpose}
        self._process = os.getpid()
        self._made_folder = not os.path.isdir(self._folder)
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        for _ in range(_MOST_ATTEMPTS):
            if self._take():
                return self
        raise FileNotFoundError("its lock cannot be made")

    def _take(self) -> bool:
        """Try to take the lock. Return False if its last holder removed the file, or the folder, just then."""
        os.makedirs(self._folder, exist_ok=True)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            try:
                handle = stack.enter_context(locked(self._path, wait=False, mode=0o666))
            except BlockingIOError:
                raise taken_error(self._name, self._read()) from None
            except OSError:  # On a file system without locks, `check` alone keeps writers apart.
                handle = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
                stack.callback(os.close, handle)
            if os.path.samestat(os.fstat(handle), os.stat(self._path)):
                os.ftruncate(handle, 0)
                os.write(handle, json.dumps(self._note).encode())
                os.close(os.dup(handle))  # NFS sends what was written when a handle closes.
                self._held = stack.pop_all()
                return True
        return False

    def check(self) -> None:
        """Raise `SourceError` if another writer has taken the lock over."""
        if self._read() != self._note:
            raise lost_error(self._name)

    def __exit__(self, *exception: object) -> None:
        if os.getpid() != self._process:
            return
        with self._held, contextlib.suppress(OSError):
            if self._read() == self._note:
                os.unlink(self._path)
        if self._made_folder:
            with contextlib.suppress(OSError):  # This removes it only if it is empty.
                os.rmdir(self._folder)

    def _read(self) -> dict[str, Any]:
        try:
            with open(self._path, "rb") as file:
                return dict(load_json(file.read()))
        except (OSError, ValueError, TypeError):
            return {}
