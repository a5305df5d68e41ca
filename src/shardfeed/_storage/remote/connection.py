"""How to reach a store, in a form that pickles. Every request passes here, to be retried and explained."""

from __future__ import annotations

import asyncio
import hashlib
import os
import pickle
import random
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ..._base.errors import ShardfeedError, SourceError
from ..local import changed_error
from .backend import Backend
from .failures import Changed, Failure, Withheld, meaning, setting
from .runtime import Runtime, runtime, wait_for
from .secrets import scrub

T = TypeVar("T")

FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 30
# Seeded by the system, so that ranks which share a seed, or a parent, do not retry in step.
_jitter = random.SystemRandom()


class Connection:
    def __init__(self, kind: type[Backend], scheme: str, options: dict[str, Any]) -> None:
        self.kind = kind
        self.scheme = scheme
        self.options = options
        self._client_key = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.kind, self.scheme, self.options)

    def _key(self) -> str:
        """Equal for connections that may share a client."""
        if not self._client_key:
            prefixes = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_", "SHARDFEED_REMOTE_")
            settings = sorted(item for item in os.environ.items() if item[0].startswith(prefixes))
            try:
                options = pickle.dumps(self.options)
            except Exception:  # A live session, say. Its client keeps it alive, so the address stays its own.
                options = repr(self.options).encode()
            self._client_key = hashlib.sha256(repr((self.scheme, settings)).encode() + options).hexdigest()
        return self._client_key

    async def _connect(self, current: Runtime) -> Backend:
        async with current.connecting:
            if self._key() not in current.backends:
                backend = self.kind(self.scheme, dict(self.options))
                await backend.connect()
                current.backends[self._key()] = backend
        return current.backends[self._key()]

    async def ask(self, action: str, path: str, request: Callable[[Backend], Awaitable[T]]) -> T:
        """Make a request until it succeeds, or raise a `SourceError` about doing `action` to `path`."""
        current = runtime()
        attempts = 0
        # The slot is kept through the pauses, so a store that throttles gets fewer requests.
        async with current.slots:
            while True:
                backend = current.backends.get(self._key())
                try:
                    backend = backend or await self._connect(current)
                    return await request(backend)
                except ShardfeedError:
                    raise
                except Changed:
                    failure = None
                except Failure as error:
                    failure = error
                except Exception as error:
                    failure = backend.explain(error) if backend else meaning(error)
                # Raised out here, so that no chained exception carries a signed URL or a header along.
                if failure is None:
                    raise changed_error(path)
                attempts += 1
                if not failure.transient or attempts >= setting("ATTEMPTS", 9):
                    raise self._error(f"Cannot {action} {path}", failure, attempts)
                pause = FIRST_PAUSE * 2 ** min(attempts - 1, 16) * _jitter.uniform(0.5, 1)
                await asyncio.sleep(min(max(pause, failure.wait), _LONGEST_PAUSE))

    def call(self, action: str, path: str, request: Callable[[Backend], Awaitable[T]]) -> T:
        """`ask`, from any other thread."""
        return wait_for(self.ask(action, path, request))

    def _error(self, what: str, failure: Failure, attempts: int) -> SourceError:
        problem, advice = scrub(failure.problem, self.options).rstrip("."), ""
        problem += f", at the last of {attempts} attempts" if failure.transient and attempts > 1 else ""
        if failure.transient:
            advice = "Check the address and the network, then try again."
        elif failure.status in (401, 403):
            advice = "Check the path, and that your credentials allow this and have not expired."
        return (Withheld if failure.withheld else SourceError)(f"{what}: {problem}.", advice)
