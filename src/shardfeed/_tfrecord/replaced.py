"""Telling a local shard from another of the same size. Only all of its bytes can tell that."""

from __future__ import annotations

import contextlib
import functools
import os

from .. import _core
from .._base.errors import SourceError
from .._storage import cache
from .._storage.local import LocalFile, LocalStore
from .scan import scan_file


def holds_other_records(file: LocalFile, data_crc: int) -> bool:
    """It reads the file, once on each machine. False for a damaged one, since reading will name the record."""
    key = f"{cache.cache_key(file)}-{data_crc:08x}"
    with cache.one_at_a_time(key):
        if os.path.exists(note := os.path.join(cache.cache_folder("checked"), key)):
            return False
        summary, _ = scan_file(file)
        if summary.data_crc32c != data_crc and not summary.damage:
            return True
        with contextlib.suppress(SourceError):
            LocalStore().write_whole(note, b"")
    return False


@functools.lru_cache(maxsize=1 << 16)
def tally_of(identity: str, size: int, data_crc: int) -> _core.Tally:
    """All of a process's Datasets share it, so that a training part and a held-out part add up to the file."""
    return _core.Tally(size, data_crc)


os.register_at_fork(after_in_child=tally_of.cache_clear)  # A thread of the parent's may have held one.
