"""What names say of the files in a folder: litter, copies, splits and series. Every source obeys these rules."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from .._base.errors import SourceError, listing, warn
from .files import File, Store, join

MaybeFile = TypeVar("MaybeFile", File, "File | None")

SERIES = re.compile(r"(.*?)(\d+)-of-(\d+)([^\d/]*)")
SPLIT_WORD = re.compile(r"(?<![a-z])(train|training|val|valid|validation|eval|dev|test|testing)(?![a-z])")
_LITTER = re.compile(
    r"(^|/)(\.[^/]*|~\$[^/]*|[^/]*[:\uf03a]zone\.identifier|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|__pycache__"
    r"|@eadir|\$recycle\.bin|system volume information|lost\+found)(/|\Z)",
    re.IGNORECASE,
)
_BACKUP = re.compile(r"(~|\.(bak|orig|old|swp|tmp|part|partial|crdownload))\Z", re.IGNORECASE)
_COPY = re.compile(r"(.+?)( ?\(\d+\)| - copy( \(\d+\))?| copy( \d+)?| \(copy\))(\.[^/]+)", re.IGNORECASE)


def is_litter(relative_path: str) -> bool:
    """Hidden files, and what operating systems and office programs leave behind."""
    return _LITTER.search(relative_path) is not None


def without_copies(
    store: Store, root: str, found: Iterable[tuple[str, MaybeFile]]
) -> Iterator[tuple[str, MaybeFile]]:
    """Leaves out backups, and files that are named as a copy of their neighbour and have its bytes."""
    left_out, doubtful = [], []
    for name, file in found:
        copy = file and _COPY.fullmatch(name)
        original = store.file(_under(root, copy[1] + copy[5])) if copy else None
        if is_backup(name) or (file and original and _same_bytes(file, original)):
            left_out.append(_under(root, name))
            continue
        if original:
            doubtful.append(_under(root, name))
        yield name, file
    if left_out:
        warn(f"Left out as backups or copies: {listing(left_out, 5)}.")
    if doubtful:
        warn(f"Named as copies, but different, so kept: {listing(doubtful, 5)}.")


def _same_bytes(one: File, other: File) -> bool:
    return one.size == other.size and all(map(bytes.__eq__, one.blocks(), other.blocks()))


def is_backup(name: str) -> bool:
    return _BACKUP.search(name) is not None


def _under(root: str, name: str) -> str:
    return join(root, name) if root else name


def split_named(relative_path: str) -> str | None:
    word = SPLIT_WORD.search(relative_path.lower())
    return word[1] if word else None


def expect_split(found: Iterable[str | None], split: str | None, where: str) -> None:
    """Training on the test set is the silent mistake, so a folder with both needs a choice."""
    names = sorted(filter(None, found))
    if split is not None and split not in names:
        raise SourceError(f"{where} has no split {split!r}. It has files for: {listing(names)}.")
    if split is None and len(names) > 1:
        likeliest = max(names, key=lambda name: name.startswith("train"))
        raise SourceError(
            f"{where} holds the splits {listing(names)}.",
            f"Choose one with split={likeliest!r} (--split), or use a pattern such as '*' to read them all together.",
        )


def picks_numbers(pattern: str) -> bool:
    """A pattern that spells out digits is picking some files of a series on purpose."""
    return re.search(r"\d[*?[]|\[\d|[*?]\d+-of-", pattern.rpartition("/")[2]) is not None


def series_gaps(paths: Iterable[str]) -> list[str]:
    """A sentence for each `-of-N` series that lacks files."""
    gaps = []
    series: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    widths = {}
    for path in paths:
        if match := SERIES.fullmatch(path):
            series[match[1], match[3], match[4].removesuffix(".gz")].add(int(match[2]))
            widths[match[1]] = len(match[2])
    for (prefix, total, suffix), numbers in series.items():
        first = 1 if int(total) in numbers and 0 not in numbers else 0  # Some writers count from 1.
        expected = range(first, first + int(total))
        if missing := int(total) - sum(number in expected for number in numbers):
            gap = next(number for number in expected if number not in numbers)
            example = f"{prefix}{gap:0{widths[prefix]}d}-of-{total}{suffix}"
            gaps.append(gap_in_series(missing, int(total), example))
    return gaps


def gap_in_series(missing: int, total: int, first: str) -> str:
    return f"{missing:,} of {total:,} shards are missing, starting with {first}."
