"""Tells whether local data can stay in the page cache."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

# For each version of cgroups, by its file system's type: the files that hold a limit on memory.
_LIMIT_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}


def outgrows_memory(data_bytes: int) -> bool:
    """Whether data takes over two thirds of the memory of the machine or container. `SHARDFEED_DIRECT` overrules."""
    if setting := os.environ.get("SHARDFEED_DIRECT"):
        return setting != "0"
    return 3 * data_bytes > 2 * memory_limit()


def memory_limit(process: Path = Path("/proc/self")) -> int:
    """Return the machine's memory, or the lowest limit of the process's cgroup and of those above it.

    Slurm and systemd set the limit on a cgroup some levels above the one that holds the process.
    """
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError, ValueError):  # Not every system has cgroups.
        for path in _limit_files(process):
            with contextlib.suppress(OSError, ValueError):  # It may be absent, or say "max".
                limits.append(int(path.read_text()))
    return min(limits)


def _limit_files(process: Path) -> Iterator[Path]:
    groups = _memory_cgroups(process)
    for line in os.fsdecode((process / "mountinfo").read_bytes()).splitlines():
        mount, _, system = line.partition(" - ")
        kind = system.partition(" ")[0]
        options = system.rpartition(" ")[2].split(",")
        if kind not in groups or (kind == "cgroup" and "memory" not in options):
            continue
        # In a container, the top of the mount is some cgroup below the machine's own top.
        top, mount_point = (Path(_unescaped(field)) for field in mount.split(" ")[3:5])
        inside = groups[kind].relative_to(top) if groups[kind].is_relative_to(top) else Path()
        for group in (inside, *inside.parents):
            yield from (mount_point / group / name for name in _LIMIT_FILES[kind])


def _memory_cgroups(process: Path) -> dict[str, Path]:
    """Return the process's cgroup, for each version that may limit its memory."""
    groups = {}
    for line in os.fsdecode((process / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = Path(path)
        elif "memory" in controllers.split(","):
            groups["cgroup"] = Path(path)
    return groups


def _unescaped(field: str) -> str:
    """Undo the octal escapes with which the kernel writes a space or a backslash in a path."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)
