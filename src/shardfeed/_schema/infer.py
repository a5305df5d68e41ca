"""Works out a schema from what some records were seen to hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import _core
from .._base.errors import SchemaError, warn
from .._base.magic import PICTURES, format_of
from .dtypes import BYTES, FLOAT, INT64, KIND_DTYPES, key_name
from .spec import Schema, Spec, features_line
from .specs import Fixed, Sequence, VarLen

_COUNTS = 5  # KeyFacts begins with this many counts.


class KeyFacts(NamedTuple):
    """What a survey saw under one key. A row is a record's Feature, or one step of its feature list."""

    records: int
    null_rows: int
    bytes_rows: int
    float_rows: int
    int64_rows: int
    shortest_row: int
    longest_row: int
    shortest_string: int
    longest_string: int

    def merged(self, other: KeyFacts) -> KeyFacts:
        counts = [own + others for own, others in zip(self[:_COUNTS], other[:_COUNTS], strict=True)]
        extremes = [
            min(self.shortest_row, other.shortest_row),
            max(self.longest_row, other.longest_row),
            min(self.shortest_string, other.shortest_string),
            max(self.longest_string, other.longest_string),
        ]
        return KeyFacts(*counts, *extremes)

    @property
    def kind(self) -> int:
        """The commonest kind. A key that is always null counts as bytes."""
        rows = {BYTES: self.bytes_rows, FLOAT: self.float_rows, INT64: self.int64_rows}
        return max(rows, key=rows.__getitem__)


@dataclass
class RecordSurvey:
    """What the surveyed records held. `facts` is keyed by (name, whether it is a feature list)."""

    records: int = 0
    strangers: int = 0  # How many of the records are not Examples. The name is a key in stored indexes.
    facts: dict[tuple[str, bool], KeyFacts] = field(default_factory=dict)

    @classmethod
    def from_core(cls, survey: _core.Survey) -> RecordSurvey:
        facts = {(key_name(key), is_list): KeyFacts(*rest) for key, is_list, *rest in survey.facts()}
        return cls(survey.records, survey.strangers, facts)

    @classmethod
    def of(cls, frames: _core.Frames) -> RecordSurvey:
        survey = _core.Survey()
        survey.add_frames(frames.packed(), frames.offsets()[:-1])
        return cls.from_core(survey)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> RecordSurvey:
        facts = {(name, is_list): KeyFacts(*rest) for name, is_list, *rest in stored["facts"]}
        return cls(stored["records"], stored["strangers"], facts)

    def to_json(self) -> dict[str, Any]:
        facts = [[*key, *rest] for key, rest in self.facts.items()]
        return {"records": self.records, "strangers": self.strangers, "facts": facts}

    @classmethod
    def merged(cls, surveys: Iterable[RecordSurvey]) -> RecordSurvey:
        total = cls()
        for survey in surveys:
            total.records += survey.records
            total.strangers += survey.strangers
            for key, facts in survey.facts.items():
                total.facts[key] = total.facts[key].merged(facts) if key in total.facts else facts
            if len(total.facts) > _core.MOST_FEATURES:
                raise too_many_features("These files hold")
        return total

    @property
    def holds_examples(self) -> bool:
        """Whether the records are Examples.

        Other protos often parse as Examples too, but with no keys, or with nonsense for keys and no values.
        """
        if not self.facts:
            return not self.strangers
        sensible = any(
            facts.longest_row > 0 or (name and name.isprintable()) for (name, _), facts in self.facts.items()
        )
        return bool(sensible) and 2 * self.strangers <= self.records

    def is_always_there(self, name: str) -> bool:
        facts = self.facts.get((name, False))
        return facts is not None and not facts.null_rows and facts.records == self.records - self.strangers

    def misfits(self) -> frozenset[str]:
        """Return the features that no one spec reads in every record: their kind varies, or a record is no Example."""
        kinds = {
            name: (one.bytes_rows, one.float_rows, one.int64_rows) for (name, _), one in self.facts.items()
        }
        return frozenset(name for name, rows in kinds.items() if self.strangers or sum(rows) > max(rows))

    def schema(self, loose: bool = False) -> Schema:
        """Infer the schema, sorted by name since a map's order means nothing.

        `loose` specs take lists of any length.
        """
        schema: Schema = {}
        for (name, is_list), facts in sorted(self.facts.items()):
            dtype = KIND_DTYPES[facts.kind]
            length = facts.longest_row
            spec: Spec = VarLen(dtype)
            always = not facts.null_rows if is_list else self.is_always_there(name)
            if always and facts.shortest_row == length > 0 and not loose:
                spec = Fixed(dtype, () if length == 1 else (length,))
            if name in schema:
                warn(
                    f"{name!r} is both a context feature and a feature list, and only the list is read. "
                    f"For the other, pass {features_line(name, schema[name])}."
                )
            schema[name] = Sequence(spec) if is_list else spec
        return schema


def too_many_features(subject: str) -> SchemaError:
    return SchemaError(
        f"{subject} more than {_core.MOST_FEATURES:,} different features, which is the limit.",
        "Names that vary with the data belong in a list of strings.",
    )


def name_payload(payload: bytes) -> str:
    """Guess what a record that is not an Example holds, and name that in the plural for a message."""
    # An Event starts with the tag of its time and those 8 bytes. The tag of its step, graph or summary follows.
    if payload[:1] == b"\x09" and (b"brain.Event" in payload or payload[9:10] in (b"\x10", b"\x22", b"\x2a")):
        return "TensorBoard events"
    if format_of(payload) in PICTURES:
        return "encoded images"
    text = payload[:4096].decode(errors="replace")
    if text[:1].isprintable() and "\ufffd" not in text[:-1] and "".join(text.split()).isprintable():
        return "plain text"
    if payload[:1] == b"\x08" and payload[2:3] == b"\x12":
        # These are the tags of a TensorProto's dtype and shape.
        return "serialized tensors"
    return "other protocol buffers or binary data"
