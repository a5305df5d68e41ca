"""Holds how to reach a store, in a form that pickles. Every request passes here, to be retried and explained."""

from __future__ import annotations

import asyncio
import hashlib
import math
import os
import pickle
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ..._base.errors import ShardfeedError, SourceError, listing, warn
from ..local import changed_error
from .backend import Backend
from .failures import Changed, Failure, Withheld, setting
from .pickling import LeftOut, is_for_a_worker, with_secrets, without_secrets
from .runtime import Runtime, runtime, wait_for
from .secrets import scrub

T = TypeVar("T")
_Pickled = tuple[type[Backend], dict[str, Any], dict[str, Any]]
_QUERY = "the URL's query"

FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 30
_ATTEMPTS_AFTER_401 = 3
_THROTTLED = 429, 503
_QUIET_SECONDS = 10  # Throttling is not worth a warning before this.
_WARNING_SECONDS = 300
# Seeded by the system, so that ranks which share a seed, or a parent, do not retry in step.
_jitter = random.SystemRandom()


class Connection:
    """The way to one store: its kind of backend, its options and its credentials."""

    def __init__(self, kind: type[Backend], options: dict[str, Any], query: str = "") -> None:
        self.kind = kind
        self.options = options
        self.query = query  # A web URL's query may be a signature, so no other object keeps it.
        self.hasty = False  # If set, it does not sit out long throttling.
        self._client_key = ""
        self._made = time.monotonic()
        self._missing: list[LeftOut] = []  # The secrets that did not come with a pickle.
        self._as_pickled: _Pickled | None = None

    def __getstate__(self) -> _Pickled:
        if self._missing and self._as_pickled is not None:
            return self._as_pickled  # The next process may have what this one lacks.
        address = {_QUERY: self.query}
        if is_for_a_worker():
            return self.kind, self.options, address
        return self.kind, without_secrets(self.options), without_secrets(address)

    def __setstate__(self, state: _Pickled) -> None:
        kind, options, address = state
        missing: list[LeftOut] = []
        query = with_secrets(address, missing).get(_QUERY, "")
        Connection.__init__(self, kind, with_secrets(options, missing), query)
        self._missing = missing
        self._as_pickled = state

    def _expect_secrets(self, what: str) -> None:
        """Refuse to make a request if a secret was lost in a pickle.

        The store's library may still find what an unset variable stood for. But without any other secret, or
        without a query, a request might go to another server or get another file.
        """
        needed = [one.option for one in self._missing if not one.variable or one.option == _QUERY]
        if needed:
            raise SourceError(
                f"{what}: it comes from a pickle, which leaves out credentials: here {listing(needed)}.",
                "Open it again in this process, with sf.open.",
            )

    def _key(self) -> str:
        """Return a key that is equal for connections which may share a client."""
        if not self._client_key:
            prefixes = ("AWS_", "HF_", "GOOGLE_", "STORAGE_EMULATOR_", "SHARDFEED_REMOTE_")
            settings = sorted(item for item in os.environ.items() if item[0].startswith(prefixes))
            try:
                options = pickle.dumps(self.options)
            except Exception:  # A live session, say. Its client keeps it alive, so the address stays its own.
                options = repr(self.options).encode()
            self._client_key = hashlib.sha256(repr((self.kind, settings)).encode() + options).hexdigest()
        return self._client_key

    async def _connect(self, current: Runtime) -> Backend:
        async with current.connecting:
            if self._key() not in current.backends:
                backend = self.kind(dict(self.options))
                await backend.connect()
                current.backends[self._key()] = backend
        return current.backends[self._key()]

    async def ask(self, action: str, path: str, request: Callable[[Backend], Awaitable[T]]) -> T:
        """Make a request until it succeeds, or raise a `SourceError` about doing `action` to `path`."""
        self._expect_secrets(f"Cannot {action} {path}")
        current = runtime()
        host = path.split("/", 3)[2]
        attempts = faults = 0  # Faults are the attempts that failed other than by throttling.
        waited = 0.0
        heeded = 0.0  # The end of the last wait that this request was told of itself, and has slept through.
        # The slot is kept through the pauses, so a store that throttles gets fewer requests.
        async with current.slots:
            while True:
                # A wait that the server asked of one request holds for all.
                until = current.quiet_until.get(host, 0)
                if until > heeded and until > time.monotonic():
                    await asyncio.sleep(min(until - time.monotonic(), self._patience()))
                outcome = await self._attempt(current, request)
                # Errors are raised out here, so that no chained exception carries a signed URL or a header along.
                if isinstance(outcome, Changed):
                    raise changed_error(path)
                if not isinstance(outcome, Failure):
                    return outcome
                # Throttling is a matter of time, unless the user has set a number of attempts.
                throttled = outcome.status in _THROTTLED and not os.environ.get("SHARDFEED_REMOTE_ATTEMPTS")
                attempts += 1
                if not throttled:
                    faults += 1
                most = min(setting("ATTEMPTS", 9), _ATTEMPTS_AFTER_401 if outcome.status == 401 else math.inf)
                backoff = min(FIRST_PAUSE * 2 ** min(attempts - 1, 16), _LONGEST_PAUSE)
                pause = max(backoff * _jitter.uniform(0.5, 1), outcome.wait)
                waited += pause
                if not outcome.transient or faults >= most or waited > self._patience():
                    raise self._error(f"Cannot {action} {path}", outcome, attempts)
                if outcome.wait:
                    current.quiet_until[host] = heeded = time.monotonic() + outcome.wait
                if waited >= _QUIET_SECONDS and attempts > faults and time.monotonic() > current.next_warning:
                    current.next_warning = time.monotonic() + _WARNING_SECONDS
                    warn(
                        f"The store of {path} is throttling: {scrub(outcome.problem, self.options)}. Trying again "
                        f"in {pause:.0f} s, and for up to {self._patience():.0f} s (SHARDFEED_REMOTE_PATIENCE)."
                    )
                await asyncio.sleep(pause)

    def _patience(self) -> float:
        return _LONGEST_PAUSE if self.hasty else setting("PATIENCE", 900)

    async def _attempt(
        self, current: Runtime, request: Callable[[Backend], Awaitable[T]]
    ) -> T | Failure | Changed:
        try:
            backend = current.backends.get(self._key()) or await self._connect(current)
            backend.asked_since = max(backend.asked_since, self._made)
            return await request(backend)
        except ShardfeedError:
            raise
        except (Changed, Failure) as error:
            return error
        except Exception as error:
            return self.kind.explain(error)

    def call(self, action: str, path: str, request: Callable[[Backend], Awaitable[T]]) -> T:
        """Do as `ask` does, from any thread but the event loop's, and wait for the result."""
        return wait_for(self.ask(action, path, request))

    def _error(self, what: str, failure: Failure, attempts: int) -> SourceError:
        problem = scrub(failure.problem, self.options).rstrip(".")
        advice = ""
        if failure.transient and attempts > 1:
            problem += f", at the last of {attempts} attempts"
        if failure.status in (401, 403):
            advice = "Check the path, and that your credentials allow this and have not expired."
        elif failure.status in _THROTTLED:
            if failure.wait:
                problem += f", and asks for a wait of {failure.wait:,.0f} s"
            advice = "Try again later, or raise SHARDFEED_REMOTE_PATIENCE."
        elif failure.transient:
            advice = "Check the address and the network, then try again."
        if unset := [one.variable for one in self._missing]:
            advice = f"{advice} Set {', '.join(unset)} in this process too: a pickle leaves that out.".strip()
        error = Withheld if failure.withheld else SourceError
        return error(f"{what}: {problem}.", advice)
