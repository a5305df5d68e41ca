"""Parses records that are not Examples into columns: their whole payloads, or the fields of their protobuf."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .. import _core
from .._arrays import Array, Batch, BytesArray, Column, RaggedArray, SparseArray
from .._base.errors import FeatureError, RowError, SchemaError
from .codec import AnyCodec, codec_of
from .dtypes import BYTES, is_string
from .lists import Lists, faults_of
from .parse import BatchParser
from .spec import Schema, Spec, features_line
from .specs import Fixed
from .specs.field import FIELD_TYPES, Field, FieldStep, steps_of

PAYLOAD = "payload"
PAYLOAD_SCHEMA: Schema = {PAYLOAD: Fixed(bytes)}
_MAP_KEY = 1  # The field number of the key, in each entry of a map.
_BYTES_PER_NODE = 24  # About what each parsed field adds to a row.
_TYPE_NUMBERS = {name: number for number, name in enumerate(FIELD_TYPES, 1)}


@dataclass
class _Node:
    """One node in the tree of fields to parse, as `Field` in native/message.h has it. Node 0 is the record."""

    parent: int = 0
    number: int = 0
    type: int = _TYPE_NUMBERS["message"]
    repeated: bool = False
    is_map: bool = False
    oneof: int = 0
    members: tuple[tuple[int, int], ...] = ()
    wanted: bool = dataclasses.field(default=False, compare=False)
    utf8: bool = dataclasses.field(default=False, compare=False)
    absent: bytes = dataclasses.field(default=b"", compare=False)
    on_route: bool = dataclasses.field(default=False, compare=False)


class FieldParser:
    """Reads `Field`s, and `payload` by any spec for one string. Any thread may use it."""

    bulk = None

    def __init__(self, schema: Schema) -> None:
        self._nodes = [_Node()]
        self._places: dict[tuple[int, int], int] = {}  # Each node's place, by its parent and field number.
        self._columns = [(name, spec, *self._add_column(name, spec)) for name, spec in schema.items()]
        self._parser = _core.MessageParser(self._nodes)
        self.parsed_row_bytes = _BYTES_PER_NODE * len(self._nodes)

    def _add_column(self, name: str, spec: Spec) -> tuple[list[int], bool]:
        """Add the nodes on a column's route. Return their places, and whether it only tells if the last is set."""
        codec = codec_of(spec)
        places = [0]
        is_set = False
        if isinstance(spec, Field):
            for step, *others in steps_of(spec.route):
                oneof = min(step, *others).number if others and step.type != "map" else 0
                place = self._place(places[-1], step, oneof)
                for other in others:
                    self._place(places[-1] if oneof else place, other, oneof)
                places.append(place)
                self._nodes[place].on_route = True
                is_set = step.mark == "?"
        elif name != PAYLOAD or not _reads_one_string(codec):
            raise SchemaError(
                f"{spec!r} cannot read {name!r}, since these records are not Examples.",
                "Leave it as it is, and convert it in a transform, such as T.Decode or T.Hash.",
            )
        if not is_set:
            node = self._nodes[places[-1]]
            node.wanted = True
            node.utf8 |= codec.dtype is str
            if isinstance(spec, Field) and spec.default is not None:
                text = spec.default.encode() if isinstance(spec.default, str) else spec.default
                node.absent = text if isinstance(text, bytes) else np.array(text, spec.dtype).tobytes()
        return places, is_set

    def _place(self, parent: int, step: FieldStep, oneof: int) -> int:
        """Return the place of the node for a step, which is added if it is new."""
        kind = _TYPE_NUMBERS["message" if step.type == "map" else step.type]
        node = _Node(parent, step.number, kind, step.repeats, step.type == "map", oneof, step.members)
        place = self._places.setdefault((parent, step.number), len(self._nodes))
        if place == len(self._nodes):
            self._nodes.append(node)
        elif self._nodes[place] != node:
            raise SchemaError(f"Two features disagree on the field {step.number}.", "Read one message.")
        return place

    def parse(self, frames: _core.Frames) -> Batch:
        """Parse records into columns. It raises `RowError`, or the core's `Fault` for a damaged record."""
        with self._explained():
            parsed = self._parser.parse(frames)
        batch: Batch = {}
        for name, spec, places, is_set in self._columns:
            values, strings, _, flags = parsed[places[-1]]
            with faults_of(name):
                column = flags.view(bool) if is_set else _values(spec, values, strings)
            for offsets in reversed([parsed[place][2] for place in places]):
                if offsets is not None:
                    assert not isinstance(column, SparseArray)
                    column = RaggedArray(column, offsets)
            batch[name] = column
        return batch

    def expect_rewritable(self) -> None:
        """Refuse to store a map's values without its keys, since only those tell its entries apart."""
        for name, _, places, _ in self._columns:
            for place in places:
                if self._nodes[place].is_map and not self._nodes[self._places[place, _MAP_KEY]].wanted:
                    key = "/".join([*name.split("/")[: places.index(place)], "key"])
                    raise SchemaError(
                        f"{name!r} lies in a protobuf map, which cannot be stored without its keys.",
                        f"Select {key!r} too.",
                    )

    def rewrite(self, frames: _core.Frames) -> _core.Frames:
        """Return the same messages with nothing but what the schema reads. It raises as `parse` does."""
        with self._explained():
            return self._parser.rewrite(frames)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _core.Fault as fault:
            if fault.args[0] == "payload_crc":
                raise
            raise self._explain(*fault.args[:3]) from None

    def _explain(self, code: str, row: int, place: int) -> RowError:
        if code == "malformed":
            advice = "Check message=. ds.records() gives each record's bytes."
            return RowError(row, "it is not a valid protobuf of this type.", advice)
        if code == "too_large":
            return RowError(
                row, "its chosen fields take over 2 GiB when they are written again.", "Select fewer."
            )
        name = next(name for name, _, places, is_set in self._columns if places[-1] == place and not is_set)
        advice = f"Pass {features_line(name, Fixed(bytes))} to sf.open."
        return FeatureError(name, row, "it is not UTF-8 text.", advice)


def _reads_one_string(codec: AnyCodec) -> bool:
    """Whether a codec needs just one plain string.

    Only the parser of Examples hashes, or finds steps and other keys.
    """
    request, *others = codec.requests(PAYLOAD, {})
    return request.kind == BYTES and not (request.buckets or request.is_list or others)


def _values(spec: Spec, data: Array, strings: Array | None) -> Column:
    codec = codec_of(spec)
    if strings is None:
        return data.view(codec.dtype)
    if isinstance(spec, Field) and is_string(spec.dtype):
        return BytesArray(data, strings, spec.dtype)
    return codec.build(Lists.of_strings(data, strings))


def parser_for(schema: Schema, known: Schema, opaque: str | None) -> BatchParser | FieldParser:
    """Return the parser for these records. `opaque` says what they are, if they are not Examples."""
    return FieldParser(schema) if opaque else BatchParser(schema, known, strict=False)
