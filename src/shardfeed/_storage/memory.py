"""Whether local data can stay in the page cache."""

from __future__ import annotations

import contextlib
import os


def outgrows_memory(data_bytes: int) -> bool:
    """Over two thirds of the memory of the machine, or of its container. `SHARDFEED_DIRECT` overrules that."""
    if setting := os.environ.get("SHARDFEED_DIRECT"):
        return setting != "0"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(path) as limit:
            memory = min(memory, int(limit.read()))
    return 3 * data_bytes > 2 * memory
