"""What the search for pictures or sounds gives to the source that reads them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._arrays import Array
from ..._base.errors import UsageError
from ..._schema.specs import Schema
from ..base import SourceRows
from .coco import Coco
from .files import ImageFiles
from .labels import Labels
from .options import ImageOptions


class ListedItem(NamedTuple):
    """One item of a list, or row of a table."""

    path: str
    label: str | None = None
    mask: str | None = None


@dataclass(frozen=True)
class TableColumns:
    """The features that tables give to the files. They are held in memory."""

    schema: Schema
    rows: SourceRows
    digest: str

    def take(self, rows: Sequence[int]) -> SourceRows:
        ids = np.array(rows, np.int64)
        columns = {name: self.rows.columns[name][ids] for name in self.schema}
        present = {name: mask[ids] for name, mask in self.rows.present.items() if name in self.schema}
        return SourceRows(columns, present)


class FoundMedia(NamedTuple):
    """The files of a source of pictures or sounds, a row for each, and all that is known of them."""

    name: str
    files: ImageFiles
    labels: Array | None = None
    classes: tuple[str, ...] | None = None
    classless: frozenset[int] = frozenset()  # Rows that lie beside the class folders rather than in one.
    coco: Coco | None = None
    masks: Sequence[str] = ()  # A path for each row, from the same root as the files.
    columns: TableColumns | None = None  # What else a table says of each row.


def labelled(
    where: str,
    files: ImageFiles,
    labels: Labels,
    options: ImageOptions,
    siblings: Iterable[Iterable[str]] = (),
) -> FoundMedia:
    """Give the files with their labels as numbers.

    `siblings` gives the classes of the other splits, and is read only if they decide the numbers.
    """
    if options.labels is False or not labels.names:
        if options.classes is not None:
            raise UsageError(
                f"classes= (--classes) names labels, but {where} has no class folders or labels."
            )
        return FoundMedia(where, files)
    if options.classes is None and not labels.are_numbers:
        labels.share(siblings)
    numbers, classes = labels.resolve(options.classes, where)
    classless = frozenset((numbers < 0).nonzero()[0].tolist()) if classes else frozenset[int]()
    return FoundMedia(where, files, numbers, classes, classless)
