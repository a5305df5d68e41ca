"""Text for a terminal. What comes from the data stays text: it cannot move the cursor or forge a line."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Collection, Sequence
from typing import TextIO

from .._inspection.text import aligned, plain


def safe_lines(text: str) -> str:
    """Escape a message as `plain` does, but keep its line breaks, which are our own."""
    return "\n".join(map(plain, text.split("\n")))


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Lay out rows in columns, with the first as the header. The columns numbered in `right` are aligned right."""
    header, *lines = aligned(rows, right)
    return "\n".join([bold(header), *lines])


def tell(message: str) -> None:
    """Print a line, which the caller has made safe, on standard error. Nobody listening is no reason to fail."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(message, file=sys.stderr, flush=True)


def _styled(code: int, text: str, stream: TextIO | None = None) -> str:
    """Give text in an ANSI style, but only if `stream` (by default, standard output) is a terminal."""
    stream = stream or sys.stdout
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{code}m{text}\x1b[0m" if wanted and stream is not None and stream.isatty() else text


bold, red, green, yellow = (functools.partial(_styled, code) for code in (1, 31, 32, 33))
