"""Telling a local shard from another of the same size. That takes a read of all of it, so answers are kept."""

from __future__ import annotations

import contextlib
import os

from .. import _core
from .._base.errors import SourceError
from .._base.threads import raise_if_stopped
from .._base.units import MiB
from .._storage import cache
from .._storage.local import LocalFile, LocalStore
from .indexing import scan_file
from .inflate import DamagedStream, inflate_quickly


def holds_other_records(file: LocalFile, compression: str | None, data_crc: int) -> bool:
    """False also for a damaged file, since reading will name the record that is."""
    key = f"{cache.cache_key(file)}-{data_crc:08x}"
    with cache.one_at_a_time(key):
        if os.path.exists(note := os.path.join(cache.cache_folder("checked"), key)):
            return False
        if _frames_crc(file, compression) != data_crc:
            summary, _ = scan_file(file, complete=False, fine=False, keep_copy=False, give_up=True)
            if not summary.damage:
                return True
        with contextlib.suppress(SourceError):
            LocalStore().write_whole(note, b"")
    return False


def _frames_crc(file: LocalFile, compression: str | None) -> int | None:
    pieces = (file.read(offset, MiB) for offset in range(0, file.size, MiB))
    crc = 0
    try:
        for piece in (piece for piece, _ in inflate_quickly(file, compression)) if compression else pieces:
            crc = _core.crc32c(piece, crc)
            raise_if_stopped()
    except DamagedStream:
        return None
    return crc
