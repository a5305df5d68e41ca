"""The rules for a list of paths as a whole: no litter that a shell brought in, and each file once."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from .files import File
from .local import LocalFile
from .names import is_litter, is_readme

T = TypeVar("T")


def without_named_litter(items: Sequence[T], file_of: Callable[[T], File | None]) -> list[T]:
    """A shell expands `*` to READMEs and litter too, so a list leaves those out, as a folder does."""

    def is_junk(file: File | None) -> bool:
        if file is None or file.name.startswith("."):
            return False
        return is_litter(file.name) or is_readme(file.name)

    return [item for item in items if not is_junk(file_of(item))] or list(items)


def each_once(items: Iterable[T], file_of: Callable[[T], File | None]) -> list[T]:
    """Leaves out a file that comes again, through another pattern or a link. Items without a file all stay."""
    pairs = [(item, file_of(item)) for item in items]
    folders = {os.path.dirname(file.absolute) for _, file in pairs if isinstance(file, LocalFile)}
    real_folders = {folder: os.path.realpath(folder) for folder in folders}

    def place_of(file: File) -> str:
        if not isinstance(file, LocalFile):
            return file.identity
        folder, name = os.path.split(file.absolute)
        return os.path.join(real_folders[folder], name)

    listed = {place_of(file) for _, file in pairs if file is not None}
    kept, seen = [], set[str]()
    for item, file in pairs:
        if file is not None:
            place = place_of(file)
            # Links to one file elsewhere all count: the Hub's cache stores equal files once.
            if isinstance(file, LocalFile) and os.path.islink(place) and os.path.realpath(place) in listed:
                continue
            if place in seen:
                continue
            seen.add(place)
        kept.append(item)
    return kept
