"""Sizes in bytes, as people type and read them."""

from __future__ import annotations

import re

from .errors import UsageError, whole_number

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30

_SIZE = re.compile(r"\s*(\d[\d_]*\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_bytes(name: str, value: float | str, minimum: int = 1) -> int:
    """Read `268435456`, `"256MiB"` or `"1.5 GB"` as the option `name`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str):
        match = _SIZE.fullmatch(value)
        if match is None:
            raise UsageError(f"{name} must be a size such as 256MiB or 2GB, not {value!r}.")
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        value = round(float(number.replace("_", "")) * (1024 if binary else 1000) ** power)
    return whole_number(name, value, minimum)


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 shard" or "1,200 records"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
