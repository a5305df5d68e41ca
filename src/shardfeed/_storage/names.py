"""Tells what a file's name says of it: that it is litter, a note, a second copy, or one of a series."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from .._base.errors import SourceError

# Litter is what is never data: hidden names, and what systems, office programs and Hadoop leave behind.
_LITTER = re.compile(
    r"\..*|~\$.*|.*[:\uf03a]zone\.identifier|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|__pycache__|@eadir"
    r"|\$recycle\.bin|system volume information|lost\+found"
    r"|_success|_temporary|_(common_)?metadata|_(started|committed)_\w+",
    re.IGNORECASE | re.DOTALL,
)
_README = re.compile(r"(readme(\.\w+)?|licen[sc]e|copying|notice|changelog)\.(md|txt|rst)", re.IGNORECASE)
_BARE_READMES = frozenset({"readme", "license", "licence", "copying", "notice", "changelog"})
_NOTE_EXTENSIONS = frozenset({
    "aae", "crc", "csv", "htm", "html", "idx", "index", "ipynb", "json", "jsonl", "md", "md5", "pbtxt", "pdf",
    "py", "rst", "sh", "sha256", "tfindex", "tsv", "txt", "xml", "xmp", "yaml", "yml",
})  # fmt: skip
SOUND_EXTENSIONS = frozenset({"aif", "aifc", "aiff", "au", "flac", "mp3", "oga", "ogg", "opus", "wav"})
HDF5_EXTENSIONS = frozenset({"h5", "hdf5"})
ZARR_MARKS = frozenset({"zarr.json", ".zgroup", ".zarray"})  # A store's folder holds one of these.
_BACKUP = re.compile(r"(.+)(~|\.(bak|orig|old|swp|tmp|part|partial|crdownload))", re.IGNORECASE)
_COPY = re.compile(r"(.+?)( ?\(\d+\)| - copy( \(\d+\))?| copy( \d+)?| \(copy\))(\.[^/]+)", re.IGNORECASE)
_PACKED = re.compile(r"(.+)\.(gz|bz2|xz|zst|lz4|zip)", re.IGNORECASE)
# A series is named as `prefix`, a number, "-of-", a total and `suffix`. The Hub once put a digest after the numbers.
SERIES = re.compile(r"(.*?)(\d+)-of-(\d+)(?:-[0-9a-f]{16})?([^\d/]*|[^\d/]*\.(?:bz2|lz4))")


def extension_of(path: str) -> str:
    _, dot, extension = path.rpartition("/")[2].rpartition(".")
    return extension.lower() if dot else ""


def is_litter(relative_path: str) -> bool:
    """Whether the file, or a folder that it lies in, is on the list of litter."""
    return any(map(_LITTER.fullmatch, relative_path.split("/")))


def is_readme(file_name: str) -> bool:
    """Whether a file tells people about the data. Do not ask this of a folder, which may be a class."""
    return file_name.lower() in _BARE_READMES or _README.fullmatch(file_name) is not None


def is_note(path: str) -> bool:
    """Whether it is named as text, a document or an index, and so as no shard, picture or sound."""
    return extension_of(path) in _NOTE_EXTENSIONS


def backup_of(path: str) -> str | None:
    """Return `a.csv` for `a.csv.bak`, `a.csv~` or an unfinished download such as `a.csv.part`, or else None."""
    found = _BACKUP.fullmatch(path)
    return found[1] if found else None


def copy_of(path: str) -> str | None:
    """Return `a.csv` for `a (1).csv` or `a - Copy.csv`, or else None."""
    found = _COPY.fullmatch(path) if "(" in path or "opy" in path else None
    return found[1] + found[5] if found else None


def unpacked(path: str) -> str | None:
    """Return `a.csv` for `a.csv.gz`, or else None."""
    found = _PACKED.fullmatch(path)
    return found[1] if found else None


def picks_numbers(pattern: str) -> bool:
    """Whether a pattern spells out digits, and so picks some files of a series on purpose."""
    return re.search(r"\d[*?[]|\[\d|[*?]\d+-of-", pattern.rpartition("/")[2]) is not None


def series_gaps(paths: Iterable[str]) -> list[str]:
    """Return a sentence for each `-of-N` series that lacks files. Two series of one name are an error."""
    series: dict[tuple[str, str], dict[int, re.Match[str]]] = defaultdict(dict)
    for member in filter(None, map(SERIES.fullmatch, paths)):
        prefix, number, total, suffix = member.groups()
        members = series[prefix, suffix.removesuffix(".gz")]
        rival = members.get(int(number)) or next(iter(members.values()), member)
        if int(number) in members or int(rival[3]) != int(total):
            raise SourceError(
                f"{rival[0]} and {member[0]} belong to two series of one name, as when an export is run again.",
                "Remove the older series, or list the files that you want.",
            )
        members[int(number)] = member
    gaps = []
    for (prefix, suffix), members in series.items():
        _, some_number, total, _ = next(iter(members.values())).groups()
        first = 1 if int(total) in members and 0 not in members else 0  # Some writers count from 1.
        expected = range(first, first + int(total))
        if missing := int(total) - sum(number in expected for number in members):
            gap = next(number for number in expected if number not in members)
            example = f"{prefix}{gap:0{len(some_number)}d}-of-{total}{suffix}"
            gaps.append(gap_in_series(missing, int(total), example))
    return gaps


def gap_in_series(missing: int, total: int, first: str) -> str:
    return f"{missing:,} of {total:,} shards are missing, starting with {first}."
