"""JSON Lines as a source. Arrow parses the sections that it can read exactly, and Python's `json` the rest."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.json

from ..._base.errors import SchemaError, SourceError, warn
from ..._base.units import KiB, MiB
from ..._schema.specs import Json, features_line
from ..._schema.specs.json import json_of
from ..._storage.files import File
from ..base import SourceContext
from .csv_values import EXACT_IN_FLOAT
from .features import FEATURE_OVERHEAD, ArrowData, SelectedColumns, owned_reader
from .json_text import JsonValue, as_json_lines, objects, refuse_depth
from .partitions import Partitions
from .sections import CountedJob, TextSection, TextSource
from .text import last_line_end

_SECTION_BYTES = MiB
# Each key of a section costs some Python, so sections with many are joined.
_MANY_KEYS, _WIDE_SECTION_BYTES = 100, 3 * MiB + MiB // 2
# More keys than this are data rather than names, and a column for each would take all memory.
_MOST_KEYS = 10_000
_MOST_CELLS = 500_000
_KEY = re.compile(rb'[{,]\s*("[^"]*")\s*:')
_NOUNS = {str: "text", bool: "true or false", list: "a list", dict: "an object"}
_NOUNS |= dict.fromkeys([int, float], "a number")

KeyPath: TypeAlias = tuple[str | None, ...]  # Keys, with None for a list's items.
# This counts how often each path had each of `_NOUNS`. It also counts `_traits`, and a list's items as "slots".
PathCounts: TypeAlias = Counter[tuple[KeyPath, str]]


def _traits(number: float) -> list[str]:
    """Name what a number needs of its type. "wide" is beyond a float's exact integers, and "huge" beyond 64 bits."""
    if isinstance(number, float):
        return ["float"]
    holds = number < 0, abs(number) > EXACT_IN_FLOAT, number >= 2**63, not -(2**63) <= number < 2**64
    return list(itertools.compress(("negative", "wide", "unsigned", "huge"), holds))


def _count_value(counts: PathCounts, value: JsonValue, path: KeyPath = ()) -> None:
    counts[path, _NOUNS.get(type(value), "null")] += 1
    if isinstance(value, dict):
        for key, child in value.items():
            _count_value(counts, child, (*path, key))
    elif isinstance(value, list):
        counts[path, "slots"] += len(value)
        for child in value:
            _count_value(counts, child, (*path, None))
    elif type(value) in (int, float):
        for trait in _traits(value):
            counts[path, trait] += 1


def _count_array(counts: PathCounts, array: ArrowData, path: KeyPath = ()) -> bool:
    """Count an array as `_count_value` would.

    Give False if Arrow may have rounded an integer, which it does silently.
    """
    kind, count = array.type, len(array) - array.null_count
    if pa.types.is_struct(kind):
        counts[path, "an object"] += count
        children = zip(kind, array.flatten(), strict=True)
        return all(_count_array(counts, child, (*path, key.name)) for key, child in children)
    if pa.types.is_list(kind):
        items = array.flatten()
        counts.update({(path, "a list"): count, (path, "slots"): len(items)})
        return _count_array(counts, items, (*path, None))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers = (array.drop_null() if array.null_count else array).to_numpy()
        bounds = np.fmin.reduce(numbers).item(), np.fmax.reduce(numbers).item()
        counts[path, "a number"] += count
        for trait in (*_traits(bounds[0]), *_traits(bounds[1])):
            counts[path, trait] += 1
        return bool(pa.types.is_integer(kind) or max(map(abs, bounds)) < EXACT_IN_FLOAT)
    # Arrow takes some text for times.
    counts[path, "null" if not count else _NOUNS[bool if pa.types.is_boolean(kind) else str]] += count
    return True


def _with_json_as_text(
    record: dict[str, JsonValue], names: Collection[str], prefix: str = ""
) -> dict[str, JsonValue]:
    """Turn each value that is kept whole into one string, so that its keys make no features."""
    for key, value in record.items():
        if prefix + key in names:
            record[key] = json_of(value)
        elif isinstance(value, dict):
            _with_json_as_text(value, names, f"{prefix}{key}/")
    return record


def _records(data: bytes, json_names: Collection[str]) -> Iterator[tuple[int, dict[str, JsonValue]]]:
    for line, record in objects(data):
        yield line, _with_json_as_text(record, json_names) if json_names else record


def _examine(json_names: Collection[str], file: int, data: bytes) -> tuple[int, PathCounts]:
    refuse_depth(data)
    counts = PathCounts()
    table: ArrowData = None if json_names else _arrow_table(data, None)
    keyed = table is not None and table.num_columns
    if not (keyed and _count_array(counts, table.to_struct_array().combine_chunks())):
        counts.clear()
        for _, value in _records(data, json_names):
            _count_value(counts, value)
    return counts[(), "an object"], counts


class JsonLinesSource(TextSource):
    """JSON files as one table. A first pass counts what each key holds, which settles its type."""

    def __init__(self, files: list[File], partitions: Partitions, context: SourceContext) -> None:
        super().__init__(as_json_lines(files, context.json_names), partitions, context)
        name = self.name
        wanted = SelectedColumns(context.select)
        self._counts = PathCounts()
        self._firsts: dict[KeyPath, dict[str, TextSection]] = {}  # Where each path first had each thing.
        self._keys: dict[KeyPath, list[str]] = {}
        self._json_names = context.json_names
        for section, _, counts in self._survey(partial(_examine, self._json_names), context):
            for (path, found), count in counts.items():
                if len(path) > 1 and _name(path) not in wanted:
                    continue
                if path and path not in self._firsts and path[-1] is not None:
                    self._keys.setdefault(path[:-1], []).append(path[-1])
                self._firsts.setdefault(path, {}).setdefault(found, section)
                self._counts[path, found] += count
            if sum(map(len, self._keys.values())) > _MOST_KEYS:
                raise SchemaError(
                    f"{name} has over {_MOST_KEYS:,} different keys, and each would be a feature.",
                    "Keep an object whose keys are data whole, with features={NAME: sf.Json()} (--feature), or leave "
                    "it out with select=[...] (--select).",
                )
        if not self.rows:
            raise SourceError(f"{name} is empty: it has no rows.", "Check how it was saved.")
        keys = partitions.choose(self._keys.get((), []), context.select, name)
        self._types = pa.schema([(key, self._settle((key,), self.rows)) for key in keys])
        self._settle_schema(self._types)

    def _cut(self, file: int) -> Iterator[tuple[int, bytes]]:
        sections = self._texts[file].sections(self._texts[file].start, _SECTION_BYTES, last_line_end)
        for offset, data in sections:
            keys = _keys_at_ends(data)
            while (
                len(keys) >= _MANY_KEYS and len(data) < _WIDE_SECTION_BYTES and (more := next(sections, None))
            ):
                data, keys = data + more[1], keys | _keys_at_ends(more[1])
            yield from ((offset + at, lines_data) for at, lines_data in _split(data, len(keys)))

    def record_bytes(self) -> float | None:
        text_bytes = sum(section.length for section in self._sections) / self.rows
        return text_bytes + (FEATURE_OVERHEAD - 4) * len(self.schema) if self._select is None else None

    def _settle(self, path: KeyPath, slots: int) -> ArrowData:
        """Give the Arrow type of the values at `path`, of which there would be `slots` if none were null."""
        found = self._firsts.get(path, {}).keys()
        nouns = [one for one in found if one in _NOUNS.values()]
        if len(nouns) > 1:
            problem = f"{self._place(path, nouns[1])}: found {nouns[1]}, where earlier there is {nouns[0]}."
            if {"a list", "an object"} & found:
                whole = features_line(_name(path[: path.index(None)] if None in path else path), Json())
                raise SchemaError(
                    problem,
                    f"Keep it whole with {whole} (--feature), or leave it out with select=[...] (--select).",
                )
            # Among text, some numbers are no surprise.
            if 2 * self._counts[path, "text"] <= sum(self._counts[path, noun] for noun in nouns):
                warn(f"{problem} All its values become text. Write a missing value as null.")
        if nouns == ["an object"]:
            return pa.struct([(key, self._settle((*path, key), slots)) for key in self._keys.get(path, ())])
        if nouns == ["a list"]:
            return pa.list_(self._settle((*path, None), self._counts[path, "slots"]))
        if sum(self._counts[path, noun] for noun in nouns) < slots:
            self._nullable.add(_name(path))
        # JSON has no types of its own for gaps and fractions, so those of the dataset stand.
        stored = self._hints.get(_name(path))
        if isinstance(stored, np.dtype) and not nouns:
            return pa.from_numpy_dtype(stored)
        if nouns == ["true or false"]:
            return pa.bool_()
        fits_no_type = "huge" in found or {"float", "wide"} <= found or {"negative", "unsigned"} <= found
        if nouns != ["a number"] or fits_no_type:
            return pa.string()
        if "float" in found:
            return pa.float32() if isinstance(stored, np.dtype) and stored == "float32" else pa.float64()
        return pa.uint64() if "unsigned" in found else pa.int64()

    def _place(self, path: KeyPath, noun: str) -> str:
        """Name the first line on which `path` held this kind of value, for a message."""
        section = self._firsts[path][noun]
        counts = PathCounts()
        text = self._texts[section.file]
        for line, value in _records(
            next(text.readers([(section.offset, section.length)]))(), self._json_names
        ):
            _count_value(counts, value)
            if counts[path, noun]:
                return text.place(section.offset, line, repr(_name(path)))
        return text.path

    def _counted_jobs(self, section: int) -> Iterator[CountedJob]:
        # Only now are all keys known, and a section may have shown few of them.
        for one, read in self._readers(section):
            if one.rows * len(self.schema) <= 2 * _MOST_CELLS:
                yield one.rows, partial(self._read, one, read)
                continue
            for at, lines_data in _split(read(), len(self.schema)):
                rows = sum(bool(line.strip()) for line in lines_data.splitlines())
                smaller = one._replace(offset=one.offset + at, rows=rows)
                yield rows, partial(self._read, smaller, partial(bytes, lines_data))

    def _parse(self, section: TextSection, data: bytes) -> ArrowData:
        if not self._json_names and (table := _arrow_table(data, self._types)) is not None:
            return table
        kind = pa.struct(list(self._types))
        rows = [_as_type(value, kind) for _, value in _records(data, self._json_names)]
        return pa.RecordBatch.from_struct_array(pa.array(rows, kind))


def _name(path: KeyPath) -> str:
    return "/".join(key for key in path if key is not None)


def _keys_at_ends(data: bytes) -> set[bytes]:
    return set(_KEY.findall(data[: 8 * KiB] + data[-8 * KiB :]))


def _split(data: bytes, keys: int) -> Iterator[tuple[int, bytes]]:
    """Cut lines into (offset, bytes) of at most `_MOST_CELLS`, since parsing gives every row a cell for every key."""
    step = max(1, _MOST_CELLS // max(keys, 1))
    ends = np.flatnonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))[step - 1 :: step] + 1
    return ((start, data[start:end]) for start, end in itertools.pairwise([0, *ends.tolist(), len(data)]))


def _as_type(value: JsonValue, kind: ArrowData) -> JsonValue:
    if value is None:
        return None
    if isinstance(kind, pa.StructType):
        return {key.name: _as_type(value.get(key.name), key.type) for key in kind}
    if isinstance(kind, pa.ListType):
        item = kind.value_type
        return [_as_type(one, item) for one in value]
    return json.dumps(value) if not isinstance(value, str) and pa.types.is_string(kind) else value


def _arrow_table(data: bytes, types: ArrowData) -> ArrowData:
    """Parse with Arrow, or give None if it cannot read the lines, or reads other than one object on each."""
    if not data.lstrip().startswith(b"{"):
        return None
    try:
        table = pyarrow.json.read_json(
            owned_reader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=types, unexpected_field_behavior="infer" if types is None else "ignore"
            ),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    lines = data.count(b"\n") + (0 if data.endswith(b"\n") else 1)
    if data.count(b"\n{") + 1 != lines:
        filled = list(filter(None, map(bytes.strip, data.splitlines())))
        if not all(line.startswith(b"{") for line in filled):
            return None  # Some versions of Arrow take a line `null` for a row of nulls.
        lines = len(filled)
    return table if len(table) == lines else None
