"""What the folders above a picture or sound mean: its split, and its class.

cat/1.jpg           the class is the first folder
train/cat/1.jpg     or the first inside a split
cat/train/1.jpg     unless each class has splits of its own
"""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from ..._base.errors import SourceError, listing
from ..._storage.hub_layout import described_splits
from ..._storage.listing import Listing
from ..._storage.names import is_litter
from ..._storage.splits import (
    Entries,
    Splits,
    by_words,
    find_splits,
    shared_folder,
    sibling_paths,
    split_words,
    without_split_words,
)
from .files import as_text
from .options import ImageOptions


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


class FolderLayout:
    """The splits and classes that the folders of a listing stand for.

    `media` lists only the pictures or sounds. A dataset card may narrow `names`, and use up some of `split`.
    """

    def __init__(self, media: Listing, split: str | None, options: ImageOptions) -> None:
        self._media = media
        judge = functools.partial(_among_folders, options.classes or (), options.labels is not False)
        folders = {f"{folder}/" for folder in map(folder_of, media.names) if folder}
        loose = {""} if any("/" not in name for name in media.names) else set()
        marks = find_splits(sorted(folders | loose), judge, split).marks
        marks = {mark: name for mark, name in marks.items() if mark.rpartition("/")[2]}
        self._folders = Splits({} if _is_one_subclass(marks) else marks)
        self.splits = self._folders if self._folders.marks else _by_file_names(media.names)
        self.names, self.split = media.names, split
        if described := described_splits(media, split):
            self.splits, self.split = described
            self.names = list(filter(self.splits.of, media.names))
        parents = defaultdict(set)
        for mark, name in self._folders.marks.items():
            parents[name].add(folder_of(mark))
        self._class_is_outside = any(len(folders) > 1 for folders in parents.values())
        outer = os.path.commonpath(list(map(folder_of, self._folders.marks)) or [""])
        self._shared = f"{outer}/" if outer else ""

    def class_of(self, folder: str) -> str | None:
        """Name the class of the files in a folder, or give None if they have none."""
        mark = self._folders.mark_of(folder)
        if self._class_is_outside:
            folder = folder.removeprefix(self._shared) if folder.startswith(self._shared) else ""
        elif mark is not None:
            folder = folder[len(mark) + 1 :]
            # Archives often unpack to `train/train/cat`.
            folder = f"{folder}/".removeprefix(mark.rpartition("/")[2] + "/").rstrip("/")
        elif self._folders.marks:
            return None
        return as_text(folder.partition("/")[0]) or None

    def root_of(self, marks: Collection[str] | None) -> str:
        """Give the folder that the chosen files' paths start from: their split's, if there is one."""
        folders = {self._folders.mark_of(mark) or "" for mark in marks or [""]}
        if self._class_is_outside or "" in folders:
            return ""
        if len(folders) > 1:
            names = listing(sorted(folders))
            problem = f"{self._media.path} has several folders for the split {self.split!r}: {names}."
            raise SourceError(problem, "Give one folder's whole name as split= (--split).")
        return f"{folders.pop()}/"

    def classes(self) -> dict[str | None, set[str]]:
        """Give the classes of each split. An empty folder counts, so that the classes after it keep their numbers."""
        classes = defaultdict(set)
        above_splits = set(map(folder_of, self._folders.marks))
        for folder in {*self._media.folders, *map(folder_of, self._media.names)} - above_splits:
            if (name := self.class_of(folder)) is not None:
                classes[None if self._class_is_outside else self._folders.of(folder)].add(name)
        return classes

    def classes_beside(self, own: Collection[str]) -> Iterator[list[str]]:
        """Give the classes of each other split, such as those of `pets/train` for `pets/val`."""
        store, root = self._media.store, self._media.root
        first_level = self._media.path.removeprefix(root).partition("/")[0]
        if self._media.kind == "pattern" and first_level not in ("*", "**"):
            return  # It picks some classes on purpose.
        for sibling in sibling_paths(store, root or "."):
            with contextlib.suppress(SourceError):
                paths = {
                    as_text(path.rpartition("/")[2]): path for path in store.glob(f"{glob.escape(sibling)}/*")
                }
                if not paths.keys().isdisjoint(own):
                    others = [name for name in paths if name not in own and not is_litter(name)]
                    yield [*own, *(name for name in others if store.file(paths[name]) is None)]


def choose_pictures(paths: list[str], split: str | None) -> list[str]:
    """Give the chosen split of a bare list of pictures, as a shell makes of `pets/*/*/*.jpg`."""
    plain = [re.sub(r"://[^/]*@", "://", path) for path in paths]  # A message must not show credentials.
    root = shared_folder(plain)
    names = [path.removeprefix(root) for path in plain]
    folders = sorted({f"{folder_of(name)}/" for name in names})
    splits = find_splits(folders, functools.partial(_among_folders, (), True), split)
    marks = splits.chosen(split, "The list of images")
    pairs = zip(paths, names, strict=True)
    return [path for path, name in pairs if marks is None or splits.mark_of(name) in marks]


def _among_folders(classes: Collection[str], has_labels: bool, entries: Entries) -> dict[str, str]:
    """Tell which of some neighbouring folders are splits, since a class may be called `train` too.

    Folders with the names of several splits are splits if they are at least half of all. With only one such name, the
    classes must lie inside it. Where it has neighbours, it must also be a third of them, and be a bare name such as
    `train` or `train_1`.
    """
    folders = [entry for entry in entries if entry]  # Loose files are the entry without a name.
    named = by_words([folder for folder in folders if folder not in classes])
    if not named or len(set(named.values())) > 1:
        return named if 2 * len(named) >= len(folders) else {}
    inner = {folder: {path.partition("/")[0] for path in entries[folder]} - {""} for folder in folders}
    bare = [folder for folder in named if not without_split_words(folder).strip("-_ 0123456789")]
    if len(named) == len(entries):
        return named if bare or all(inner.values()) else {}
    if not bare or 3 * len(named) < len(folders):
        return {}
    own, others = inner[bare[0]], [inner[folder] for folder in folders if folder not in named]
    holds_the_classes = any(own & other for other in others) or (len(own) > 1 and not any(others))
    return named if holds_the_classes or not has_labels else {}


def _is_one_subclass(marks: dict[str, str]) -> bool:
    """Say whether a single folder has a split's name, and lies deeper than the others: `rail/train` beside `road`."""
    named = [mark for mark, name in marks.items() if split_words(name)]
    others = marks.keys() - named
    return len(named) == 1 and bool(others) and folder_of(named[0]) not in map(folder_of, others)


def _by_file_names(names: list[str]) -> Splits:
    """Tell splits by the files' own names. A picture may be called anything, so all must name one, and not the same."""
    if not all(split_words(name.rpartition("/")[2]) for name in names):
        return Splits({})
    marks = {name: split_words(name.rpartition("/")[2])[-1] for name in names}
    return Splits(marks if len(set(marks.values())) > 1 else {})
