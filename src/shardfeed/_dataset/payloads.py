"""Payloads read as the user says: stored ones as a protobuf message, and loose ones as a batch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .. import _core
from .._arrays import Batch, BytesArray, as_bytes
from .._base.errors import CorruptRecordError, RowError, SchemaError, UsageError, warn
from .._schema.decode import decode
from .._schema.descriptors import IS_SET, MessageLike, descriptor_of, message_schema
from .._schema.infer import Survey, name_payload, too_many_features
from .._schema.messages import parser_for
from .._schema.rows import fault_at
from .._schema.specs import Schema, Spec, checked_features, read_as
from .records import Records

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor


def as_messages(records: Records, message: MessageLike) -> Records:
    """Tried on the first record, so that the wrong message shows before training."""
    full = message_schema(descriptor := descriptor_of(message))
    kind = f"{descriptor.full_name} messages"
    result = replace(
        records, schema=_fields(full), full_schema=full, class_names={}, opaque=kind, sampled=False
    )
    first = np.arange(min(len(records), 1))
    try:
        payloads = list(records.payloads(records.fetch(first), first))
    except CorruptRecordError:  # No fault of the message, and reading will report it.
        return result
    if any(payloads) and not _holds_any(payloads[0], descriptor):
        warn(f"The first record of {records.name} has no field of {descriptor.full_name}. Check message=.")
    return result


def _fields(full: Schema) -> Schema:
    return {name: spec for name, spec in full.items() if not name.endswith(IS_SET)}


def _holds_any(payload: bytes, descriptor: Descriptor) -> bool:
    """Unknown fields are skipped, so another type's records would read as nothing but defaults."""
    from google.protobuf import message, message_factory

    try:
        return bool(message_factory.GetMessageClass(descriptor).FromString(payload).ListFields())
    except message.DecodeError:
        return True  # Reading says where.


def parse(
    payloads: Iterable[bytes] | BytesArray,
    features: Mapping[str, Spec] | None = None,
    *,
    message: MessageLike | None = None,
) -> Batch:
    """A batch from serialized Examples, or from serialized protobufs of the type `message`.

    The schema is inferred from these payloads alone, and `features` adds to it or overrides it, as in `open`.
    Pass a dataset's `schema` to get the same columns every time.
    """
    frames, given = _framed(payloads), checked_features(features or {})
    try:
        if message is None:
            schema = _inferred(frames) | given
        else:
            schema = _fields(message_schema(descriptor_of(message)))
            for name, spec in given.items():
                schema[name] = read_as(name, schema.get(name), spec, "the message")
        parser = parser_for(schema, schema, None if message is None else "messages")
        return decode(schema, parser.parse(frames))
    except RowError as fault:
        raise fault_at(f"payload {fault.row}", fault) from None


def _framed(payloads: Iterable[bytes] | BytesArray) -> _core.Frames:
    if not isinstance(payloads, BytesArray):
        several = isinstance(payloads, Iterable) and not isinstance(payloads, bytes | bytearray | str)
        listed = list(payloads) if several else []
        if not several or not all(isinstance(payload, bytes | bytearray | memoryview) for payload in listed):
            raise UsageError(f"Expected a list of payloads, each of bytes, not {payloads!r:.80}.")
        payloads = BytesArray.from_list(listed)
    try:
        return _core.frame_payloads(as_bytes(payloads.data), np.ascontiguousarray(payloads.offsets))
    except _core.Fault as fault:
        raise SchemaError(f"Payload {fault.args[1]} has over 2 GiB, which is protobuf's limit.") from None


def _inferred(frames: _core.Frames) -> Schema:
    try:
        survey = Survey.of(frames)
    except _core.Fault:
        raise too_many_features("These payloads hold") from None
    if survey.strangers or not survey.holds_examples:
        alone = (Survey.of(frames.slice(row, row + 1)) for row in range(len(frames)))
        row = next((row for row, one in enumerate(alone) if one.strangers or not one.holds_examples), 0)
        looks = name_payload(frames.slice(row, row + 1).payloads()[0])
        raise RowError(row, f"it is not an Example: it looks like {looks}.", "For a protobuf, pass message=.")
    return survey.schema()
