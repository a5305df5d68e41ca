"""All that leans on another library's internals. Each use has a range of versions, and a safe result outside it."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from types import FrameType


def has_version(package: str, oldest: tuple[int, ...], before: tuple[int, ...]) -> bool:
    """Whether it is imported, and in that range."""
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    return oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) < before


def frames_in(*packages: str) -> Iterator[FrameType]:
    """This thread's calls into those packages or modules, the innermost first."""
    prefixes = tuple(f"{package}." for package in packages)
    frame = inspect.currentframe()
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(prefixes):
            yield frame
        frame = frame.f_back
