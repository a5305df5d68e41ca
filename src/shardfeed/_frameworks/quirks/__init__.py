"""All that leans on another library's internals. Each use has a range of versions, and a safe result outside it."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ..._base.threads import top_frames

# What lies between a trainer and a loader that it reads with no code of the user's.
_GO_BETWEENS = ("shardfeed", "torch", "torchdata", "accelerate", "multiprocessing")

# The oldest major version of each library whose internals are known, and the first that is not.
_KNOWN_MAJORS = {
    "accelerate": (1, 2),
    "keras": (2, 4),
    "lightning.fabric": (2, 3),
    "lightning.pytorch": (2, 3),
    "lightning_fabric": (2, 3),
    "pytorch_lightning": (2, 3),
    "tensorflow": (2, 3),
    "tf_keras": (2, 3),
    "transformers": (4, 6),
}


def version_of(package: str) -> tuple[int, ...]:
    """Return a package's major and minor numbers, or () if it is not imported."""
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def is_known(package: str) -> bool:
    """Return whether a package is imported, in a version whose internals are known."""
    oldest, too_new = _KNOWN_MAJORS[package]
    return package in sys.modules and (oldest,) <= version_of(package) < (too_new,)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def frames_in(*packages: str, innermost: FrameType | None = None) -> Iterator[FrameType]:
    """Yield a thread's calls into those packages or modules, or else all its calls, the innermost first.

    By default the thread is this one.
    """
    prefixes = tuple(f"{package}." for package in packages) or ""
    frame = innermost or inspect.currentframe()
    while frame is not None:
        if f"{module_of(frame)}.".startswith(prefixes):
            yield frame
        frame = frame.f_back


def all_threads() -> Iterable[FrameType]:
    """Return the innermost call of each thread."""
    return top_frames().values()


def owner_of(frames: Iterable[FrameType], method: str) -> Any:
    """Return the object whose method of that name is among those calls, or None."""
    return next((frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == method), None)


def is_read_directly_by(*packages: str) -> bool:
    """Return whether one of these packages is calling, with no dataset or callback of the user's in between."""
    callers = (module_of(frame).partition(".")[0] for frame in frames_in())
    return next((package for package in callers if package not in _GO_BETWEENS), "") in packages


def mix_in(target: Any, overrides: type) -> None:
    """Give one object, and no other of its class, the methods of `overrides`.

    They reach the object's own through `original(self)`, which stands for `super()`.
    """
    base: type = type(target)
    target.__class__ = _subclass(base, overrides)


def original(target: Any) -> Any:
    return super(type(target), target)


@functools.cache
def _subclass(base: type, overrides: type) -> type:
    # With a second base class, Python would refuse to change an existing object's class to this one.
    methods = {name: value for name, value in vars(overrides).items() if not name.startswith("__")}
    return type(base)(base.__name__, (base,), {**methods, "__module__": base.__module__})
