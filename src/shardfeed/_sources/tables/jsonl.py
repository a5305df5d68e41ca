"""JSON Lines as a source. Arrow parses the pieces that it can read exactly, and Python's `json` the rest."""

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
from ..._schema.specs import Json as JsonSpec
from ..._schema.specs import features_line
from ..._schema.specs.json import json_of
from ..._storage.files import File
from ..base import SourceContext
from .csv_values import EXACT_IN_FLOAT
from .features import FEATURE_OVERHEAD, ArrowData, SelectedColumns, owned_reader
from .json_text import Json, json_texts, objects, refuse_depth
from .partitions import Partitions
from .pieces import Part, TextPiece, TextSource
from .text import last_line_end

_PIECE_BYTES = MiB
# Each key of a piece costs some Python, so pieces with many are joined.
_MANY_KEYS, _WIDE_PIECE_BYTES = 100, 3 * MiB + MiB // 2
# More keys than this are data rather than names, and a column for each would take all memory.
_MOST_KEYS = 10_000
_MOST_CELLS = 500_000
_KEY = re.compile(rb'[{,]\s*("[^"]*")\s*:')
_NOUNS = {str: "text", bool: "true or false", list: "a list", dict: "an object"}
_NOUNS |= dict.fromkeys([int, float], "a number")

Path: TypeAlias = tuple[str | None, ...]  # Keys, with None for a list's items.
# How often each path had each of `_NOUNS`. It also counts a number's traits, and "slots": a list's items.
Tally: TypeAlias = Counter[tuple[Path, str]]


def _traits(number: float) -> list[str]:
    if isinstance(number, float):
        return ["float"]
    holds = number < 0, abs(number) > EXACT_IN_FLOAT, number >= 2**63, not -(2**63) <= number < 2**64
    return list(itertools.compress(("negative", "wide", "unsigned", "huge"), holds))


def _tally_value(tally: Tally, value: Json, path: Path = ()) -> None:
    tally[path, _NOUNS.get(type(value), "null")] += 1
    if isinstance(value, dict):
        for key, child in value.items():
            _tally_value(tally, child, (*path, key))
    elif isinstance(value, list):
        tally[path, "slots"] += len(value)
        for child in value:
            _tally_value(tally, child, (*path, None))
    elif type(value) in (int, float):
        for trait in _traits(value):
            tally[path, trait] += 1


def _tally_array(tally: Tally, array: ArrowData, path: Path = ()) -> bool:
    """False if Arrow may have rounded an integer, which it does without a word."""
    kind, count = array.type, len(array) - array.null_count
    if pa.types.is_struct(kind):
        tally[path, "an object"] += count
        children = zip(kind, array.flatten(), strict=True)
        return all(_tally_array(tally, child, (*path, key.name)) for key, child in children)
    if pa.types.is_list(kind):
        tally.update({(path, "a list"): count, (path, "slots"): len(items := array.flatten())})
        return _tally_array(tally, items, (*path, None))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers = (array.drop_null() if array.null_count else array).to_numpy()
        bounds = np.fmin.reduce(numbers).item(), np.fmax.reduce(numbers).item()
        tally[path, "a number"] += count
        for trait in (*_traits(bounds[0]), *_traits(bounds[1])):
            tally[path, trait] += 1
        return bool(pa.types.is_integer(kind) or max(map(abs, bounds)) < EXACT_IN_FLOAT)
    # Arrow takes some text for times.
    tally[path, "null" if not count else _NOUNS[bool if pa.types.is_boolean(kind) else str]] += count
    return True


def _with_json_as_text(record: dict[str, Json], names: Collection[str], prefix: str = "") -> dict[str, Json]:
    """The values that are kept whole become one string each, so that their keys make no features."""
    for key, value in record.items():
        if prefix + key in names:
            record[key] = json_of(value)
        elif isinstance(value, dict):
            _with_json_as_text(value, names, f"{prefix}{key}/")
    return record


def _records(data: bytes, json_names: Collection[str]) -> Iterator[tuple[int, dict[str, Json]]]:
    for line, record in objects(data):
        yield line, _with_json_as_text(record, json_names) if json_names else record


def _examine(json_names: Collection[str], file: int, data: bytes) -> tuple[int, Tally]:
    refuse_depth(data)
    tally = Tally()
    table: ArrowData = None if json_names else _arrow_table(data, None)
    keyed = table is not None and table.num_columns
    if not (keyed and _tally_array(tally, table.to_struct_array().combine_chunks())):
        tally.clear()
        for _, value in _records(data, json_names):
            _tally_value(tally, value)
    return tally[(), "an object"], tally


class JsonLinesSource(TextSource):
    def __init__(self, files: list[File], partitions: Partitions, context: SourceContext) -> None:
        super().__init__(json_texts(files, context.json_names), partitions, context)
        name, wanted, self._tally = self.name, SelectedColumns(context.select), Tally()
        self._firsts: dict[Path, dict[str, TextPiece]] = {}  # Where each path first had each thing.
        self._keys: dict[Path, list[str]] = {}
        self._json_names = context.json_names
        for piece, _, tally in self._survey(partial(_examine, self._json_names), context):
            for (path, found), count in tally.items():
                if len(path) > 1 and _name(path) not in wanted:
                    continue
                if path and path not in self._firsts and path[-1] is not None:
                    self._keys.setdefault(path[:-1], []).append(path[-1])
                self._firsts.setdefault(path, {}).setdefault(found, piece)
                self._tally[path, found] += count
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
        pieces = self._texts[file].pieces(self._texts[file].start, _PIECE_BYTES, last_line_end)
        for offset, data in pieces:
            keys = _keys_at_ends(data)
            while len(keys) >= _MANY_KEYS and len(data) < _WIDE_PIECE_BYTES and (more := next(pieces, None)):
                data, keys = data + more[1], keys | _keys_at_ends(more[1])
            yield from ((offset + at, part) for at, part in _split(data, len(keys)))

    def record_bytes(self) -> float | None:
        text_bytes = sum(piece.length for piece in self._pieces) / self.rows
        return text_bytes + (FEATURE_OVERHEAD - 4) * len(self.schema) if self._select is None else None

    def _settle(self, path: Path, slots: int) -> ArrowData:
        """The Arrow type of the values at `path`, of which there would be `slots` if none were null."""
        found = self._firsts.get(path, {}).keys()
        nouns = [one for one in found if one in _NOUNS.values()]
        if len(nouns) > 1:
            problem = f"{self._place(path, nouns[1])}: found {nouns[1]}, where earlier there is {nouns[0]}."
            if {"a list", "an object"} & found:
                whole = features_line(_name(path[: path.index(None)] if None in path else path), JsonSpec())
                raise SchemaError(
                    problem,
                    f"Keep it whole with {whole} (--feature), or leave it out with select=[...] (--select).",
                )
            # Among text, some numbers are no surprise.
            if 2 * self._tally[path, "text"] <= sum(self._tally[path, noun] for noun in nouns):
                warn(f"{problem} All its values become text. Write a missing value as null.")
        if nouns == ["an object"]:
            return pa.struct([(key, self._settle((*path, key), slots)) for key in self._keys.get(path, ())])
        if nouns == ["a list"]:
            return pa.list_(self._settle((*path, None), self._tally[path, "slots"]))
        if sum(self._tally[path, noun] for noun in nouns) < slots:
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

    def _place(self, path: Path, noun: str) -> str:
        piece, tally = self._firsts[path][noun], Tally()
        text = self._texts[piece.file]
        for line, value in _records(next(text.readers([(piece.offset, piece.length)]))(), self._json_names):
            _tally_value(tally, value)
            if tally[path, noun]:
                return text.place(piece.offset, line, repr(_name(path)))
        return text.path

    def _parts(self, piece: int) -> Iterator[Part]:
        # Only now are all keys known, and a piece may have shown few of them.
        for one, read in self._readers(piece):
            if one.rows * len(self.schema) <= 2 * _MOST_CELLS:
                yield one.rows, partial(self._read, one, read)
                continue
            for at, part in _split(read(), len(self.schema)):
                rows = sum(bool(line.strip()) for line in part.splitlines())
                smaller = one._replace(offset=one.offset + at, rows=rows)
                yield rows, partial(self._read, smaller, partial(bytes, part))

    def _parse(self, piece: TextPiece, data: bytes) -> ArrowData:
        if not self._json_names and (table := _arrow_table(data, self._types)) is not None:
            return table
        kind = pa.struct(list(self._types))
        rows = [_as_type(value, kind) for _, value in _records(data, self._json_names)]
        return pa.RecordBatch.from_struct_array(pa.array(rows, kind))


def _name(path: Path) -> str:
    return "/".join(key for key in path if key is not None)


def _keys_at_ends(data: bytes) -> set[bytes]:
    return set(_KEY.findall(data[: 8 * KiB] + data[-8 * KiB :]))


def _split(data: bytes, keys: int) -> Iterator[tuple[int, bytes]]:
    """(offset, lines), cut where objects have few of many keys, since parsing gives every row a cell for each."""
    step = max(1, _MOST_CELLS // max(keys, 1))
    ends = np.flatnonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))[step - 1 :: step] + 1
    return ((start, data[start:end]) for start, end in itertools.pairwise([0, *ends.tolist(), len(data)]))


def _as_type(value: Json, kind: ArrowData) -> Json:
    if value is None:
        return None
    if isinstance(kind, pa.StructType):
        return {key.name: _as_type(value.get(key.name), key.type) for key in kind}
    if isinstance(kind, pa.ListType):
        item = kind.value_type
        return [_as_type(one, item) for one in value]
    return json.dumps(value) if not isinstance(value, str) and pa.types.is_string(kind) else value


def _arrow_table(data: bytes, types: ArrowData) -> ArrowData:
    """None if Arrow cannot read it, or reads other than one object a line."""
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
    lines = data.count(b"\n") + (not data.endswith(b"\n"))
    if data.count(b"\n{") + 1 != lines:
        filled = list(filter(None, map(bytes.strip, data.splitlines())))
        if not all(line.startswith(b"{") for line in filled):
            return None  # Some versions of Arrow take a line `null` for a row of nulls.
        lines = len(filled)
    return table if len(table) == lines else None
