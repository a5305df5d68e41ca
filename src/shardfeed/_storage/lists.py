"""The rules for a list of paths as a whole: no litter that a shell brought in, and each file once."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from .._base.units import KiB
from .files import File
from .local import LocalFile
from .names import backup_of, copy_of, is_litter, is_readme, unpacked

_GZIP_WINDOW_BITS = 31  # This tells zlib to expect gzip's header.
T = TypeVar("T")


def without_named_litter(items: Sequence[T], file_of: Callable[[T], File | None]) -> list[T]:
    """Leave READMEs and litter out of a list, as a folder does, since a shell expands `*` to those too."""

    def is_junk(file: File | None) -> bool:
        if file is None or file.name.startswith("."):
            return False
        return is_litter(file.name) or is_readme(file.name)

    return [item for item in items if not is_junk(file_of(item))] or list(items)


def each_once(items: Iterable[T], file_of: Callable[[T], File | None]) -> list[T]:
    """Leave out a file that comes again: by another pattern, or as a link, copy, backup or gzip of a listed one."""
    pairs = [(item, file_of(item)) for item in items]
    folders = {os.path.dirname(file.absolute) for _, file in pairs if isinstance(file, LocalFile)}
    real_folders = {folder: os.path.realpath(folder) for folder in folders}

    def place_of(file: File) -> str:
        if not isinstance(file, LocalFile):
            return file.identity
        folder, name = os.path.split(file.absolute)
        return os.path.join(real_folders[folder], name)

    listed = {place_of(file): file for _, file in pairs if file is not None}

    def stands_for_another(place: str, file: File) -> bool:
        # Links to one file elsewhere all count: the Hub's cache stores equal files once.
        if isinstance(file, LocalFile) and os.path.islink(place) and os.path.realpath(place) in listed:
            return True
        plain = listed.get(unpacked(place) or "")
        original = listed.get(copy_of(place) or "")
        is_backup = backup_of(place) in listed
        return is_backup or same_bytes(file, original) or (plain is not None and inflates_to(file, plain))

    kept = []
    seen: set[str] = set()
    for item, file in pairs:
        if file is not None:
            place = place_of(file)
            if place in seen or stands_for_another(place, file):
                continue
            seen.add(place)
        kept.append(item)
    return kept


def same_bytes(one: File | None, other: File | None) -> bool:
    if one is None or other is None or one.size != other.size:
        return False
    return all(map(bytes.__eq__, one.blocks(), other.blocks()))


def inflates_to(packed: File, plain: File) -> bool:
    """Whether a gzip file holds the plain one. Both may be huge, so only the start and the size are compared."""
    try:
        start = zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(packed.read(0, 64 * KiB), 64 * KiB)
    except zlib.error:
        return False
    # gzip's last 4 bytes are the inflated size, modulo 2**32.
    size = int.from_bytes(packed.read(max(packed.size - 4, 0), 4), "little")
    return size == plain.size % 2**32 and start == plain.read(0, len(start))
