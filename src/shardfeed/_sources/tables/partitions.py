"""The columns that are kept only in folder names such as `year=2024`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..._arrays import Batch
from ..._storage.files import File
from ..._storage.splits import shared_folder
from .features import ArrowData, Features, selected


class Partitions:
    """The values that each file's folders give to its rows.

    A folder that the `given` paths spell out is only a place, unless the files lie in several such.
    """

    def __init__(self, files: Sequence[File] = (), given: Sequence[str] = ()) -> None:
        paths = [file.path.split("/")[:-1] for file in files]
        shared = shared_folder(file.path for file in files).count("/")
        spelled = {name for path in given for name in os.path.abspath(path).split("/")}
        folders = [
            [name for at, name in enumerate(path) if at >= shared or name not in spelled] for path in paths
        ]
        found = [dict(name.split("=", 1) for name in path if "=" in name[1:]) for path in folders]
        self._places = {file.path: at for at, file in enumerate(files)}
        self._columns: dict[str, ArrowData] = {}
        for key in dict.fromkeys(key for pairs in found for key in pairs):
            raw = [pairs.get(key, "__HIVE_DEFAULT_PARTITION__") for pairs in found]
            texts = [None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for text in raw]
            whole = all(text is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
            values = pa.array(texts, pa.string())
            self._columns[unquote(key)] = values.cast(pa.int64()) if whole else values

    def choose(self, stored: list[str], select: Sequence[str] | None, where: str) -> list[str]:
        """Keep the partitions that are selected and not stored.

        Give the stored columns to read, of which there is one at least.
        """
        keys = [key for key in self._columns if key not in stored]
        wanted = selected([*stored, *keys], select, where)
        self._columns = {key: self._columns[key] for key in keys if key in wanted}
        return [name for name in wanted if name not in self._columns] or stored[:1]

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    @property
    def fields(self) -> list[ArrowData]:
        return [pa.field(key, values.type) for key, values in self._columns.items()]

    @property
    def nullable(self) -> set[str]:
        return {key for key, values in self._columns.items() if values.null_count}

    def columns(self, keys: list[str], counts: Sequence[int]) -> Batch:
        """Give a value for each row of the files, which have these counts of rows."""
        per_file = Features(pa.table({key: self._columns[key] for key in keys}), self.nullable).rows.columns
        files = np.arange(len(counts)).repeat(counts)
        return {key: column[files] for key, column in per_file.items()}

    def added(self, table: ArrowData, path: str) -> ArrowData:
        """Give some rows of the file at `path`, with its folders' values."""
        for key, values in self._columns.items():
            table = table.append_column(key, pa.repeat(values[self._places[path]], len(table)))
        return table
