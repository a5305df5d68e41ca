"""The rules that pick a job's files from a `Listing`: one split, each file once, and every series whole."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import NamedTuple

from .._base.errors import SourceError, listing, warn
from .hub_layout import described_splits
from .listing import Listing
from .lists import inflates_to, same_bytes
from .names import backup_of, copy_of, picks_numbers, series_gaps, unpacked
from .paths import is_hidden
from .splits import Splits, file_splits


class FileChoice(NamedTuple):
    """The files that a job reads, and what the choice found out about the others."""

    files: Listing
    gaps: list[str]  # A sentence for each series that lacks files.
    siblings: dict[str, list[str]]  # The names of the other splits' files.


def choose_files(found: Listing, split: str | None, splits: Splits | None = None) -> FileChoice:
    """Choose among files of records, arrays or tables. `splits` is given where the reader knows them."""
    if found.kind == "file":  # A file that was named by itself is taken as it is.
        return FileChoice(found, [], {})
    found = _without_underscores(found)
    described = described_splits(found, split) if splits is None else None
    if described:
        splits, split = described
        found = found.only(filter(splits.of, found.names))
    splits = splits or file_splits(found.names, split)
    marks = splits.chosen(split, found.path)
    chosen = []
    siblings = defaultdict(list)
    for name in found.names:
        if marks is None or splits.mark_of(name) in marks:
            chosen.append(name)
        elif other := splits.of(name):
            siblings[other].append(name)
    if not chosen:
        raise SourceError(f"{found.path} lists, but has no files for, split {split!r}.", "Fetch them.")
    found = _without_archives(without_copies(found.only(chosen), tells_of_others=True))
    gaps = series_gaps(found.root + name for name in found.names)
    if found.kind == "pattern" and picks_numbers(found.path):
        gaps = []
    return FileChoice(found, gaps, siblings)


def _without_underscores(found: Listing) -> Listing:
    """Leave out names that start with `_`, as Spark and Hadoop do. Others do not, so stop if one looks like data."""
    spelled = {part[:1] if "*" in part else part for part in found.path.split("/")}
    if "_" in spelled:
        return found
    hidden = {name for name in found.names if is_hidden("/".join(set(name.split("/")) - spelled))}
    kept = [name for name in found.names if name not in hidden]
    endings = set(map(_ending, kept))
    like_data = [found.root + name for name in found.names if name in hidden and _ending(name) in endings]
    if like_data:
        raise SourceError(
            f"{listing(like_data, 5)} may be data, or be hidden by the leading '_'.",
            "Take the '_' away to read it, or put a '.' in its place to leave it out. Or list the files.",
        )
    return found.only(kept) if kept else found


def _ending(name: str) -> str:
    """Return a name's extension without shard numbers: "tfrecord" for `a.tfrecord-00000-of-00002`."""
    _, dot, ending = name.rpartition("/")[2].rpartition(".")
    return ending.strip("0123456789-").partition("-")[0].lower() if dot else ""


def without_backups(found: Listing) -> Listing:
    """Leave out backups and unfinished downloads. Stop at one whose original is absent, as it may be the only copy."""
    backups = {name: original for name in found.names if (original := backup_of(name))}
    if len(backups) in (0, len(found.names)):
        return found
    kept = [name for name in found.names if name not in backups]
    originals = {*kept, *found.litter, *(os.path.splitext(name)[0] for name in kept)}
    if lone := [found.root + name for name, original in backups.items() if original not in originals]:
        raise SourceError(
            f"{listing(lone, 5)} is named as a backup or an unfinished download, of a file that is not there.",
            "Rename it, fetch it again or remove it.",
        )
    return found.only(kept)


def without_copies(found: Listing, tells_of_others: bool) -> Listing:
    """Leave out `a (1).csv` if it has the bytes of `a.csv`.

    With other bytes it is kept, though that reads two ways: a table may be a later download of the same rows, but
    Windows also names different pictures so. `tells_of_others` warns of such files.
    """
    originals = {name: original for name in found.names if (original := copy_of(name))}
    present = set(found.names) if originals else set()
    pairs = {name: original for name, original in originals.items() if original in present}
    copies = {name for name, original in pairs.items() if same_bytes(found.find(name), found.find(original))}
    others = [found.root + name for name in pairs if name not in copies]
    if others and tells_of_others:
        warn(f"Named as copies, but different, so kept: {listing(others, 5)}. Rename or remove them.")
    return found.only(name for name in found.names if name not in copies) if copies else found


def _without_archives(found: Listing) -> Listing:
    """Leave out `a.csv.gz` beside `a.csv`, as after `gunzip -k`. Stop unless they hold the same bytes."""
    present = set(found.names)
    archives = {name: unpacked(name) or "" for name in found.names if unpacked(name) in present}
    for name, plain in archives.items():
        if not inflates_to(found.file(name), found.file(plain)):
            raise SourceError(
                f"{found.root}{plain} lies beside {name}, which may hold the same records.",
                "Remove one, or name the files with a pattern or a list.",
            )
    return found.only(name for name in found.names if name not in archives)
