"""`concat`: one dataset after another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._base.errors import UsageError
from .._schema.rows import Rows
from .blends import Blend, blocks_of, redrawn
from .dataset import Dataset, rows_of
from .stacking import concat_rows


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """One dataset after another. Their schemas must agree."""
    parts = parts_of(datasets)
    if any(redrawn(part) is not None for part in parts):
        return Dataset(Blend([block for part in parts for block in blocks_of(part)]).as_corrected())
    return Dataset(concat_rows([part.as_listed() for part in parts]))


def parts_of(datasets: Iterable[Dataset] | Mapping[Any, Dataset]) -> list[Rows]:
    given = [datasets] if isinstance(datasets, Dataset) else datasets
    parts = list(given.values() if isinstance(given, Mapping) else given)
    if not all(isinstance(part, Dataset) for part in parts):
        raise UsageError("Expected a list of Datasets. To combine files, pass their paths to sf.open.")
    if not parts:
        raise UsageError("Pass at least one dataset.")
    return [rows_of(part) for part in parts]
