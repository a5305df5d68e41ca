"""Which local shards may not be those that their manifest describes, although their sizes are right.

A conversion writes its manifest last, and seals it. In any other folder a shard may be another file, but is
most likely a true copy, and a copied dataset should not be read twice. So its CRC is tallied from the reads that
are made anyway, and only the shards that their times single out are checked beforehand.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from .._base.units import MiB
from .._storage.files import MANIFEST, File
from .._storage.local import LocalFile
from .._tfrecord.shard import Doubt

_CHECK_ALL_BYTES = 64 * MiB
_CLOCK_TICK_NS = 10_000_000
_SEAL_NS = 100_000


def seal(folder: str) -> None:
    """End the manifest's time in the digits of its folder's inode, which no copy of the folder has."""
    with contextlib.suppress(OSError):
        status = os.stat(path := os.path.join(folder, MANIFEST))
        sealed_ns = status.st_mtime_ns + (os.stat(folder).st_ino - status.st_mtime_ns) % _SEAL_NS
        os.utime(path, ns=(status.st_atime_ns, sealed_ns))


def doubts_about(shards: Iterable[File | None]) -> dict[str, Doubt]:
    """By the identities of these files, which lie beside their manifests."""
    folders: dict[str, list[LocalFile]] = {}
    for file in shards:
        if isinstance(file, LocalFile):
            folders.setdefault(os.path.dirname(file.absolute), []).append(file)
    doubts: dict[str, Doubt] = {}
    for folder, files in folders.items():
        written_ns, sealed = _written(folder)
        touched = any(file.changed_ns > written_ns for file in files)
        if touched or not sealed:
            doubts |= {file.identity: "tally" for file in files}
        if touched:
            doubts |= {file.identity: "check" for file in _singled_out(files)}
    return doubts


def _singled_out(files: list[LocalFile]) -> list[LocalFile]:
    """A file from elsewhere is nearly always the newest or the oldest, and one is enough to stop the run."""
    if sum(file.size for file in files) <= _CHECK_ALL_BYTES:
        return files
    by_arrival = sorted(files, key=lambda file: file.changed_ns)
    by_age = sorted(files, key=lambda file: file.modified_ns)
    return [by_arrival[0], by_arrival[-1], by_age[0], by_age[-1]]


def _written(path: str) -> tuple[int, bool]:
    """When a folder's manifest was written, and whether it is sealed. 0 for one that was put there later."""
    with contextlib.suppress(OSError):
        folder, manifest = os.stat(path), os.stat(os.path.join(path, MANIFEST))
        if manifest.st_mtime_ns % _SEAL_NS == folder.st_ino % _SEAL_NS:
            return manifest.st_mtime_ns, True
        # The release did not seal. But it removed its work folder after the manifest was in place.
        since = folder.st_ctime_ns - manifest.st_ctime_ns
        if since > 0 or (since == 0 and manifest.st_ctime_ns - manifest.st_mtime_ns <= _CLOCK_TICK_NS):
            return manifest.st_mtime_ns, False
    return 0, False
