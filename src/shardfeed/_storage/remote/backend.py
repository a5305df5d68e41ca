"""What each kind of store must be able to do. A backend tries once; `Connection` retries and explains."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from http import HTTPStatus
from typing import Any, NamedTuple

from ..._base.errors import UsageError


class Entry(NamedTuple):
    """One version of an object."""

    size: int
    version: str  # Its ETag, generation or time. Empty if the store gives none.


class Failure(Exception):
    """A request failed. If `transient`, it may succeed after at least `wait` seconds."""

    def __init__(self, problem: str, transient: bool = False, status: int = 0, wait: float = 0) -> None:
        super().__init__(problem)
        self.problem = problem
        self.transient = transient
        self.status = status
        self.wait = wait


class Withheld(Failure):
    """A refusal from a store that answers the same for an object that does not exist."""


class Changed(Exception):
    """The object is no longer the version that was asked for."""


def refusal(status: int, detail: str = "", retry_after: str = "") -> Failure:
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    problem = f"the server answered {status} {phrase}".rstrip() + (f" ({detail})" if detail else "")
    transient = status in (408, 429) or (status >= 500 and status != 501)
    return Failure(problem, transient, status, int(retry_after) if retry_after.isdecimal() else 0)


def _setting(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise UsageError(f"{name} must be a number above 0, not {text!r}.")
    return float(text)


def timeout_seconds() -> float:
    """How long a server may stay silent."""
    return _setting("SHARDFEED_REMOTE_TIMEOUT", 20)


def most_attempts() -> int:
    return max(1, int(_setting("SHARDFEED_REMOTE_ATTEMPTS", 9)))


class Upload(ABC):
    """An object sent in parts, which nobody sees before `finish`. Each step may be repeated."""

    @abstractmethod
    async def add(self, number: int, offset: int, data: bytes) -> None:
        """Send part `number`, counted from 0. Several may be on their way at once."""

    @abstractmethod
    async def finish(self) -> None: ...

    @abstractmethod
    async def abort(self) -> None: ...


class Backend(ABC):
    """A client for one store in one process. It takes whole URLs, and runs on the event loop alone."""

    endpoint: str = ""  # Tells stores apart that use the same URLs.

    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        self.scheme = scheme
        self.options = options

    @abstractmethod
    async def connect(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    def explain(self, error: Exception) -> Failure | None:
        """What an exception of this backend's library means, if it knows."""
        return None

    @abstractmethod
    async def stat(self, url: str) -> Entry | None: ...

    @abstractmethod
    async def read(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        """A range that lies inside that version of the object. Raises `Changed` if it is another now."""

    @abstractmethod
    async def page(self, folder: str, recursive: bool, start: str) -> tuple[dict[str, Entry | None], str]:
        """Part of a listing, where a folder is `name/` with None, and the `start` of any next part."""

    @abstractmethod
    async def put(self, url: str, data: bytes, only_over: str | None = None) -> None:
        """Write a small object. Where the store can check it, write nothing unless the object has the
        version `only_over`, or is absent if that is empty."""

    @abstractmethod
    async def upload(self, url: str) -> Upload: ...

    @abstractmethod
    async def copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    async def delete(self, url: str) -> None: ...
