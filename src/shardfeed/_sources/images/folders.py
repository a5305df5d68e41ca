"""A folder or pattern of pictures or sounds.

Every file must be accounted for. It is a picture or a sound, describes those, or is a note. Any other is refused. The
labels come from the first of these that there is: COCO's JSON, a table with a row for each file, or the folders.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..._base.errors import SourceError, UsageError, listing
from ..._base.units import counted
from ..._storage.choosing import without_backups, without_copies
from ..._storage.listing import Listing
from ..._storage.names import extension_of, is_note
from ..._storage.paths import store_for
from ..._storage.splits import file_splits, sibling_paths, split_words
from ..base import SourceContext
from .annotations import (
    MediaNames,
    leave_out,
    refuse_annotations,
    refuse_other_labels,
    side_files,
    tables_among,
)
from .coco import Coco, is_coco
from .files import ImageFiles, as_text, in_natural_order
from .found import FoundMedia, labelled
from .labels import Labels
from .layout import FolderLayout, folder_of
from .masks import without_masks
from .names import is_dataset_file, is_image, named_as_sound
from .options import ImageOptions

if TYPE_CHECKING:
    from .metadata import MetadataTable

_NOUNS = {"image": "image", "audio": "sound"}
_IF_CLASSES = "If they are classes, say so with classes= (--classes)."


def find_in_folders(found: Listing, medium: str, options: ImageOptions, context: SourceContext) -> FoundMedia:
    """Find the files of the chosen split, and their labels. `medium` is the feature they become: "image" or "audio"."""
    found = without_backups(found.outside(context.destination))
    for folder in {folder_of(name) for name in found.names if is_dataset_file(name)} - {""}:
        # A dataset that was written among the files is no empty class.
        found = found.outside(found.store.absolute(found.root + folder)).only(found.names)
    if isinstance(options.masks, str):
        store, folder = store_for(options.masks, context.storage_options)
        found = without_masks(found, store.absolute(folder))
    return _Folder(found, medium, options, context).find()


def _folder_prefix(name: str) -> str:
    """Give `a/b/` for `a/b/c.csv`, and nothing for `c.csv`."""
    return name[: name.rfind("/") + 1]


class _Folder:
    """One listing of media. Making it settles the split, and `find` then accounts for its files and labels them."""

    def __init__(self, found: Listing, medium: str, options: ImageOptions, context: SourceContext) -> None:
        self._found, self._medium, self._options, self._context = found, medium, options, context
        media, others = list[str](), list[str]()
        for name in found.names:
            is_medium = is_image(found, name) if medium == "image" else named_as_sound(name)
            if is_medium:
                media.append(name)
            else:
                others.append(name)
        if not media:
            raise SourceError(f"{found.path} holds no {_NOUNS[medium]}s.", "Check the path.")
        self._others = [name for name in others if not is_dataset_file(name)]
        self._layout = FolderLayout(found.only(in_natural_order(media)), context.split, options)
        self._media = self._layout.names
        self._classes = self._layout.classes()
        self._has_classes = any(len(classes) > 1 for classes in self._classes.values())
        self._descriptions = self._find_descriptions()

        # With all pictures in one folder, `train.csv` and `test.csv` tell the splits.
        split = self._layout.split
        self._files_have_splits = bool(self._layout.splits.marks)
        self._splits = (
            self._layout.splits if self._files_have_splits else file_splits(self._descriptions, split)
        )
        self._marks = self._splits.chosen(split, found.path, _IF_CLASSES if medium == "image" else "")
        self._wanted = {self._splits.marks[mark] for mark in self._marks or ()}  # Empty for all.
        self._root = self._layout.root_of(self._marks)

    def find(self) -> FoundMedia:
        descriptions, where, chosen = self._descriptions, self._found.path, self._media
        if self._marks and self._files_have_splits:
            chosen = [name for name in chosen if self._splits.mark_of(name) in self._marks]
        others = [name for name in self._others if name not in descriptions and self._is_wanted(name)]
        unreadable = self._account_for(others, chosen)
        own = list(filter(self._is_wanted, descriptions))
        if own and extension_of(own[0]) == "json":
            return self._from_coco(own, chosen)
        if own and (found := self._from_tables(descriptions, chosen)):
            return found
        if isinstance(self._options.labels, str):
            raise UsageError(f"labels= names a column of a table, and {where} has none that names its files.")
        if not own:
            self._refuse_other_labels(others, chosen)
        chosen = without_copies(self._found.only(chosen), tells_of_others=False).names
        return self._from_class_folders(in_natural_order([*chosen, *unreadable]) if unreadable else chosen)

    def _split_of(self, name: str) -> str | None:
        """Give the split of a file that is no picture or sound: that of its folder, or the one that its path names."""
        named = (word for word in split_words(name) if word in self._splits.names)
        return self._splits.of(name) or next(named, None)

    def _is_wanted(self, name: str) -> bool:
        return not self._wanted or self._split_of(name) in (None, *self._wanted)

    def _find_descriptions(self) -> list[str]:
        """COCO's JSON files, or else the tables with a row for each file."""
        found, options, select = self._found, self._options, self._context.select
        wants_only_files = select is not None and set(select) <= {self._medium, "path", "mask"}
        if wants_only_files and self._layout.split is None:
            return []
        others = sorted(set(self._others).difference(side_files(self._others, self._media)))
        takes_coco = self._medium == "image" and options.masks is None and options.labels is None
        jsons = [name for name in others if extension_of(name) == "json"] if takes_coco else []
        if cocos := [name for name in jsons if is_coco(found.file(name))]:
            return cocos
        # Folders such as `fold1` and `fold2` may be mere divisions and no classes, which a table then shows.
        unnumbered = {re.sub(r"\d+$", "", name) or name for names in self._classes.values() for name in names}
        has_classes = self._has_classes and len(unnumbered) > 1
        only_metadata = (has_classes and options.labels is None) or options.labels is False
        return tables_among(found, others, MediaNames(self._media), only_metadata)

    def _account_for(self, others: list[str], chosen: list[str]) -> list[str]:
        """Stop at annotations and at files of another kind.

        If the user lets the latter be skipped, give their names.
        """
        if self._context.select is None:
            refuse_annotations(self._found, others, chosen, self._medium)
        beside = set(side_files(others, chosen))
        strays = [name for name in others if not is_note(name) and name not in beside]
        strays = [name for name in strays if name.startswith(self._root)]
        if strays and self._options.on_error != "skip":
            skip = " To skip them, pass on_error='skip' (--on-error skip)." if self._medium == "image" else ""
            raise SourceError(
                f"{self._found.path} holds {counted(len(strays), 'file')} with no {_NOUNS[self._medium]} that "
                f"shardfeed reads: {listing(map(as_text, strays), 5)}.",
                f"Move them away, or use a pattern such as '*/*.{extension_of(chosen[0])}'.{skip}",
            )
        return strays

    def _refuse_other_labels(self, others: list[str], chosen: list[str]) -> None:
        if self._context.select or self._options.masks or self._options.labels is False:
            return
        # Folders give all the labels that pictures need. Sounds in folders may also have transcripts.
        if self._has_classes:
            others = [name for name in others if self._medium == "audio" and extension_of(name) == "txt"]
        beside = [name for name in others if name.startswith(self._root)]
        refuse_other_labels(self._found, beside, MediaNames(chosen), self._medium)

    def _files(self, names: Iterable[str]) -> ImageFiles:
        found = self._found
        files = ImageFiles(found.store, (found.root + self._root) or ".", self._context.storage_options)
        for name in names:
            files.add(name.removeprefix(self._root), found.find(name))
        return files

    def _from_class_folders(self, names: list[str]) -> FoundMedia:
        layout, labels = self._layout, Labels(are_names=True)
        classes = {folder: layout.class_of(folder) for folder in set(map(folder_of, names))}
        for name in names:
            labels.add(classes[folder_of(name)])
        own = labels.names
        has_masks = {"images", "masks"} <= set(map(str.lower, own))
        if has_masks and not (self._options.classes or self._context.select):
            problem = f"{self._found.path} holds folders of images and of masks."
            raise SourceError(problem, f"Pass the second as masks= (--masks). {_IF_CLASSES}")
        siblings = itertools.chain(self._classes.values(), layout.classes_beside(own))
        return labelled(self._found.path, self._files(names), labels, self._options, siblings)

    def _media_for(self, description: str) -> MediaNames:
        """Give the files that a description can speak of: those in its own folder, or else those in its split."""
        folder = _folder_prefix(description)
        split = self._split_of(description)
        names = [name for name in self._media if name.startswith(folder)] or self._media
        if split is not None and self._layout.splits.marks:
            names = [name for name in names if self._layout.splits.of(name) == split]
        return MediaNames(names)

    def _rows_to_keep(
        self, described: dict[str, list[str]], chosen: list[str]
    ) -> tuple[list[str], list[int]]:
        """Give the described files of the chosen split, and their rows among all. Each must be described just once."""
        where = listing((self._found.root + name for name in described), 3)
        counts = Counter(name for names in described.values() for name in set(names))
        if twice := next((name for name, count in counts.items() if count > 1), None):
            advice = (
                f"Convert one by its own path, as in sf.ImageFolder({self._found.root + min(described)!r})."
            )
            problem = f"More than one of {where} describes {twice}."
            raise SourceError(problem, advice if self._medium == "image" else "Move all but one away.")
        elsewhere = set(self._media).difference(chosen)
        rows = [name for names in described.values() for name in names]
        kept = [row for row, name in enumerate(rows) if name not in elsewhere]
        is_whole = not self._wanted or self._files_have_splits
        if kept and is_whole and (lacking := [name for name in chosen if name not in counts]):
            raise SourceError(
                f"{where} says nothing of {counted(len(lacking), 'file')}: {listing(map(as_text, lacking), 5)}.",
                f"Describe those too, or move them away. {leave_out(self._medium)}",
            )
        return [rows[row] for row in kept], kept

    def _from_coco(self, descriptions: list[str], chosen: list[str]) -> FoundMedia:
        found = self._found
        described = {}
        coco = Coco(list(map(found.file, descriptions)), self._options, self._context)
        for name, paths in zip(descriptions, coco.paths_by_file, strict=True):
            media, folder = self._media_for(name), _folder_prefix(name)
            described[name] = [media.find(path, folder, found.root + name) for path in paths]
        names, rows = self._rows_to_keep(described, chosen)
        if not names:
            return self._from_class_folders(chosen)
        coco.keep(rows)
        return FoundMedia(found.path, self._files(names), coco=coco)

    def _from_tables(self, descriptions: list[str], chosen: list[str]) -> FoundMedia | None:
        """Take the files, labels and further columns from tables.

        Tables that name only other splits' files give None.
        """
        from ..tables.siblings import quietly
        from .metadata import other_columns  # It loads Arrow.

        own = {name: self._table(name) for name in descriptions if self._is_wanted(name)}
        siblings = self._sibling_tables([name for name in descriptions if name not in own], list(own))
        sources = [table.source for table in [*own.values(), *siblings]]
        for table in own.values():
            table.share_types(sources)
        names, rows = self._rows_to_keep({name: table.names() for name, table in own.items()}, chosen)
        if not names:
            return None
        wanted = self._options.labels
        tables = list(own.values())
        columns = other_columns(tables, rows, self._medium, self._options, self._context.select)
        given = [table.labels(wanted) for table in tables]
        if None in given:
            if self._has_classes and "label" not in columns.schema:
                return self._from_class_folders(names)._replace(columns=columns)
            return FoundMedia(self._found.path, self._files(names), columns=columns)
        cells = [cell for column in given for cell in column or ()]
        labels = Labels(are_names=False)
        for row in rows:
            labels.add(cells[row])
        shared = [cells]
        for table in siblings:
            with quietly():
                shared.append(table.labels(wanted) or [])
        result = labelled(self._found.path, self._files(names), labels, self._options, map(set, shared))
        return result._replace(columns=columns)

    def _table(self, name: str) -> MetadataTable:
        from .metadata import MetadataTable

        return MetadataTable(
            self._found.file(name), _folder_prefix(name), self._media_for(name), self._context
        )

    def _sibling_tables(self, names: list[str], own: list[str]) -> list[MetadataTable]:
        """Give the other splits' tables: those in this folder, and for `pets/val` the one in `pets/train`."""
        from ..tables.siblings import quietly
        from .metadata import MetadataTable

        store = self._found.store
        tables = []
        for name in names:
            with quietly():
                tables.append(self._table(name))
        for folder in sibling_paths(store, self._found.root or "."):
            with quietly():
                if (file := store.file(f"{folder}/{own[0]}")) is not None:
                    tables.append(MetadataTable(file, "", MediaNames([]), self._context))
        return tables
