"""Why a request failed, and whether to make it again."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus

from ..._base.errors import SourceError, UsageError


@dataclass(eq=False)
class Failure(Exception):
    """One attempt failed. If that is `transient`, the request may succeed after at least `wait` seconds."""

    problem: str
    transient: bool = False
    status: int = 0
    wait: float = 0
    withheld: bool = False  # A refusal from a store that answers the same for an object that does not exist.


class Withheld(SourceError):
    """The store refused, but it also refuses what does not exist, so the object may simply be absent."""


class Changed(Exception):
    """The object is no longer the version that was asked for."""


def refusal(status: int, headers: Mapping[str, str], detail: str = "") -> Failure:
    """Return the failure that an HTTP status stands for."""
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    problem = f"the server answered {status} {phrase}".rstrip() + (f" ({detail})" if detail else "")
    transient = status in (401, 408, 429) or (status >= 500 and status != 501)
    return Failure(problem, transient, status, _asked_wait(status, headers))


def _asked_wait(status: int, headers: Mapping[str, str]) -> float:
    """Return the seconds to wait, from `Retry-After` or, as the Hugging Face Hub has it, from `RateLimit`."""
    after = headers.get("retry-after", "").strip()
    if after.replace(".", "", 1).isdecimal():
        return float(after)
    with contextlib.suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(after).timestamp() - time.time(), 0)
    reset = re.search(r"\b(?:t|reset)=(\d+)", headers.get("ratelimit", ""))
    return float(reset[1]) if reset and status == 429 else 0


def meaning(error: Exception) -> Failure:
    """Return the failure that an exception stands for, if it is not one of a store's own."""
    import aiohttp

    if isinstance(error, TimeoutError):
        return Failure("the request timed out", transient=True)
    if isinstance(error, aiohttp.ClientPayloadError):
        return Failure("the reply was cut short", transient=True)
    if isinstance(error, aiohttp.TooManyRedirects):
        return Failure("the server redirects without end")
    if isinstance(error, aiohttp.ClientResponseError):  # Its text quotes the reply, whatever that holds.
        return Failure("the reply was not valid HTTP", transient=True)
    if isinstance(error, aiohttp.InvalidURL):
        return Failure("the address, or one that it redirects to, is not a valid URL")
    # The drivers of other stores use requests, httpx and the like, which agree on these names.
    reply = getattr(error, "response", None)
    status = getattr(reply, "status_code", None)
    if isinstance(status, int):
        return refusal(status, getattr(reply, "headers", {}))
    broken = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    broken |= isinstance(error, ConnectionError | aiohttp.ClientConnectionError)
    transient = broken and not isinstance(error, aiohttp.ClientSSLError)
    return Failure(f"{type(error).__name__}: {error}", transient)


def setting(name: str, default: float) -> float:
    """Read a positive number from the environment. The name "TIMEOUT" stands for `SHARDFEED_REMOTE_TIMEOUT`."""
    name = f"SHARDFEED_REMOTE_{name}"
    text = os.environ.get(name) or str(default)
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise UsageError(f"{name} must be a number above 0, not {text!r}.")
    return float(text)


def timeout_seconds() -> float:
    """Return how long a server may stay silent."""
    return setting("TIMEOUT", 20)
