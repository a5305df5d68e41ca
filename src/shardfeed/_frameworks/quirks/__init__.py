"""All that leans on another library's internals. Each use has a range of versions, and a safe result outside it."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any


def has_version(package: str, oldest: tuple[int, ...], before: tuple[int, ...]) -> bool:
    """Whether it is imported, and in that range."""
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    return oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) < before


def frames_in(*packages: str) -> Iterator[FrameType]:
    """This thread's calls into those packages or modules, or else all its calls, the innermost first."""
    prefixes = tuple(f"{package}." for package in packages) or ""
    frame = inspect.currentframe()
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(prefixes):
            yield frame
        frame = frame.f_back


def owner_of(frames: Iterable[FrameType], method: str) -> Any:
    """The object whose method of that name is among those calls, or None."""
    return next((frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == method), None)
