"""Makes a schema from protobuf's description of a message. No other module needs the protobuf package."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .. import _core
from .._base.errors import SchemaError, SourceError, UsageError, listing, require
from .dtypes import as_dtype, is_string
from .spec import Schema
from .specs.field import FIELD_TYPES, Field

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor, FieldDescriptor

# A generated class, or a descriptor set's path and a message's full name.
MessageLike: TypeAlias = type | tuple[str | os.PathLike[str], str]

IS_SET = ":set"
_MOST_REPEATS = 4  # How often a recursive type is unfolded inside itself.
_LABEL_REPEATED = 3  # As descriptor.proto numbers it.
_MOST_COLUMNS = 10_000


def descriptor_of(message: MessageLike) -> Descriptor:
    if isinstance(message, tuple | list) and len(message) == 2:
        return _from_set(*message)
    descriptor = getattr(message, "DESCRIPTOR", message)
    if not hasattr(descriptor, "fields_by_number"):
        raise UsageError(
            f"message must be a protobuf class, or a descriptor set's path and a name, not {message!r:.80}.",
            "For instance: message=('scenario.desc', 'waymo.open_dataset.Scenario').",
        )
    return descriptor


def _from_set(path: str | os.PathLike[str], name: str) -> Descriptor:
    protos = require("google.protobuf.descriptor_pb2", "protobuf", "A descriptor set")
    from google.protobuf import descriptor_database, descriptor_pool, message

    advice = "Make one with: protoc --include_imports --descriptor_set_out=FILE NAME.proto"
    try:
        files = protos.FileDescriptorSet.FromString(Path(path).read_bytes()).file
    except OSError as error:
        raise SourceError(f"Cannot read the descriptor set {path}: {error.strerror}.", advice) from None
    except message.DecodeError:
        raise SourceError(f"{path} is not a descriptor set.", advice) from None
    if lacking := {need for file in files for need in file.dependency} - {file.name for file in files}:
        raise SourceError(f"The descriptor set {path} lacks the imports {listing(sorted(lacking))}.", advice)
    try:
        database = descriptor_database.DescriptorDatabase()
        for file in files:
            database.Add(file)
        return descriptor_pool.DescriptorPool(database).FindMessageTypeByName(name)
    except KeyError:
        names = [f"{file.package}.{one.name}".lstrip(".") for file in files for one in file.message_type]
        raise SourceError(f"{path} has no message {name!r}.", f"It has: {listing(names)}.") from None
    except (TypeError, RecursionError, descriptor_database.Error) as error:
        raise SourceError(f"The descriptor set {path} is not valid: {error}", advice) from None


@functools.lru_cache(16)  # `parse` may be called for each batch.
def message_schema(descriptor: Descriptor) -> Schema:
    """Return a column for each field, named by its path. A field that may be unset also has one ending in `IS_SET`."""
    for repeats in range(_MOST_REPEATS, 0, -1):
        columns = list(itertools.islice(_columns((descriptor,), "", "", repeats), _MOST_COLUMNS + 1))
        if len(columns) <= _MOST_COLUMNS:
            return {name: Field(dtype, route, default) for name, dtype, route, default in columns}
    raise SchemaError(
        f"{descriptor.full_name} has more than {_MOST_COLUMNS:,} columns, which is the limit.",
        "Pass a message that declares only the fields that you need. The others are skipped.",
    )


def _columns(
    above: tuple[Descriptor, ...], path: str, route: str, repeats: int
) -> Iterator[tuple[str, str, str, object]]:
    """Yield (name, dtype, route, default) for the fields of the last of the nested messages `above`.

    A message that is not unfolded into its own fields becomes a column of its bytes.
    """
    for field in above[-1].fields:
        name = path + field.name
        inner = field.message_type
        if inner is not None and inner.GetOptions().map_entry:
            step = f"{field.number}:map"
            others = [inner.fields_by_number[1], inner.fields_by_number[2]]  # The key and the value.
        else:
            # Before protobuf 6.31 only `label` says so, and from 7 only `is_repeated`.
            repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == _LABEL_REPEATED
            oneof = field.containing_oneof.fields if field.containing_oneof else ()
            step = f"{_step(field)}*" if repeated else _step(field)
            others = [other for other in oneof if other.number != field.number]
        rest = "".join(f"|{_step(other)}" for other in others)
        if field.has_presence and not above[-1].GetOptions().map_entry:
            yield name + IS_SET, "bool", f"{route}{step}?{rest}", None
        if inner and inner.fields and above.count(inner) < repeats and len(above) < _core.DEEPEST_FIELD:
            yield from _columns((*above, inner), f"{name}/", f"{route}{step}{rest}/", repeats)
        else:
            dtype = FIELD_TYPES[_type_name(field)]
            yield name, dtype, route + step + rest, _default(field, dtype)


def _type_name(field: FieldDescriptor) -> str:
    return list(FIELD_TYPES)[int(field.type) - 1]


def _step(field: FieldDescriptor) -> str:
    """Write a field as a step of a route, such as `3:double`. A closed enum lists its members: `4:enum(0..2,5)`."""
    step = f"{field.number}:{_type_name(field)}".removesuffix(":message")
    if field.enum_type is None or not field.enum_type.is_closed:
        return step
    numbers = np.unique([value.number for value in field.enum_type.values])
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return f"{step}({','.join(f'{run[0]}..{run[-1]}' if len(run) > 1 else str(run[0]) for run in runs)})"


def _default(field: FieldDescriptor, dtype: str) -> object:
    """Return a field's default, or None if it is zero or the empty string, which a spec need not state."""
    value = None if field.message_type else field.default_value
    if value is None or isinstance(value, list) or is_string(as_dtype(dtype)):
        return value or None
    return value if any(np.array(value, dtype).tobytes()) else None
