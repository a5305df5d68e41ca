"""Which local shards may not be those that their manifest describes, although their sizes are right."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from .._base.units import MiB
from .._storage.local import LocalFile
from .discover import Found
from .manifest import MANIFEST

_CHECK_ALL_BYTES = 64 * MiB
_CLOCK_TICK_NS = 10_000_000


def doubtful(found: Iterable[Found]) -> set[str]:
    """The identities of the files that are worth a check against their manifest's CRC.

    A conversion writes its manifest last. Whatever changed on disk after that may be another file, but may
    also be a true copy, and a copied dataset should not be read twice. A file from elsewhere is nearly always
    the newest or the oldest, and one is enough to stop the run.
    """
    folders: dict[str, list[LocalFile]] = {}
    for one in found:
        if one.entry is not None and isinstance(one.file, LocalFile):
            folders.setdefault(os.path.dirname(one.file.absolute), []).append(one.file)
    chosen: list[LocalFile] = []
    for folder, files in folders.items():
        written_ns = _written_ns(folder)
        if all(file.changed_ns <= written_ns for file in files):
            continue
        if sum(file.size for file in files) > _CHECK_ALL_BYTES:
            by_arrival = sorted(files, key=lambda file: file.changed_ns)
            by_age = sorted(files, key=lambda file: file.modified_ns)
            files = [by_arrival[0], by_arrival[-1], by_age[0], by_age[-1]]
        chosen += files
    return {file.identity for file in chosen}


def _written_ns(folder: str) -> int:
    """When the manifest was written. 0 if it was put there later: then the folder has not changed since."""
    with contextlib.suppress(OSError):
        manifest = os.stat(os.path.join(folder, MANIFEST))
        since = os.stat(folder).st_ctime_ns - manifest.st_ctime_ns
        if since > 0 or (since == 0 and manifest.st_ctime_ns - manifest.st_mtime_ns <= _CLOCK_TICK_NS):
            return manifest.st_mtime_ns
    return 0
