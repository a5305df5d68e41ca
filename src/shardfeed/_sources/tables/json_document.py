"""The rows of a table that was saved as one JSON object.

    {"7": {"a": 1}, "8": {"a": 2}}           rows by their ids, which become the column `key`
    {"a": {"0": 1, "1": 2}}                  columns by their names, as pandas saves them
    {"a": [1, 2], "b": ["x", "y"]}           columns as lists
    {"version": 1, "data": [{"a": 1}]}       rows under one key; what stands beside them is repeated in each
    {"1.jpg": "cat", "2.jpg": "dog"}         a mapping, which gives the columns `key` and `value`

Where rows and columns look alike, the columns are those with one kind of value each. If that does not tell, the longer
side is taken for the rows, with a warning. Any other object is one row.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, TypeAlias

from ..._base.errors import SourceError, listing, warn
from ..._base.units import KiB

Object: TypeAlias = dict[str, Any]
_Judge: TypeAlias = Callable[[list[list[Any]]], bool]

_MOST_FIELDS = 20  # With more keys than this and one kind of value, an object is a mapping and no record.
_MOST_REPEATED_BYTES = KiB
_SAVE_AS_ROWS = "Save the table as an array of objects: to_json(orient='records') in pandas, or jq '.KEY'."


def is_numbered(document: Object) -> bool:
    """Say whether an object surely holds rows, since they are numbered or pandas has labelled them."""
    values = list(document.values())
    by_column = all(isinstance(value, dict) and _are_numbers(value) for value in values)
    return bool(values) and (by_column or _are_numbers(document) or _pandas_rows(document) is not None)


def holds_rows(document: Object) -> bool:
    return any(_is_list_of(dict, value) for value in document.values())


def document_rows(document: Object, path: str, quietly: bool) -> list[Object]:
    """Give the rows of one object. An object that is no table, and holds none, is its own only row."""
    are_columns = partial(_are_columns, path=path, quietly=quietly)
    if rows := _table(document, are_columns):
        return rows
    keys_are_ids = len(document) > 1 and all(re.search("[0-9.]", key) for key in document)
    if keys_are_ids and _are_alike(document.values()):
        return _pairs(document)
    tables = {key: rows for key, value in document.items() if (rows := _table(value, are_columns))}
    if not tables and not any(_is_list_of(list, value) for value in document.values()):
        return [document]
    # What stands beside the rows is true of each, and is repeated in them.
    rows = next(iter(tables.values()), [])
    beside = {key: value for key, value in document.items() if key not in tables}
    if (
        len(tables) != 1
        or any(isinstance(value, list) and value for value in beside.values())
        or len(json.dumps(beside)) > _MOST_REPEATED_BYTES
        or any(not beside.keys().isdisjoint(row) for row in rows)
    ):
        raise SourceError(
            f"{path} is one JSON object, and not one table: its keys are {listing(document, 6)}.",
            f"{_SAVE_AS_ROWS} To make one record of it all, write it as one line of a .jsonl file.",
        )
    return [row | beside for row in rows]


def _table(value: Any, are_columns: _Judge) -> list[Object] | None:
    """Give the rows of a value that is a table, or None."""
    if _is_list_of(dict, value):
        return list(value)
    if not isinstance(value, dict):
        return None
    if rows := _pandas_rows(value):
        return rows
    inner = list(value.values())
    if _is_list_of(dict, [one for one in inner if one is not None]):
        return _rows_of_grid({key: one or {} for key, one in value.items()}, are_columns)
    if _is_list_of(list, inner) and len(set(map(len, inner))) == 1 and inner[0] and not holds_rows(value):
        return _rows_of_lists(value, are_columns)
    return _pairs(value) if len(value) > _MOST_FIELDS and _are_alike(inner) else None


def _pandas_rows(document: Object) -> list[Object] | None:
    """Give the rows that pandas' `to_json` saves with the orient 'table' or 'split', or None."""
    data, columns, index = document.get("data"), document.get("columns"), document.get("index")
    if document.keys() == {"schema", "data"} and _is_list_of(dict, data):
        return list(document["data"])
    if not (
        document.keys() <= {"columns", "index", "data"}
        and isinstance(columns, list)
        and isinstance(data, list)
    ):
        return None
    names = list(map(str, columns))
    if not all(isinstance(row, list) and len(row) == len(set(names)) == len(names) for row in data):
        return None
    rows = [dict(zip(names, row, strict=True)) for row in data]
    if isinstance(index, list) and len(index) == len(rows):
        return _with_keys(list(map(str, index)), rows)
    return rows


def _rows_of_grid(document: dict[str, Object], are_columns: _Judge) -> list[Object] | None:
    """Give the rows of objects inside an object, which are either rows by their ids, or columns by their names."""
    inner = list(document.values())
    keys = list(dict.fromkeys(key for one in inner for key in one))
    cells = sum(map(len, inner))
    if _are_numbers(document) != _are_numbers(keys):
        by_column = _are_numbers(keys)
    elif cells == len(keys):
        return None  # No two of them share a key.
    elif cells < len(keys) * len(inner):
        by_column = False  # Every column has every row, but a row may lack a field.
    else:
        by_column = are_columns([[one[key] for key in keys] for one in inner])
    if not by_column:
        return _with_keys(document, inner)
    rows: dict[str, Object] = {key: {} for key in keys}
    for name, column in document.items():
        for key, value in column.items():
            rows[key][name] = value
    return _with_keys(keys, list(rows.values()))


def _rows_of_lists(document: dict[str, list[Any]], are_columns: _Judge) -> list[Object]:
    if _are_numbers(document) or (len(document) > 1 and not are_columns(list(document.values()))):
        return _pairs(document)
    return [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)]


def _are_columns(lines: list[list[Any]], path: str, quietly: bool) -> bool:
    """Say whether these equally long lists are a table's columns, and not its rows. A column has one kind of value."""
    as_columns, as_rows = all(map(_are_alike, lines)), all(map(_are_alike, zip(*lines, strict=True)))
    if as_columns != as_rows:
        return as_columns
    by_column = len(lines) <= len(lines[0])
    taken, other = ("column", "row") if by_column else ("row", "column")
    if not quietly:
        warn(
            f"{path} is one JSON object, and each of its {len(lines):,} keys is taken for a {taken}, though it "
            f"could be a {other}. {_SAVE_AS_ROWS}"
        )
    return by_column


def _with_keys(keys: Collection[str], rows: list[Object]) -> list[Object]:
    """Add the keys to the rows as a column, unless they only count the rows from 0."""
    if all(key == str(number) for number, key in enumerate(keys)):
        return rows
    name = "key"
    while any(name in row for row in rows):
        name = f"_{name}"
    return [{name: key} | row for key, row in zip(keys, rows, strict=True)]


def _pairs(document: Object) -> list[Object]:
    return [{"key": key, "value": value} for key, value in document.items()]


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _are_numbers(keys: Collection[str]) -> bool:
    return bool(keys) and all(map(str.isdecimal, keys))


def _are_alike(values: Iterable[object]) -> bool:
    return len({float if type(value) is int else type(value) for value in values if value is not None}) <= 1
