"""The one way to find the files that a path stands for: `open`, `convert` and image folders all start here.

A `Listing` holds every file of a folder or pattern but READMEs and litter, which is what systems and programs leave
behind, such as `.DS_Store` (names.py has the list). Its reader must account for each file: it is data, or a rule
leaves it out, or the job stops with its name. `choosing.py` has the shared rules.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from .files import MANIFEST, File, Store, join
from .local import broken_link_error, explained
from .names import is_litter, is_readme
from .paths import files_at, matches, natural_order


@dataclass(frozen=True)
class Listing:
    """The files that a path stands for. They go by their names, which are paths from `root`.

    There may be millions, so local files are not looked up until they are needed.
    """

    store: Store
    path: str  # As it was given.
    kind: Literal["file", "folder", "pattern"]
    root: str  # The folder, or the one before a pattern's first wildcard. It is empty, or ends with a slash.
    names: list[str] = field(default_factory=list)  # In natural order.
    folders: list[str] = field(default_factory=list)  # A local folder's folders, the empty ones too.
    # It is kept since some formats are told by a hidden name.
    litter: list[str] = field(default_factory=list)
    known: dict[str, File] = field(default_factory=dict)  # The files that have been looked up.

    def only(self, names: Iterable[str]) -> Listing:
        return replace(self, names=list(names))

    def outside(self, destination: str) -> Listing:
        """Leave out the folder that a conversion writes to, unless that holds all the files."""
        root = join(self.store.absolute(self.root or "."), "")
        if not destination.startswith(root):
            return self
        inside = join(destination.removeprefix(root), "")
        names = [name for name in self.names if not name.startswith(inside)]
        # A folder that only leads to the destination must not count as an empty class.
        folders = [
            one for one in self.folders if not (inside.startswith(f"{one}/") or one.startswith(inside))
        ]
        return replace(self, names=names, folders=folders) if names else self

    def find(self, name: str) -> File | None:
        """Look up a file by its name. Return None for a link to nothing."""
        return self.known.get(name) or self.store.file(self.root + name)

    def file(self, name: str) -> File:
        if (file := self.find(name)) is None:
            raise broken_link_error(self.root + name)
        self.known[name] = file
        return file

    def files(self) -> list[File]:
        return list(map(self.file, self.names))


def list_path(store: Store, path: str) -> Listing:
    """List a file, folder or pattern. If there is none, or it cannot be listed, raise `SourceError`."""
    is_remote_pattern = store.cost.waits and "*" in path
    if not is_remote_pattern and (file := store.file(path)) is not None:
        folder, slash, name = path.rpartition("/")
        return Listing(store, path, "file", folder + slash, [name], known={name: file})
    whole = Listing(store, path, "folder", join(path, ""))
    if not is_remote_pattern and _add_folder(whole, ""):
        return whole
    return _matched(store, path)


def _matched(store: Store, pattern: str) -> Listing:
    paths = matches(store, pattern)
    fixed = re.split(r"[*?]", pattern)[0]
    if not paths[0].startswith(fixed):  # Its brackets are wildcards too.
        fixed = fixed.partition("[")[0]
    found = Listing(store, pattern, "pattern", fixed[: fixed.rfind("/") + 1])
    # A name that the pattern spells out, or that it asks for with a leading dot, is wanted whatever it is.
    spelled = set(pattern.split("/"))
    wants_dots = any(part.startswith(".") for part in pattern.removeprefix(found.root).split("/"))
    files = files_at(store, paths) if store.cost.waits else {}
    for path in paths:
        name = path.removeprefix(found.root).strip("/")
        parts = (part for part in name.split("/") if part not in spelled)
        if any(is_litter(part) and not (wants_dots and part.startswith(".")) for part in parts):
            found.litter.append(name)
        elif path in files:
            _add_file(found, name, files[path])
        elif not _add_folder(found, f"{name}/" if name else ""):
            _add_file(found, name, None)
    return found.only(dict.fromkeys(found.names))  # `**` matches a folder, and then its files.


def _add_file(listing: Listing, name: str, file: File | None) -> None:
    if is_readme(name.rpartition("/")[2]):
        listing.litter.append(name)
        return
    listing.names.append(name)
    if file is not None:
        listing.known[name] = file


def _add_folder(listing: Listing, prefix: str) -> bool:
    """Add all that lies under `root + prefix`. Return False if that is no folder."""
    store = listing.store
    folder = (listing.root + prefix) or "./"
    if not store.cost.waits:
        if not os.path.isdir(folder):
            return False
        for name in natural_order(_walk(listing, prefix, frozenset())):
            _add_file(listing, name, None)
        return True
    files = store.list(folder.removesuffix("/"), recursive=True)
    if files is None and prefix:  # A web server need not list a dataset of ours.
        manifest = store.file(folder + MANIFEST)
        files = None if manifest is None else {MANIFEST: manifest}
    if files is None:
        return False
    for name in natural_order(files):
        if is_litter(name):
            listing.litter.append(prefix + name)
        else:
            _add_file(listing, prefix + name, files[name])
    return True


def _walk(listing: Listing, prefix: str, parents: frozenset[str]) -> Iterator[str]:
    """Yield the names of a local folder's files. Its folders and litter go straight into the listing."""
    folder = (listing.root + prefix) or "./"
    real = os.path.realpath(folder)
    if real in parents:
        return  # This is a link back to a folder above.
    if prefix:
        listing.folders.append(prefix[:-1])
    with explained("list", folder), os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        if is_litter(entry.name):
            listing.litter.append(prefix + entry.name)
        elif entry.is_dir():
            yield from _walk(listing, f"{prefix}{entry.name}/", parents | {real})
        elif entry.is_file() or entry.is_symlink():
            yield prefix + entry.name
