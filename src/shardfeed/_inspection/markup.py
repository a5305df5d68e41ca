"""Building HTML and SVG so that text is escaped unless it is known to be markup."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

from .text import plain

_VOID = ("meta", "img", "link")


class Markup(str):
    """Only `tag`, and constants of our own, make these."""


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """Children are text, markup, None, or iterables of those. `class_` is class, and `a_b` is a-b."""
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{settings}>" + ("" if name in _VOID else f"{_content(children)}</{name}>"))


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
