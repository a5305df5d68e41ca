"""`Field`: one field of any protobuf, by the route that leads to it."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from ..._base.errors import SchemaError, UsageError
from ..._core import DEEPEST_FIELD
from ..codec import Codec, Request, codec_of
from ..dtypes import DType, as_dtype, is_string
from ..spec import Default, Schema, Spec, checked_default

# Each type's dtype, in the order in which descriptor.proto numbers them from 1.
FIELD_TYPES = {
    "double": "float64", "float": "float32", "int64": "int64", "uint64": "uint64", "int32": "int32",
    "fixed64": "uint64", "fixed32": "uint32", "bool": "bool", "string": "str", "group": "bytes",
    "message": "bytes", "bytes": "bytes", "uint32": "uint32", "enum": "int32", "sfixed32": "int32",
    "sfixed64": "int64", "sint32": "int32", "sint64": "int64",
}  # fmt: skip
_RANGE = r"-?\d{1,10}(?:\.\.-?\d{1,10})?"
_FIELD_NUMBER_LIMIT = 2**29  # This is protobuf's own.
_STEP = rf"([1-9]\d{{0,8}})(?::(map|{'|'.join(FIELD_TYPES)}))?(?:\(({_RANGE}(?:,{_RANGE})*)\))?([*?]?)"


class FieldStep(NamedTuple):
    """One field on a route, such as `2*` or `3:double`."""

    number: int
    type: str
    members: tuple[tuple[int, int], ...]  # A closed enum's values, as ranges that include both ends.
    mark: str  # It is "*" for a repeated field, "?" to read only whether the field is set, or else "".

    @property
    def repeats(self) -> bool:
        return self.mark == "*" or self.type == "map"


class Field(Spec):
    """A field of a record that is not an Example. Only `sf.open(path, message=...)` makes these.

    `route` has a step for each field on the way, as in `"2*/3:double"`; docs/format.md has its grammar.
    """

    dtype: DType
    route: str
    default: Default = None

    def __init__(self, dtype: object, route: str, default: object = None) -> None:
        last = steps_of(str(route))[-1][0]
        own = "bool" if last.mark == "?" else FIELD_TYPES.get(last.type, "bytes")
        self._set(dtype=as_dtype(dtype), route=route)
        if self.dtype != as_dtype(own) and (own, self.dtype) != ("str", bytes):
            raise UsageError(f"The route {route!r:.80} leads to {own} values, not to {dtype!r}.")
        self._set(default=checked_default(default, self.dtype, ()))


class FieldCodec(Codec[Field], of=Field, exported=False):
    """Tells a field's type and shape. `FieldParser` does the reading."""

    def __init__(self, spec: Field) -> None:
        self.spec = spec
        self.dtype = spec.dtype
        self.shape = (None,) * sum(step[0].repeats for step in steps_of(spec.route))
        self.layout = "ragged" if self.shape else "dense"

    def keys(self, name: str) -> tuple[str, ...]:
        return (name,)

    def read_as(self, wanted: Spec) -> Spec:
        other = codec_of(wanted)
        if other.form == "values" and other.dtype is bytes and is_string(self.dtype):
            return Field(bytes, self.spec.route, self.spec.default)
        return wanted

    def requests(self, name: str, known: Schema) -> list[Request]:
        raise SchemaError(f"{self.spec!r} cannot read {name!r} from an Example.", "Pass message= to sf.open.")


@functools.lru_cache(16384)
def steps_of(route: str) -> list[list[FieldStep]]:
    """Parse a route. Each level has the field that is taken, then the rest of its oneof, or its map's key and value."""
    levels = [[_step(text, route) for text in level.split("|")] for level in route.split("/")]
    leads_through_messages = all(
        step.type in ("message", "group", "map") and step.mark != "?" for step, *_ in levels[:-1]
    )
    levels_are_whole = all(
        len(rest) == 2 if step.type == "map" else not (rest and step.repeats) for step, *rest in levels
    )
    if not (leads_through_messages and levels_are_whole and len(levels) <= DEEPEST_FIELD):
        raise UsageError(f"{route!r:.80} is not a route.", "Let sf.open(path, message=...) make it.")
    return levels


def _step(text: str, route: str) -> FieldStep:
    match = re.fullmatch(_STEP, text, re.ASCII)
    if match is None or int(match[1]) >= _FIELD_NUMBER_LIMIT:
        raise UsageError(f"{text!r:.80} in {route!r:.80} is not a step.", "Let sf.open(message=...) make it.")
    ranges = [part.split("..") for part in match[3].split(",")] if match[3] else []
    members = tuple((int(ends[0]), int(ends[-1])) for ends in ranges)
    return FieldStep(int(match[1]), match[2] or "message", members, match[4])
