"""Payloads read as the user says: stored ones as a protobuf message, and loose ones as a batch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .. import _core
from .._arrays import Batch, BytesArray, as_bytes
from .._base.errors import CorruptRecordError, RowError, SchemaError, UsageError
from .._schema.decode import decode
from .._schema.descriptors import IS_SET, MessageLike, descriptor_of, message_schema
from .._schema.infer import RecordSurvey, name_payload, too_many_features
from .._schema.messages import parser_for
from .._schema.roles import following_sizes
from .._schema.rows import fault_at
from .._schema.specs import Schema, Spec, checked_features, read_as
from .._schema.specs.media import upright_by_default
from .records import Records

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor

_TRIED_RECORDS = 32


def as_messages(records: Records, message: MessageLike) -> Records:
    """Return the records read as this protobuf message.

    It is tried on records from end to end, so that the wrong message shows before training.
    """
    descriptor = descriptor_of(message)
    full = message_schema(descriptor)
    _expect_known_fields(_tried_payloads(records), descriptor, f"The records of {records.name}")
    kind = f"{descriptor.full_name} messages"
    return replace(
        records, schema=_fields(full), full_schema=full, class_names={}, opaque=kind, sampled=False
    )


def _tried_payloads(records: Records) -> Iterator[bytes]:
    for position in np.linspace(0, len(records) - 1, min(len(records), _TRIED_RECORDS), dtype=np.int64):
        with contextlib.suppress(CorruptRecordError):  # No fault of the message, and reading will report it.
            yield from records.payloads(records.fetch(position[None]), position[None])


def _expect_known_fields(payloads: Iterable[bytes], descriptor: Descriptor, subject: str) -> None:
    """Raise if no payload holds any field of this message.

    An empty payload is any message with all its defaults, and so tells nothing.
    """
    tried = 0
    for payload in filter(None, payloads):
        if _holds_any(payload, descriptor):
            return
        tried += 1
    if tried:
        raise SchemaError(
            f"{subject} hold no field of {descriptor.full_name} ({tried:,} tried), so they would read as nothing but "
            "defaults.",
            "Pass the message that they were written as, or leave message= out.",
        )


def _fields(full: Schema) -> Schema:
    return {name: spec for name, spec in full.items() if not name.endswith(IS_SET)}


def _holds_any(payload: bytes, descriptor: Descriptor) -> bool:
    """Return whether the payload has any field of this message.

    Unknown fields are skipped, so another type's records would read as nothing but defaults.
    """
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
    """Return a batch made from serialized Examples, or from serialized protobufs of the type `message`.

        batch = sf.parse([request.body], ds.schema)

    The schema is inferred from these payloads alone, and `features` adds to it or overrides it, as in `open`.
    Pass a dataset's `schema` to get the same columns every time.
    """
    frames = _framed(payloads)
    given = checked_features(features or {})
    try:
        if message is None:
            # Loose payloads are TensorFlow's kind of record, whose pictures are read as they are stored.
            given = {name: upright_by_default(spec, False) for name, spec in given.items()}
            schema = following_sizes(_inferred(frames), given)
        else:
            descriptor = descriptor_of(message)
            schema = _fields(message_schema(descriptor))
            each = (frames.slice(row, row + 1).payloads()[0] for row in range(len(frames)))
            _expect_known_fields(each, descriptor, "These payloads")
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
        survey = RecordSurvey.of(frames)
    except _core.Fault:
        raise too_many_features("These payloads hold") from None
    if survey.strangers or not survey.holds_examples:
        alone = (RecordSurvey.of(frames.slice(row, row + 1)) for row in range(len(frames)))
        row = next((row for row, one in enumerate(alone) if one.strangers or not one.holds_examples), 0)
        looks = name_payload(frames.slice(row, row + 1).payloads()[0])
        raise RowError(row, f"it is not an Example: it looks like {looks}.", "For a protobuf, pass message=.")
    return survey.schema()
