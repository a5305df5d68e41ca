"""Numbers, names and values as short text for people. Nothing from the data leaves here as a control code."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

from .._base.units import counted

# A page wraps its labels, so this only keeps a document that was used as a label from filling it.
PAGE_LABEL_WIDTH = 300


def plain(text: str, most: int | None = None) -> str:
    """Escape whatever does not print, and then cut the text to `most` cells of a terminal."""
    text = text if most is None else text[: 2 * most]  # An accent may take no cell.
    text = text if text.isprintable() else "".join(map(_character, text))
    if most is None or width(text) <= most:
        return text
    while width(text) > most - 3:
        text = text[:-1]
    return text + "..."


def _character(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # A byte that was not UTF-8.
        return f"\\x{ord(character) & 0xFF:02x}"
    return character if character.isprintable() else repr(character)[1:-1]


def width(text: str) -> int:
    """Count the cells that text takes in a terminal."""
    if text.isascii():
        return len(text)
    return sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Give lines of `plain` cells in columns. Those numbered in `right` are aligned to the right."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (most - width(cell)) for cell, most in zip(row, widths, strict=True)]
        padded = (gaps[n] + cell if n in right else cell + gaps[n] for n, cell in enumerate(row))
        lines.append("  ".join(padded).rstrip())
    return lines


def shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (letters are meant, not folders)


def number(value: float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def span(low: Any, high: Any, text: Callable[[Any], str] = number) -> str:
    """Give "3 to 5", or just "3" if both ends read the same."""
    return " to ".join(dict.fromkeys([text(low), text(high)]))


def distinct_text(stats: Mapping[str, Any]) -> str:
    return counted(stats["distinct"], "value") + ("" if stats["exact"] else " or more")


def percent(share: float) -> str:
    """Give a share as a percentage. Only none is 0%, and only all is 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def value_text(value: Any, most: int = 24) -> str:
    return (plain(str(value), most) or '""') if isinstance(value, str | bool) else number(value)


def short_values(stats: Mapping[str, Any], count: int, most: int) -> list[tuple[str, int]]:
    """Give the commonest texts with their counts, or none if any of them is wider than `most`."""
    rows = [(value_text(value, most + 4), times) for value, times in stats["top"][:count]]
    return rows if all(width(text) <= most for text, _ in rows) else []


def class_name(value: Any, classes: Sequence[str] | None) -> str | None:
    """Give the name that a label stands for, if it has one."""
    if classes and isinstance(value, Integral) and 0 <= int(value) < len(classes):
        return classes[int(value)]
    return None
