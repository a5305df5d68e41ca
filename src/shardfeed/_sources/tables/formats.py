"""Telling which kind of table a file holds."""

from __future__ import annotations

import contextlib
import re
import zipfile
from collections import Counter

from ..._base.errors import SourceError
from ..._base.magic import MAGIC_BYTES, format_of
from ..._base.units import KiB
from ..._storage.files import File
from .text import TextFile, members_of

_CSV_NAMES = ("csv", "tsv", "tab", "psv")
_JSON_NAMES = ("jsonl", "ndjson", "jsonlines", "json")
WORKBOOKS = ("xlsx", "xlsm")
_LINES_JUDGED = 50


def name_suffix(file: File) -> str:
    """The extension, in lower case, under that of any compression. A zip of one file goes by that file's."""
    name = file.name
    if name.lower().endswith(".zip"):
        with file.open() as stream, contextlib.suppress(zipfile.BadZipFile):
            members = members_of(zipfile.ZipFile(stream))
            name = members[0] if len(members) == 1 and "." in members[0] else name
    name = re.sub(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)$", "", name.lower())
    return name.rpartition(".")[2] if "." in name else ""


def table_format(file: File) -> str | None:
    """One of "csv", "parquet", "jsonl", "text" and "arrow", or None for a file that is no table."""
    magic, suffix = format_of(file.read(0, MAGIC_BYTES)), name_suffix(file)
    if magic == "parquet" and suffix not in _CSV_NAMES:
        return "parquet"
    if magic in ("arrow", "arrow_stream"):
        return "arrow"
    if suffix in (*_CSV_NAMES, *WORKBOOKS):
        return "csv"
    if suffix in _JSON_NAMES:
        return "jsonl"
    if suffix == "text":
        return "text"
    head = b""
    # A table in an encoding that has to be named is still a table.
    for encoding in (None, "latin-1"):
        with contextlib.suppress(SourceError):
            text = TextFile(file, encoding)
            head = next(text.blocks(16 * KiB, text.start), b"")
            break
    if suffix != "txt" and re.search(rb"[\x00-\x08\x0e-\x19]", head):
        return None
    if re.match(rb'\s*(\[\s*)?\{\s*"', head):
        return "jsonl"
    lines = [line for line in re.sub(rb'"[^"]*"', b"", head).splitlines()[:_LINES_JUDGED] if line.strip()]
    if suffix == "txt":
        return "csv" if _is_delimited(lines) and not _is_prose(lines) else "text"
    return "csv" if _is_delimited(lines) else None


def _is_prose(lines: list[bytes]) -> bool:
    """Whether a space follows each comma, and the lines are sentences or differ in how many they have."""
    if re.search(rb"[\t|]|[,;]\S(?<![0-9],[0-9])", b"\n".join(lines)):
        return False
    marks = [mark for mark in b",;" if any(mark in line for line in lines)]
    uneven = all(len({line.count(mark) for line in lines[len(lines) // 2 : -1]}) > 1 for mark in marks)
    return uneven or 2 * sum(bool(re.search(rb"[A-Za-z][.!?]\W*$", line)) for line in lines) > len(lines)


def _is_delimited(lines: list[bytes]) -> bool:
    """Whether most lines have the same number of some delimiter, which prose and code do not."""
    alike = Counter((mark, line.count(mark)) for line in lines for mark in b",\t;|" if mark in line)
    return max(alike.values(), default=0) >= max(2, 0.6 * len(lines))
