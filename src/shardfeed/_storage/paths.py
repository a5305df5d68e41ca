"""From the paths that people type to stores and files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from .._base.errors import SourceError, UsageError
from .files import File, PathLike, StorageOptions, Store, is_url
from .local import LocalStore
from .names import is_litter

_SHARD_COUNT = re.compile(r"(.+)@(\d+|\*)(\.[\w.]+)?")


def store_for(path: PathLike, storage_options: StorageOptions = None) -> tuple[Store, str]:
    """The store that holds `path`, and the path as that store takes it."""
    text = os.fsdecode(path).removeprefix("file://")
    if not text:
        raise UsageError("The path is empty.")
    if is_url(text):
        from .remote import remote_store

        return remote_store(text, storage_options)
    return LocalStore(), os.path.expanduser(text)


def path_list(paths: PathLike | Iterable[PathLike]) -> list[str]:
    many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    given: list[Any] = list(paths) if many else [paths]  # type: ignore[arg-type]
    if not given or not all(isinstance(path, str | bytes | os.PathLike) for path in given):
        raise UsageError(f"Expected a path or a list of paths, and found {paths!r:.200}.")
    return [os.fsdecode(path) for path in given]


def natural_key(path: str) -> tuple[list[Any], str]:
    """Sorts `part-2` before `part-10`."""
    return [int(piece) if n % 2 else piece for n, piece in enumerate(re.split(r"([0-9]+)", path))], path


def is_hidden(relative_path: str) -> bool:
    """Hadoop's `_SUCCESS` and `.crc` files, macOS's `._*`, and whatever is in a folder with such a name."""
    return "/_" in f"/{relative_path}" or is_litter(relative_path)


def glob_of(store: Store, pattern: str) -> Sequence[str]:
    """Brackets are common in names, so they are taken as they stand if nothing matches otherwise."""
    return store.glob(pattern) or (store.glob(pattern.replace("[", "[[]")) if "[" in pattern else [])


def matches(store: Store, path: str) -> list[str]:
    """What a pattern matches, in natural order, without hidden names unless it asks for those."""
    path = _spelled_out(path)
    pattern = re.search(r"[*?[]", path) is not None
    found = list(glob_of(store, path)) if pattern else []
    if not is_hidden(path.rpartition("/")[2]):
        found = [match for match in found if not is_hidden(match.rstrip("/").rpartition("/")[2])]
    if not found:
        problem = "Nothing matches" if pattern else "There is no file or folder at"
        where = "" if store.cost.waits or os.path.isabs(path) else f" (from {os.getcwd()})"
        raise SourceError(f"{problem} {path}{where}.", "Check the path.")
    return sorted(found, key=natural_key)


def _spelled_out(path: str) -> str:
    """`name@8` stands for `name-00000-of-00008` and its fellows, and `name@*` for any number of them."""
    if (match := _SHARD_COUNT.fullmatch(path)) is None:
        return path
    total = "?????" if match[2] == "*" else match[2].zfill(5)
    return f"{match[1]}-{'?' * len(total)}-of-{total}{match[3] or ''}"


def visible_files(listed: dict[str, File]) -> dict[str, File]:
    """A folder's listing without its hidden files, in natural order."""
    return {name: listed[name] for name in sorted(listed, key=natural_key) if not is_hidden(name)}


def find_files(given: PathLike, storage_options: StorageOptions = None) -> list[File]:
    """The file at a path, or those that a pattern matches, in natural order."""
    store, path = store_for(given, storage_options)
    if (file := store.file(path)) is not None:
        return [file]
    if files := [file for match in matches(store, path) if (file := store.file(match)) is not None]:
        return files
    raise SourceError(f"{path} matches only folders.", "Check the path.")
