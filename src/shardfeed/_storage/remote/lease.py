"""Keeps two conversions out of one remote folder.

A store cannot tell that a writer has died. So the holder keeps rewriting a small object, and whoever sees
that object stand still for long enough may take it over. No two machines' clocks are compared.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import json
import operator
import os
import threading
import time
from typing import Any, Self

from ..._base.errors import SourceError
from ..._base.stored import load_json
from ..files import join
from ..locking import LOCK_NAME, lost_error, taken_error
from .backend import Backend
from .connection import Connection
from .failures import Changed, Failure
from .file import upload

BEAT_SECONDS = 3.0
LEASE_SECONDS = 30.0


def _machine() -> str:
    """Return a name that is equal for processes which can look each other up by id, or "" if that is not known."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            names = boot.read(), os.uname().nodename, os.readlink("/proc/self/ns/pid"), os.getuid()
        return hashlib.sha256(repr(names).encode()).hexdigest()[:32]
    except OSError:
        return ""


def _started(process: object) -> str:
    """Return when a running process started, which tells it from a later one with its id, or "" if it has ended."""
    try:
        with open(f"/proc/{process}/stat") as status:
            fields = status.read().rpartition(")")[2].split()
    except OSError:
        return ""
    state, start_time = fields[0], fields[19]
    return "" if state in "ZX" else start_time  # Those states are "zombie" and "dead".


class Lease:
    """The lock of a remote folder. A thread renews it with a heartbeat for as long as it is held."""

    def __init__(self, connection: Connection, folder: str, purpose: str) -> None:
        self._connection = connection
        self._folder = folder
        self._path = join(folder, LOCK_NAME)
        self._process = os.getpid()
        self._note: dict[str, Any] = {
            "holder": os.urandom(8).hex(),
            "machine": _machine(),
            "process": self._process,
            "started": _started(self._process),
            "purpose": purpose,
            "beat": 0,
        }
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, name="shardfeed-lease", daemon=True)

    def __enter__(self) -> Self:
        version, note = self._look()
        if note is not None and self._is_alive(note):
            raise taken_error(self._folder, note)
        self._write(version)
        _, note = self._look()
        if not self._is_mine(note):
            raise taken_error(self._folder, note)
        self._hasty = copy.copy(self._connection)
        self._hasty.hasty = True  # A beat comes again, and Ctrl-C should not wait on a release.
        self._heart.start()
        return self

    def check(self) -> None:
        """Raise `SourceError` if the lock has changed hands. That may be since the last beat, so the store is asked."""
        if not self._is_mine(self._look()[1]):
            raise lost_error(self._folder)

    def __exit__(self, *exception: object) -> None:
        if os.getpid() != self._process:
            return
        self._released.set()
        self._heart.join()
        with contextlib.suppress(SourceError):  # A lock that is left behind runs out by itself.
            if self._is_mine(self._look(self._hasty)[1]):
                self._hasty.call("remove", self._path, lambda backend: backend.delete(self._path))

    def _is_mine(self, note: dict[str, Any] | None) -> bool:
        return note is not None and note.get("holder") == self._note["holder"]

    def _is_alive(self, note: dict[str, Any]) -> bool:
        """Whether the holder still runs.

        A process on this machine is looked up, and any other is watched for a beat.
        """
        if self._note["machine"] and note.get("machine") == self._note["machine"]:
            return _started(note.get("process")) == note.get("started")
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 3)
            if self._look()[1] != note:
                return True
        return False

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with contextlib.suppress(SourceError):  # The next beat may get through.
                version, note = self._look(self._hasty)
                if not self._is_mine(note):
                    return
                self._note["beat"] += 1
                self._write(version, self._hasty)

    def _write(self, version: str, connection: Connection | None = None) -> None:
        connection = connection or self._connection
        content = json.dumps(self._note).encode()
        swap = operator.methodcaller("swap", self._path, content, version)
        if not connection.call("write to", self._folder, swap):
            with upload(connection, self._path) as stream:
                stream.write(content)

    def _look(self, connection: Connection | None = None) -> tuple[str, dict[str, Any] | None]:
        """Return the lock's version and what it says, which is None if there is no lock."""

        async def request(backend: Backend) -> tuple[str, bytes | None]:
            entry = await backend.stat(self._path)
            if entry is None:
                return "", None
            try:
                content = await backend.read(self._path, entry, 0, entry.size) if entry.size else b""
            except Changed:
                raise Failure("its lock keeps changing", transient=True) from None
            return entry.version, content

        version, content = (connection or self._connection).call("write to", self._folder, request)
        try:
            return version, None if content is None else dict(load_json(content))
        except (ValueError, TypeError):
            return version, {}
