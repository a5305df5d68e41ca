"""The other files among pictures or sounds: descriptions that we read, annotations that we do not, and notes."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

from ..._base.errors import SourceError, listing
from ..._base.units import KiB, counted
from ..._storage.files import File
from ..._storage.listing import Listing
from ..._storage.names import extension_of, is_note
from ..tables.text import TextFile
from .names import named_as_image, named_as_sound

_TABLE_EXTENSIONS = ("csv", "tsv", "jsonl", "parquet", "txt")
_LABEL_EXTENSIONS = ("csv", "tsv", "txt", "json", "jsonl", "xml")
_BOX_COLUMN = re.compile(
    r"(.*[/_ ])?([xy][_ ]?(min|max)|bbox(es)?|box(es)?|[xy]_center)([/_ ].*)?", re.IGNORECASE
)
# This matches the start of a file of YOLO's, Pascal VOC's or LabelMe's.
_SHAPES = re.compile(r'\A\s*\d+( +[-+.\de]+){4}|<annotation|"shapes"')
_DOCUMENTS = ("aae", "htm", "html", "md", "md5", "pdf", "sha256", "xmp")
_FILES_JUDGED = 20


def leave_out(medium: str) -> str:
    """Give the advice for annotations that cannot be read."""
    return f"To leave that out, name the features to keep, as in select=[{medium!r}, 'path'] (--select)."


def box_columns(names: Iterable[str]) -> list[str]:
    return list(filter(_BOX_COLUMN.fullmatch, names))


def refuse_boxes(columns: Iterable[str], where: str) -> None:
    if boxes := box_columns(columns):
        problem = (
            f"{where} is a table of boxes ({listing(boxes, 4)}), and only COCO's JSON is read for those."
        )
        raise SourceError(problem, leave_out("image"))


def first_lines(file: File) -> list[str]:
    """Give enough lines to tell what a file is for, without Excel's `sep=;`.

    An unreadable file gives none, since its own reader will report what is wrong with it.
    """
    try:
        start = TextFile(file).glimpse(16 * KiB).decode(errors="ignore")
    except SourceError:
        return []
    lines = [line for line in start.splitlines() if line.strip(" \t,;")]
    return [line for line in lines if not re.fullmatch('"?sep=."?', line)][:_FILES_JUDGED]


def cells_of(line: str) -> list[str]:
    return [cell.strip() for cell in re.split(r'[,;|\t"]', line) if cell.strip()]


def is_metadata(name: str) -> bool:
    return re.fullmatch(r"metadata\.(csv|tsv|jsonl|parquet)", name.rpartition("/")[2].lower()) is not None


def _stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return os.path.splitext(name)[0] if named_as_image(name) or named_as_sound(name) else name


def _normalised(path: str) -> str:
    """Spell a path one way. Windows has backslashes, and macOS spells accents apart."""
    return normalize("NFC", path.strip().replace("\\", "/")).removeprefix("./")


class MediaNames:
    """The names of pictures or sounds, to be found by a path, the end of one, or an id without its extension."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    @functools.cached_property
    def _by_path(self) -> dict[str, str]:
        return {_normalised(name): name for name in self.names}

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for path in self._by_path:
            by_stem[_stem(path)].append(path)
        return by_stem

    def candidates(self, cell: str, folder: str = "") -> list[str]:
        """Give the files that a cell could mean. `folder` is that of its description, with a slash at the end."""
        cell = _normalised(cell)
        if exact := self._by_path.get(_normalised(folder) + cell):
            return [exact]
        tail = "/" + cell.removeprefix("../")
        return [
            self._by_path[path]
            for path in self._by_stem.get(_stem(cell), ())
            if f"/{path}".endswith(tail)
            or f"/{os.path.splitext(path)[0]}".endswith(tail)
            or tail.endswith(f"/{path}")
        ]

    def find(self, cell: str, folder: str, where: str) -> str:
        """Give the one file that a cell means. A file that is not there keeps the path that it should have had."""
        found = self.candidates(cell, folder)
        if len(found) > 1:
            problem = f"{cell!r} in {where} could mean any of {listing(found, 3)}."
            raise SourceError(problem, "Write each path from the folder that holds that file.")
        return found[0] if found else folder + _normalised(cell)

    def is_named_in(self, line: str) -> bool:
        return any(
            named_as_image(cell) or named_as_sound(cell) or self.candidates(cell) for cell in cells_of(line)
        )


def side_files(others: list[str], media: list[str]) -> list[str]:
    """Give the files that are named like a picture or a sound but for the extension, in whichever folder."""
    by_stem = defaultdict(list)
    for name in others:
        if extension_of(name) not in _DOCUMENTS:
            by_stem[os.path.splitext(name.rpartition("/")[2])[0]].append(name)
    stems = {stem for stem in map(_stem, media) if stem in by_stem} if by_stem else set()
    return [name for stem, names in by_stem.items() if stem in stems for name in names]


def tables_among(found: Listing, others: list[str], media: MediaNames, only_metadata: bool) -> list[str]:
    """Give the tables that have a row for each file. Beside `metadata.csv` or the like, no others count."""
    tables = [name for name in others if extension_of(name) in _TABLE_EXTENSIONS]
    if only_metadata or any(map(is_metadata, tables)):
        tables = list(filter(is_metadata, tables))
    # A competition's sample submission has made-up labels.
    return [name for name in tables if "submission" not in name.lower() and _describes(found, name, media)]


def _describes(found: Listing, name: str, media: MediaNames) -> bool:
    """Say whether a table names a picture or a sound in at least half of its first lines. For metadata, one will do."""
    if extension_of(name) == "parquet":
        return is_metadata(name)
    lines = first_lines(found.file(name))
    rows = [line for line in lines if len(cells_of(line)) > 1 and media.is_named_in(line)]
    if extension_of(name) == "txt":  # Prose may mention a file, and a list of classes starts with numbers.
        rows = [
            line for line in rows if not cells_of(line)[0].isdigit() and media.candidates(cells_of(line)[0])
        ]
    return bool(rows) and (is_metadata(name) or 2 * len(rows) >= len(lines))


def refuse_other_labels(found: Listing, others: list[str], media: MediaNames, medium: str) -> None:
    """Stop at a file that seems to hold labels or transcripts, in a form that is not read."""
    for name in [name for name in others if extension_of(name) in _LABEL_EXTENSIONS][:_FILES_JUDGED]:
        if "submission" not in name.lower() and _may_hold_labels(name, first_lines(found.file(name)), media):
            problem = (
                f"{found.root}{name} may hold labels, but is neither COCO's JSON nor a table of these files."
            )
            raise SourceError(problem, leave_out(medium))


def _may_hold_labels(name: str, lines: list[str], media: MediaNames) -> bool:
    if is_metadata(name):
        return True
    if extension_of(name) in ("csv", "tsv"):
        return any(len(cells_of(line)) > 1 for line in lines)
    if extension_of(name) == "txt":  # Each line is a file's name, a space and more.
        names = [words[0] for words in map(str.split, lines) if len(words) > 1 and not words[0].isdigit()]
        return 2 * sum(bool(media.candidates(name)) for name in names) > len(lines)
    texts = (text for line in lines for text in re.split(r'["<>]', line))
    return any(media.candidates(text) for text in texts if named_as_image(text) or named_as_sound(text))


def refuse_annotations(found: Listing, others: list[str], media: list[str], medium: str) -> None:
    """Stop at files that say something of each picture or sound, and at tables of boxes."""
    beside = side_files(others, media)
    judged = [name for name in beside[:_FILES_JUDGED] if found.find(name) is not None]
    has_shapes = any(_SHAPES.search("\n".join(first_lines(found.file(name)))) for name in judged)
    if beside and (has_shapes or 2 * len(beside) >= len(media) or not all(map(is_note, beside))):
        problem = (
            f"{found.path} holds {counted(len(beside), 'file')} of annotations that shardfeed does not read"
        )
        raise SourceError(f"{problem}: {listing(beside, 3)}.", leave_out(medium))
    if medium != "image":
        return
    for name in [name for name in others if extension_of(name) in ("csv", "tsv")][:_FILES_JUDGED]:
        for heading in first_lines(found.file(name))[:1]:
            refuse_boxes(cells_of(heading), found.root + name)
