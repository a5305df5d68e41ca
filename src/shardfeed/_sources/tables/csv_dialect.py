"""From delimited bytes to cells. Arrow parses; NumPy first removes what Arrow would take for content."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.csv

from ..._arrays import Array
from ..._base.errors import listing
from ..._base.units import counted
from .features import ArrowData, owned_reader
from .text import LONGEST_ROW, TextFault, count_lines, last_line_end

_LF, _CR = b"\n\r"
_QUOTE_ADVICE = (
    "Inside a quoted cell, write it twice. If the file quotes nothing, pass quote='none' (--quote none)."
)


class Row(NamedTuple):
    """One row as Python reads it: where it lies in its text, and its cells."""

    line: int  # Where it starts, from 0.
    start: int
    end: int
    cells: list[str]
    text: bytes = b""  # As the file has it.

    @property
    def shown(self) -> str:
        """The first few cells, for messages."""
        return listing(filter(None, self.cells), 6)


def _unquoted(places: Array, marks: Array) -> Array:
    """Keep the places that lie outside quotes, which are those with an even number of `marks` before them."""
    return places[np.searchsorted(marks, places) % 2 == 0] if len(marks) else places


class Dialect:
    """How cells are set apart. `quote` is empty if they are never quoted.

    Spaces around a cell are not part of it unless they are inside its quotes. A line of nothing but spaces
    and delimiters is blank, and is no row.
    """

    def __init__(self, delimiter: str, quote: str) -> None:
        self.delimiter, self.quote = delimiter.encode(), quote.encode()
        self._padding = b" " if delimiter in "\t " else b" \t"
        self.filler = self._padding + self.delimiter + b"\r\n"
        pattern_values = {
            b"d": re.escape(self.delimiter),
            b"q": re.escape(self.quote) or b"\0",
            b"p": self._padding,
        }
        opened = rb"[%(d)s\r\n][%(p)s]*+(%(q)s)(?:[^%(q)s]++|%(q)s%(q)s)*+" % pattern_values
        self._quoted_cell = re.compile(opened + rb"(%(q)s?)(?=([%(p)s]*[%(d)s\r\n])?)" % pattern_values)

    def rows(self, data: bytes, line: int = 0, start: int = 0) -> Iterator[Row]:
        """Parse row by row, with stripped cells.

        It is slow, and serves the start of a file, label tables and finding faults.
        """
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))  # It cannot be set for one reader.
        lines = data[start:].splitlines(keepends=True)
        done = 0
        tab = "\t" if b"\t" in self._padding else " "  # `csv` passes over spaces alone before a quote.
        reader = csv.reader(
            (one.decode().replace(f'{tab}"', ' "').rstrip("\r\n").rstrip(" ") + "\n" for one in lines),
            delimiter=self.delimiter.decode(),
            quotechar=self.quote.decode() or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        for cells in reader:
            text = b"".join(lines[done : reader.line_num])
            if text.strip(self.filler):
                yield Row(line + done, start, start + len(text), [cell.strip() for cell in cells], text)
            done, start = reader.line_num, start + len(text)

    def line_of(self, data: bytes, row: int) -> int:
        return next(itertools.islice(self.rows(data), row, None)).line

    def last_row_end(self, data: bytes) -> int:
        """Give the place just past the last line break that is not inside quotes, or 0."""
        end = last_line_end(data)
        if self.quote and self.quote in data:
            marks = self._quote_marks(b"\n%s\n" % data)[0] - 1
            while (before := int(np.searchsorted(marks, end))) % 2:
                end = last_line_end(data, int(marks[before - 1]))
        return end

    def misquoted(self, data: bytes) -> bool:
        return self._quote_marks(b"\n%s\n" % data)[1] is not None

    def _quote_marks(self, framed: bytes) -> tuple[Array, int | None]:
        """Give where quoting turns on and off, and the start of the first quoted cell that has more after its end.

        `framed` is the text between two added line breaks, so that every cell has an edge on both sides.
        """
        if not self.quote or self.quote not in framed:
            return np.empty(0, np.int64), None
        text = np.frombuffer(framed, np.uint8)
        marks = np.flatnonzero(text == self.quote[0])
        if self._all_at_edges(text, marks[0::2], -1) and self._all_at_edges(text, marks[1::2], 1):
            return marks, None
        # Some marks are content, as in `5" nail`, so only reading from the left tells which.
        found, malformed = [], None
        for match in self._quoted_cell.finditer(framed):
            found += [match.start(1), match.start(2)] if match[2] else [match.start(1)]
            if malformed is None and match[2] and match[3] is None:
                malformed = match.start(1)
        return np.array(found, np.int64), malformed

    def _all_at_edges(self, text: Array, marks: Array, step: int) -> bool:
        """Say whether each mark is doubled on that side, or has only padding between it and a cell's edge."""
        beside = marks + step
        beside = beside[text[beside] != self.quote[0]]
        while len(beside):
            beside = beside[~self._is_edge(text[beside])]
            if not self._is_padding(text[beside]).all():
                return False
            beside += step
        return True

    def _is_edge(self, text: Array) -> Array:
        return np.asarray((text == self.delimiter[0]) | (text == _LF) | (text == _CR))

    def _is_padding(self, text: Array) -> Array:
        return np.asarray((text == self._padding[0]) | (text == self._padding[-1]))

    def tidied(self, data: bytes) -> bytes | Array:
        """Give the bytes without padding, and with blank rows emptied.

        If `data` has neither, it is given back itself.
        """
        framed = b"\n%s\n" % data
        marks, malformed = self._quote_marks(framed)
        if malformed is not None or len(marks) % 2:
            at = int(marks[-1]) if malformed is None else malformed
            problem = "never closes" if malformed is None else "closes before the end of its cell"
            line = count_lines(framed[1:at])
            raise TextFault(line, f"a quotation mark opens here and {problem}.", _QUOTE_ADVICE)
        text = np.frombuffer(framed, np.uint8)
        breaks = text == _LF
        if b"\r" in data:
            breaks |= text == _CR
        drop = self._padding_mask(text, breaks, marks) if b" " in data or self._padding[-1:] in data else None
        # Each line's end moves over delimiters and padding, all lines at once. One that reaches a break is blank.
        starts = ends = _unquoted(np.flatnonzero(breaks[:-1]) + 1, marks)
        while len(starts):
            filler = (text[ends] == self.delimiter[0]) | self._is_padding(text[ends])
            starts, ends = starts[filler], ends[filler] + 1
            for start, end in zip(starts[breaks[ends]].tolist(), ends[breaks[ends]].tolist(), strict=True):
                drop = np.zeros(len(text), bool) if drop is None else drop
                drop[start:end] = True
        return data if drop is None or not drop.any() else text[np.logical_not(drop, out=drop)]

    def _padding_mask(self, text: Array, breaks: Array, marks: Array) -> Array:
        """Mark the spaces that touch a cell's edge, or touch other such spaces, outside quotes."""
        spaces = self._is_padding(text)
        edges = text == self.delimiter[0]
        edges |= breaks
        drop, found = np.zeros(len(text), bool), np.zeros(len(text), bool)
        for step, neighbours in ((1, edges[:-2]), (-1, (breaks if self.delimiter == b" " else edges)[2:])):
            np.logical_and(spaces[1:-1], neighbours, out=found[1:-1])
            if not len(marks):
                # Padding is mostly one space, which whole masks remove far faster than lists of places.
                drop |= found
                found[1:-1] &= spaces[2:] if step == 1 else spaces[:-2]
            places = _unquoted(np.flatnonzero(found), marks)
            while len(places):
                drop[places] = True
                places = places[spaces[places + step]] + step
        return drop

    def parse(
        self, data: bytes | Array, names: Sequence[str], types: Mapping[str, ArrowData], nulls: list[str]
    ) -> ArrowData:
        """Parse tidied bytes into a table of the columns in `types`. Uneven rows raise `ArrowInvalid`."""
        return pyarrow.csv.read_csv(
            owned_reader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(names)),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter.decode(),
                quote_char=self.quote.decode() or False,
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict(types),
                include_columns=list(types),
                null_values=nulls,
                strings_can_be_null=True,
            ),
        )

    def evened(self, data: bytes, names: Sequence[str], needed: int) -> bytes:
        """Give the rows at one length, if that takes only adding or dropping empty cells after the `needed` ones."""
        lines = [b""]
        for row in self.rows(data):
            count = len(row.cells)
            text = data[row.start : row.end].rstrip(b" \r\n")
            if count < needed or any(row.cells[len(names) :]):
                raise TextFault(
                    row.line,
                    f"the row has {counted(count, 'cell')}, not {len(names):,}: {text.decode()[:80]!r}.",
                    f"Fix it, with quotes around any cell that holds {self.delimiter.decode()!r}, or check "
                    "delimiter (--delimiter) and skip_rows (--skip-rows).",
                    f"{count + 1} ({names[count]!r})" if count < needed else str(len(names) + 1),
                )
            kept = text.rsplit(self.delimiter, max(count - len(names), 0))[0]
            lines.append(kept + (self.delimiter + 2 * self.quote) * (len(names) - count))
        return b"\n".join([*lines, b""])
