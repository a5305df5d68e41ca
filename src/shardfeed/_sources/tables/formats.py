"""Telling which kind of table a file holds.

Its first bytes decide, then its extension, and only then its text. Text is delimited if one mark cuts most of its
first lines into equally many cells. In a .txt file, that mark must also not look like the punctuation of sentences.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import statistics
import zipfile

from ..._base.errors import SourceError
from ..._base.magic import MAGIC_BYTES, format_of
from ..._base.units import KiB
from ..._storage.files import File
from .text import TextFile, members_of

_CSV_NAMES = ("csv", "tsv", "tab", "psv")
JSON_LINES_NAMES = ("jsonl", "ndjson", "jsonlines")
_WORKBOOK_NAMES = ("xlsx", "xlsm")
_LINES_JUDGED = 50
_SHARE_CUT_ALIKE = 0.6
_SENTENCE_END = re.compile(rb"[A-Za-z][.!?]\W*$")


def name_suffix(file: File) -> str:
    """Give the extension, in lower case, under that of any compression. A zip of one file goes by that file's."""
    name = file.name
    if name.lower().endswith(".zip"):
        with file.open() as stream, contextlib.suppress(zipfile.BadZipFile):
            members = members_of(zipfile.ZipFile(stream))
            name = members[0] if len(members) == 1 and "." in members[0] else name
    name = re.sub(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)$", "", name.lower())
    return name.rpartition(".")[2] if "." in name else ""


def is_workbook(file: File) -> bool:
    return name_suffix(file) in _WORKBOOK_NAMES


def table_format(file: File) -> str | None:
    """Give "csv", "parquet", "jsonl", "text" or "arrow", or None for a file that is no table."""
    magic, suffix = format_of(file.read(0, MAGIC_BYTES)), name_suffix(file)
    if magic == "parquet" and suffix not in _CSV_NAMES:
        return "parquet"
    if magic in ("arrow", "arrow_stream"):
        return "arrow"
    if suffix in (*_CSV_NAMES, *_WORKBOOK_NAMES):
        return "csv"
    if suffix in ("json", *JSON_LINES_NAMES):
        return "jsonl"
    if suffix == "text":
        return "text"
    try:
        head = TextFile(file).glimpse(16 * KiB)
    except SourceError:
        head = b""
    if suffix != "txt" and re.search(rb"[\x00-\x08\x0e-\x19]", head):
        return None
    if re.match(rb'\s*(\[\s*)?\{\s*"', head):
        return "jsonl"
    unquoted = re.sub(rb'"[^"]*"', b"_", head)
    lines = [line for line in unquoted.splitlines()[:_LINES_JUDGED] if line.strip()]
    marks = [mark for mark in (b",", b"\t", b";", b"|") if _rows_alike(lines, mark)]
    if suffix == "txt":
        return "text" if all(_is_punctuation(lines, mark) for mark in marks) else "csv"
    return "csv" if marks else None


def _rows_alike(lines: list[bytes], mark: bytes) -> list[list[bytes]]:
    """Give the lines that `mark` cuts into the usual number of cells. There are none unless most lines are such."""
    cut = [line.split(mark) for line in lines if mark in line]
    width = statistics.mode(map(len, cut)) if cut else 0
    rows = [row for row in cut if len(row) == width]
    # A tab that indents each line, or a comma that ends it, leaves only one column with anything in it.
    filled_columns = sum(any(map(bytes.strip, column)) for column in zip(*rows, strict=True))
    return rows if len(rows) >= max(2, _SHARE_CUT_ALIKE * len(lines)) and filled_columns > 1 else []


def _is_punctuation(lines: list[bytes], mark: bytes) -> bool:
    """Say whether a mark that cuts most lines alike belongs to their sentences all the same."""
    # Titles may stand above a table, and the last line may be cut.
    later = lines[len(lines) // 2 : -1]
    if any(mark not in line and mark in below for line, below in itertools.pairwise(later)):
        return True
    # In prose a space follows a comma, except inside a number.
    unspaced = re.compile(re.escape(mark) + rb"\S(?<![0-9],[0-9])")
    if mark in b"\t|" or _most(unspaced, lines):
        return False
    rows = _rows_alike(lines, mark)
    uneven = any(line.count(mark) + 1 != len(rows[0]) for line in later)
    has_single_words = any(
        all(len(cell.split()) <= 1 for cell in cells) for cells in [rows[0], *zip(*rows, strict=True)]
    )
    return uneven or _most(_SENTENCE_END, lines) or not has_single_words


def _most(pattern: re.Pattern[bytes], lines: list[bytes]) -> bool:
    return 2 * sum(bool(pattern.search(line)) for line in lines) > len(lines)
