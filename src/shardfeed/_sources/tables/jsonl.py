"""JSON Lines as a source. Arrow parses the pieces that it can read exactly, and Python's `json` the rest."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ..._base.errors import SchemaError, SourceError, warn
from ..._base.units import KiB, MiB
from ..._storage.files import File
from ..base import SourceContext, SourceRows, fingerprint_of
from .csv_values import EXACT_IN_FLOAT
from .features import FEATURE_OVERHEAD, ArrowData, Features, owned_reader, schema_of
from .pieces import TextPiece, TextSource, files_name, is_selected, selected
from .text import TextFault, TextFile, last_line_end

_PIECE_BYTES = MiB
# More keys than this are data rather than names, and a column for each would take all memory.
_MOST_KEYS = 10_000
_MOST_CELLS = 500_000
_NOUNS = {
    str: "text",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    int: "a number",
    float: "a number",
}

Json: TypeAlias = Any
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
        bounds = [bound.as_py() for bound in pc.min_max(array).values()]
        tally.update(
            {(path, "a number"): count} | {(path, name): 1 for one in bounds for name in _traits(one)}
        )
        return bool(pa.types.is_integer(kind) or max(map(abs, bounds)) < EXACT_IN_FLOAT)
    # Arrow takes some text for times.
    tally[path, "null" if not count else _NOUNS[bool if pa.types.is_boolean(kind) else str]] += count
    return True


def _examine(file: int, data: bytes) -> tuple[int, Tally]:
    tally, table = Tally(), _arrow_table(data, None)
    if (
        table is None
        or not table.num_columns
        or not _tally_array(tally, table.to_struct_array().combine_chunks())
    ):
        tally.clear()
        for _, value in _objects(data):
            _tally_value(tally, value)
    return tally[(), "an object"], tally


class JsonLinesSource(TextSource):
    def __init__(self, files: list[File], context: SourceContext) -> None:
        name = self.name = files_name(files)
        texts = self._texts = [TextFile(file) for file in files]
        self._select, self._nullable, self._tally = context.select, set[str](), Tally()
        self._firsts: dict[Path, dict[str, TextPiece]] = {}  # Where each path first had each thing.
        self._keys: dict[Path, list[str]] = {}

        def cut(file: int) -> Iterator[tuple[int, bytes]]:
            return texts[file].pieces(texts[file].start, _piece_bytes(texts[file]), last_line_end)

        for piece, _, tally in self._survey(cut, _examine, context):
            for (path, found), count in tally.items():
                if len(path) > 1 and not is_selected(_name(path), self._select):
                    continue
                if path and path not in self._firsts and path[-1] is not None:
                    self._keys.setdefault(path[:-1], []).append(path[-1])
                self._firsts.setdefault(path, {}).setdefault(found, piece)
                self._tally[path, found] += count
            if sum(map(len, self._keys.values())) > _MOST_KEYS:
                raise SchemaError(
                    f"{name} has over {_MOST_KEYS:,} different keys, and each would be a feature.",
                    "Store objects whose keys are data as lists, or leave them out with select=[...] (--select).",
                )
        if not self.rows:
            raise SourceError(f"{name} is empty: it has no rows.", "Check how it was saved.")
        keys = selected(self._keys.get((), []), context.select, name)
        self._types = pa.schema([(key, self._settle((key,), self.rows)) for key in keys])
        self.schema = schema_of(self._types, self._nullable, context.select, name)
        self.fingerprint = fingerprint_of(files)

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
                raise SchemaError(problem, "Make them alike, or leave it out with select=[...] (--select).")
            warn(f"{problem} All its values become text. Write a missing value as null.")
        if nouns == ["an object"]:
            return pa.struct([(key, self._settle((*path, key), slots)) for key in self._keys.get(path, ())])
        if nouns == ["a list"]:
            return pa.list_(self._settle((*path, None), self._tally[path, "slots"]))
        if sum(self._tally[path, noun] for noun in nouns) < slots:
            self._nullable.add(_name(path))
        if nouns == ["true or false"]:
            return pa.bool_()
        if (
            nouns != ["a number"]
            or "huge" in found
            or {"float", "wide"} <= found
            or {"negative", "unsigned"} <= found
        ):
            return pa.string()
        return pa.float64() if "float" in found else pa.uint64() if "unsigned" in found else pa.int64()

    def _place(self, path: Path, noun: str) -> str:
        piece, tally = self._firsts[path][noun], Tally()
        text = self._texts[piece.file]
        for line, value in _objects(next(text.readers([(piece.offset, piece.length)]))()):
            _tally_value(tally, value)
            if tally[path, noun]:
                return text.place(piece.offset, line, repr(_name(path)))
        return text.path

    def _parse(self, piece: TextPiece, data: bytes) -> SourceRows:
        table = _arrow_table(data, self._types)
        if table is None:
            kind = pa.struct(list(self._types))
            values = pa.array([_as_type(value, kind) for _, value in _objects(data)], kind)
            table = pa.RecordBatch.from_struct_array(values)
        return Features(table, self._nullable, self._select).rows


def _name(path: Path) -> str:
    return "/".join(key for key in path if key is not None)


def _piece_bytes(text: TextFile) -> int:
    """Smaller where objects have few of many keys, since parsing gives every row a cell for each."""
    head = next(text.blocks(64 * KiB), b"")
    cells = len(set(re.findall(rb'[{,]\s*("[^"]*")\s*:', head))) * head.count(b"\n")
    return min(_PIECE_BYTES, max(KiB, len(head) * _MOST_CELLS // max(cells, 1)))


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


def _unique_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    value = dict(pairs)
    if len(value) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} comes twice in one object.")
    return value


def _objects(data: bytes) -> Iterator[tuple[int, dict[str, Json]]]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    for line, raw in enumerate(data.splitlines()):
        if not raw.strip():
            continue
        advice = "JSON Lines has one whole object on each line."
        if raw.lstrip().startswith(b"["):
            advice += " To turn one JSON array into that, run: jq -c '.[]'"
        try:
            value = decoder.decode(raw.decode())
            if b"\\ud" in raw.lower():
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            raise TextFault(line, f"this is not JSON ({error.msg}).", advice, str(error.colno)) from None
        except UnicodeEncodeError:
            raise TextFault(
                line, "an escape holds half of a surrogate pair, which is no text.", "Fix it."
            ) from None
        except (ValueError, RecursionError) as error:
            raise TextFault(line, str(error), "Fix it.") from None
        if not isinstance(value, dict):
            raise TextFault(line, f"expected an object, and found {raw.strip().decode()[:40]!r}.", advice)
        yield line, value
