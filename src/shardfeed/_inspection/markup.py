"""Building HTML and SVG so that text is escaped unless it is known to be markup."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from typing import Any

from .text import plain

_VOID = ("meta", "img", "link")
_SPACES_AND_JOINERS = re.compile("([\u00a0\u00ad\u2000-\u200d\u202f\u3000])")


class Markup(str):
    """Text that is safe to put into a page as it is. Only this module, and constants of our own, make these."""


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """Build an element. Children are text, markup, None, or iterables of those.

    The attribute `class_` becomes `class`, and `a_b` becomes `a-b`.
    """
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{settings}>" + ("" if name in _VOID else f"{_content(children)}</{name}>"))


def paragraph(line: str) -> Markup:
    """Give a line of someone's writing. Its special spaces and joiners stay, since many scripts need them."""
    runs = _SPACES_AND_JOINERS.split(line.expandtabs(4))
    return tag("p", (Markup(run) if number % 2 else run for number, run in enumerate(runs)), dir="auto")


def _attribute(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else _content(str(value))


def _content(child: Any) -> str:
    if child is None or isinstance(child, Markup):
        return child or ""
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_content, child))
    return html.escape(plain(str(child)))


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]], **cell_attributes: Any) -> Markup:
    def line(kind: str, cells: Iterable[Any]) -> Markup:
        return tag("tr", (tag(kind, cell, **cell_attributes) for cell in cells))

    return tag("table", tag("thead", line("th", header)), tag("tbody", (line("td", row) for row in rows)))
