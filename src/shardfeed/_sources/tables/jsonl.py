"""JSON Lines as a source. Arrow parses the pieces that it can read exactly, and Python's `json` the rest."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ..._base.errors import SchemaError, SourceError, warn
from ..._base.units import KiB, MiB
from ..._storage.files import File
from ..base import SourceContext, SourceRows, fingerprint_of
from .csv_values import EXACT_IN_FLOAT
from .features import FEATURE_OVERHEAD, schema_of, table_features
from .pieces import TextPiece, TextSource, files_name, is_selected, selected
from .text import TextFault, TextFile, last_line_end, owned_buffer
from .text_survey import survey

_PIECE_BYTES = MiB
# More keys than this are data rather than names, and a column for each would take all memory.
_MOST_KEYS = 10_000
_MOST_CELLS = 500_000
_INTEGERS = {"integer", "negative", "wide", "unsigned", "huge"}
_NOUNS = {"text": "text", "bool": "true or false", "list": "a list", "object": "an object"}


@dataclass
class _Node:
    """What the values at one path have been. `kinds` gives the first piece that has each."""

    count: int = 0  # Of values that are not null.
    kinds: dict[str, int] = field(default_factory=dict)
    fields: dict[str, _Node] = field(default_factory=dict)
    item: _Node | None = None
    items: int = 0

    def add_value(self, value: Any) -> None:
        if value is None:
            return
        self.count += 1
        self.kinds.update(dict.fromkeys(_kinds(value), 0))
        if isinstance(value, dict):
            for key, child in value.items():
                (self.fields.get(key) or self.fields.setdefault(key, _Node())).add_value(child)
        elif isinstance(value, list):
            self.item = self.item or _Node()
            self.items += len(value)
            for child in value:
                self.item.add_value(child)

    def add_array(self, array: Any) -> bool:
        """False if Arrow may have rounded an integer, which it does without a word."""
        self.count += len(array) - array.null_count
        kind = array.type
        if pa.types.is_struct(kind):
            self.kinds["object"] = 0
            children = zip(kind, array.flatten(), strict=True)
            return all(self.fields.setdefault(key.name, _Node()).add_array(child) for key, child in children)
        if pa.types.is_list(kind):
            self.kinds["list"], self.item, items = 0, _Node(), array.flatten()
            self.items = len(items)
            return self.item.add_array(items)
        if array.null_count == len(array):
            return True
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            bounds = [bound.as_py() for bound in pc.min_max(array).values()]
            self.kinds.update({name: 0 for bound in bounds for name in _kinds(bound)})
            return bool(pa.types.is_integer(kind) or max(map(abs, bounds)) < EXACT_IN_FLOAT)
        self.kinds["bool" if pa.types.is_boolean(kind) else "text"] = 0  # Arrow takes some text for times.
        return True

    def merge(self, other: _Node, piece: int) -> None:
        self.count += other.count
        self.items += other.items
        for kind in other.kinds:
            self.kinds.setdefault(kind, piece)
        for key, child in other.fields.items():
            self.fields.setdefault(key, _Node()).merge(child, piece)
        if other.item:
            self.item = self.item or _Node()
            self.item.merge(other.item, piece)

    def leaves(self) -> int:
        return max(
            1,
            sum(child.leaves() for child in self.fields.values()) + (self.item.leaves() if self.item else 0),
        )


def _kinds(value: Any) -> list[str]:
    if type(value) is not int:
        return [{str: "text", bool: "bool", float: "float", list: "list", dict: "object"}[type(value)]]
    tests = {
        "integer": True,
        "negative": value < 0,
        "wide": abs(value) > EXACT_IN_FLOAT,
        "unsigned": value >= 2**63,
        "huge": not -(2**63) <= value < 2**64,
    }
    return [kind for kind, holds in tests.items() if holds]


class JsonLinesSource(TextSource):
    def __init__(self, files: list[File], context: SourceContext) -> None:
        name, texts = files_name(files), [TextFile(file) for file in files]
        root, pieces = _Node(), list[TextPiece]()
        self._select = context.select

        def cut(file: int) -> Iterator[tuple[int, bytes]]:
            return texts[file].pieces(0, _piece_bytes(texts[file]), last_line_end)

        for piece in survey(texts, cut, lambda _, data: self._examine(data), context):
            root.merge(piece.result, len(pieces))
            pieces.append(TextPiece(piece.file, piece.offset, piece.length, piece.result.count))
            if len(root.fields) > _MOST_KEYS or self._wanted(root).leaves() > _MOST_KEYS:
                raise SchemaError(
                    f"{name} has over {_MOST_KEYS:,} different keys, and each would be a feature. Store "
                    "objects whose keys are data as lists, or leave them out with select=[...] (--select)."
                )
        if not root.count:
            raise SourceError(f"{name} is empty: it has no rows. Check how it was saved.")
        super().__init__(name, texts, pieces)
        self._nullable: set[str] = set()
        keys = selected(list(root.fields), context.select, name)
        self._types = pa.schema([(key, self._settle(root.fields[key], (key,), self.rows)) for key in keys])
        self.schema = schema_of(self._types, self._nullable, context.select, name)
        self.fingerprint = fingerprint_of(files)
        text_bytes = sum(piece.length for piece in pieces) / self.rows
        self._record_bytes = text_bytes + (FEATURE_OVERHEAD - 4) * len(self.schema)

    def record_bytes(self) -> float | None:
        return self._record_bytes if self._select is None else None

    def _wanted(self, root: _Node) -> _Node:
        return _Node(
            fields={key: node for key, node in root.fields.items() if is_selected(key, self._select)}
        )

    def _examine(self, data: bytes) -> _Node:
        node = _Node()
        table = _arrow_table(data, None)
        if (
            table is not None
            and table.num_columns
            and node.add_array(table.to_struct_array().combine_chunks())
        ):
            return node
        node = _Node()
        for _, value in _objects(data):
            node.add_value(value)
        return node

    def _settle(self, node: _Node, path: tuple[str, ...], slots: int) -> Any:
        """The Arrow type of the values at `path`, of which there would be `slots` if none were null."""
        name, kinds = "/".join(path), set(node.kinds)
        numbers = kinds & {*_INTEGERS, "float"}
        families = (kinds - numbers) | ({"number"} if numbers else set())
        if len(families) > 1:
            problem = self._clash(node, path)
            if families & {"list", "object"}:
                raise SchemaError(f"{problem} Make them alike, or leave it out with select=[...] (--select).")
            warn(f"{problem} All its values become text. Write a missing value as null.")
        if families == {"object"}:
            wanted = [key for key in node.fields if is_selected(f"{name}/{key}", self._select)]
            return pa.struct([(key, self._settle(node.fields[key], (*path, key), slots)) for key in wanted])
        if node.item is not None:
            return pa.list_(self._settle(node.item, path, node.items))
        if node.count < slots:
            self._nullable.add(name)
        if families == {"bool"}:
            return pa.bool_()
        if (
            families != {"number"}
            or "huge" in kinds
            or {"float", "wide"} <= kinds
            or {"negative", "unsigned"} <= kinds
        ):
            return pa.string()
        return pa.float64() if "float" in kinds else pa.uint64() if "unsigned" in kinds else pa.int64()

    def _clash(self, node: _Node, path: tuple[str, ...]) -> str:
        """Says where the first value is that is unlike those before it."""
        firsts: dict[str, int] = {}
        for kind, number in node.kinds.items():
            firsts.setdefault(_NOUNS.get(kind, "a number"), number)
        (usual, _), (odd, number) = list(firsts.items())[:2]
        piece = self._pieces[number]
        text = self._texts[piece.file]
        data = text.utf8(next(text.readers([(piece.offset, piece.length)]))())[0]
        lines = (line for line, value in _objects(data) if odd in _nouns_at(value, path))
        place = text.place(piece.offset, next(lines, 0), repr("/".join(path)))
        return f"{place}: found {odd}, where earlier there is {usual}."

    def _parse(self, piece: TextPiece, data: bytes) -> SourceRows:
        table = _arrow_table(data, self._types)
        if table is None:
            kind = pa.struct(list(self._types))
            values = pa.array([_as_type(value, kind) for _, value in _objects(data)], kind)
            table = pa.RecordBatch.from_struct_array(values)
        return table_features(table, self._nullable, self._select)[1]


def _piece_bytes(text: TextFile) -> int:
    """Smaller where objects have few of many keys, since parsing gives every row a cell for each."""
    head = next(text.blocks(64 * KiB), b"")
    cells = len(set(re.findall(rb'[{,]\s*("[^"]*")\s*:', head))) * head.count(b"\n")
    return min(_PIECE_BYTES, max(KiB, len(head) * _MOST_CELLS // max(cells, 1)))


def _nouns_at(value: Any, path: Sequence[str]) -> Iterator[str]:
    if value is not None and not path:
        yield _NOUNS.get(_kinds(value)[0], "a number")
    if isinstance(value, list):
        for item in value:
            yield from _nouns_at(item, path)
    elif isinstance(value, dict) and path:
        yield from _nouns_at(value.get(path[0]), path[1:])


def _as_type(value: Any, kind: Any) -> Any:
    if value is None:
        return None
    if isinstance(kind, pa.StructType):
        return {key.name: _as_type(value.get(key.name), key.type) for key in kind}
    if isinstance(kind, pa.ListType):
        item = kind.value_type
        return [_as_type(one, item) for one in value]
    return json.dumps(value) if not isinstance(value, str) and pa.types.is_string(kind) else value


def _arrow_table(data: bytes, types: Any) -> Any:
    """None if Arrow cannot read it, or reads other than one object a line."""
    if not data.lstrip().startswith(b"{"):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(owned_buffer(data)),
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


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} comes twice in one object. Remove one.")
    return value


def _objects(data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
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
            raise TextFault(line, f"this is not JSON ({error.msg}). {advice}", str(error.colno)) from None
        except UnicodeEncodeError:
            raise TextFault(
                line, "an escape holds half of a surrogate pair, which is no text. Fix it."
            ) from None
        except (ValueError, RecursionError) as error:
            raise TextFault(line, str(error)) from None
        if not isinstance(value, dict):
            raise TextFault(line, f"expected an object, and found {raw.strip().decode()[:40]!r}. {advice}")
        yield line, value
