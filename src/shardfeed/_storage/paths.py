"""Turns the paths that people type into stores, and expands patterns into the paths that they stand for."""

from __future__ import annotations

import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._base.errors import SourceError, UsageError
from .._base.threads import run_in_order
from .files import File, PathLike, StorageOptions, Store, is_url
from .local import LocalStore
from .names import is_litter

_SHARD_COUNT = re.compile(r"(.+)@(\d+|\*)(\.[\w.]+)?")
_BRACES = re.compile(r"\{(?:([0-9]{1,18})\.\.([0-9]{1,18})|([^{}]*,[^{}]*))\}")
_DIGITS = re.compile(r"[0-9]+")


def store_for(path: PathLike, storage_options: StorageOptions = None) -> tuple[Store, str]:
    """Return the store that holds `path`, and the path as that store takes it."""
    text = os.fsdecode(path).removeprefix("file://")
    if not text:
        raise UsageError("The path is empty.")
    if is_url(text):
        from .remote import remote_store

        return remote_store(text, storage_options)
    return LocalStore(), os.path.expanduser(text)


def are_paths(value: object) -> bool:
    """Whether a value is a path, or a collection of one or more."""
    if isinstance(value, list | tuple | set):
        return bool(value) and all(isinstance(item, str | os.PathLike) for item in value)
    return isinstance(value, str | os.PathLike)


def path_list(paths: PathLike | Iterable[PathLike]) -> list[str]:
    many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    given: list[Any] = list(paths) if many else [paths]  # type: ignore[arg-type]
    if not given or not all(isinstance(path, str | bytes | os.PathLike) for path in given):
        raise UsageError(f"Expected a path or a list of paths, and found {paths!r:.200}.")
    return [os.fsdecode(path) for path in given]


def places(
    paths: PathLike | Iterable[PathLike], storage_options: StorageOptions
) -> Iterator[tuple[Store, str]]:
    """Yield each path with its store, one by one, so that a mistyped range ends at its first missing file."""
    for given in path_list(paths):
        yield from (store_for(path, storage_options) for path in _without_braces(given))


def _without_braces(path: str) -> Iterator[str]:
    """Spell out `{000..009}` and `{a,b}` as a shell does, unless something has that very name."""
    braces = _BRACES.search(path)
    if braces is None or os.path.lexists(path) or glob.glob(path):
        yield path
        return
    first, last, listed = braces.groups()
    choices: Iterable[str]
    if listed is None:
        width = max(len(first), len(last)) if re.search(r"\b0[0-9]", braces[0]) else 0
        step = 1 if int(first) <= int(last) else -1
        choices = (str(number).zfill(width) for number in range(int(first), int(last) + step, step))
    else:
        choices = listed.split(",")
    for choice in choices:
        yield from _without_braces(path[: braces.start()] + choice + path[braces.end() :])


def is_hidden(relative_path: str) -> bool:
    """Whether Spark and Hadoop pass a file over: it is litter, or a name in its path starts with `_`."""
    return "/_" in f"/{relative_path}" or is_litter(relative_path)


def natural_order(paths: Iterable[str]) -> list[str]:
    """Sort paths so that `part-2` comes before `part-10`. The keys are strings, which are small enough for millions."""
    return sorted(sorted(paths), key=lambda path: _DIGITS.sub(_sortable, path))


def _sortable(digits: re.Match[str]) -> str:
    """Put a number's length before its digits, so that a shorter one sorts first."""
    number = digits[0].lstrip("0")
    return f"\0{chr(len(number))}{number}"


def matches(store: Store, pattern: str) -> list[str]:
    """Return the files and folders that a pattern matches, in natural order. Finding none is an error."""
    pattern = _without_shard_count(pattern)
    is_pattern = glob.has_magic(pattern)
    found = store.glob(pattern) if is_pattern else []
    if not found and "[" in pattern:  # Brackets are common in names.
        found = store.glob(pattern.replace("[", "[[]"))
    if not found:
        problem = "Nothing matches" if is_pattern else "There is no file or folder at"
        where = "" if store.cost.waits or os.path.isabs(pattern) else f" (from {os.getcwd()})"
        raise SourceError(f"{problem} {pattern}{where}.", "Check the path.")
    return natural_order(found)


def _without_shard_count(path: str) -> str:
    """Turn `name@8` into a pattern for `name-00000-of-00008` and the rest, and `name@*` into one for any total."""
    match = _SHARD_COUNT.fullmatch(path)
    if match is None:
        return path
    total = "?????" if match[2] == "*" else match[2].zfill(5)
    return f"{match[1]}-{'?' * len(total)}-of-{total}{match[3] or ''}"


def files_at(store: Store, paths: list[str]) -> Mapping[str, File]:
    """Look up paths, and return those that are files."""
    jobs = [functools.partial(store.file, path) for path in paths]
    files = run_in_order(jobs, store.cost.requests) if store.cost.waits else [job() for job in jobs]
    return {path: file for path, file in zip(paths, files, strict=True) if file is not None}


def find_files(given: PathLike, storage_options: StorageOptions = None) -> list[File]:
    """Return the file at a path, or those that a pattern matches, in natural order."""
    store, path = store_for(given, storage_options)
    if (file := store.file(path)) is not None:
        return [file]
    files = [file for file in map(store.file, matches(store, path)) if file is not None]
    if files:
        return files
    raise SourceError(f"{path} matches only folders.", "Check the path.")
