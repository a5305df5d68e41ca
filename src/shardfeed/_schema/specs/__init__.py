"""The specs, their JSON, and which of them stores a given array."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._base.errors import SchemaError, SourceError, UsageError
from ..codec import Misread, codec_of
from ..dtypes import DType, as_dtype, dtype_name, is_string
from ..spec import SPEC_TYPES, Schema, Shape, Spec, features_line, spec_code
from .boxes import Boxes
from .hashed import Hashed
from .json import Json
from .media import IMAGE_CHANNELS, IMAGE_MODES, Audio, Image, Mask, checked_size
from .plain import Fixed, Raw, Sequence, VarLen
from .sparse import Sparse
from .tensor import Tensor

__all__ = [
    "IMAGE_CHANNELS", "IMAGE_MODES", "Audio", "Boxes", "Fixed", "Hashed", "Image", "Json", "Mask", "Raw",
    "Schema", "Sequence", "Shape", "Sparse", "Spec", "Tensor", "VarLen", "checked_size", "features_line", "spec_code",
]  # fmt: skip


def spec_to_json(spec: Spec) -> dict[str, Any]:
    """Return a spec as JSON. A field that is None is left out, so older readers take specs that use no newer field."""
    fields: dict[str, Any] = {"type": type(spec).__name__}
    for field in dataclasses.fields(spec):
        value = getattr(spec, field.name)
        if isinstance(value, Spec):
            fields[field.name] = spec_to_json(value)
        elif field.name == "dtype":
            fields[field.name] = dtype_name(value)
        elif field.name == "default" and value is not None:
            # Defaults are written as hex, since JSON holds neither bytes nor NaN.
            dtype = as_dtype(fields["dtype"])
            values = np.asarray(value, object if is_string(dtype) else dtype)
            fields["default"] = [_value_bytes(item).hex() for item in values.ravel()]
        elif value is not None:
            fields[field.name] = list(value) if isinstance(value, tuple) else value
    return fields


def spec_from_json(stored: dict[str, Any]) -> Spec:
    fields: dict[str, Any] = {
        key: spec_from_json(value) if isinstance(value, dict) else value for key, value in stored.items()
    }
    if stored["type"] not in SPEC_TYPES:
        from . import field, tfds  # noqa: F401 (few datasets have these, and importing them registers them)
    kind = SPEC_TYPES.get(fields.pop("type"))
    if kind is None:
        raise SourceError(f"The spec {stored['type']!r} comes from a newer shardfeed.", "Upgrade to read it.")
    if "default" in fields:
        dtype = as_dtype(fields["dtype"])
        items = [bytes.fromhex(item) for item in fields["default"]]
        fields["default"] = items if is_string(dtype) else np.frombuffer(b"".join(items), dtype)
    return kind(**fields)


def _value_bytes(value: str | bytes | np.generic) -> bytes:
    if isinstance(value, str):
        return value.encode()
    return bytes(value) if isinstance(value, bytes) else value.tobytes()


def spec_for(dtype: object, shape: Shape = (), shape_from: str | None = None) -> Spec:
    """Return the spec that stores arrays of this type and shape, so that they come back bit for bit.

    The first dimension may be None: rows then vary in length, or may be absent.
    """
    return _spec_for(as_dtype(dtype), tuple(shape), shape_from)


@functools.lru_cache(256)  # It is asked for each column of a wide table, and often for each job too.
def _spec_for(dtype: DType, shape: Shape, shape_from: str | None) -> Spec:
    listed = is_string(dtype) or dtype.name in ("float32", "int32", "int64", "bool")
    scalar_fits = shape == () and not is_string(dtype) and dtype.kind in "iu" and dtype.name != "uint64"
    if not (listed or scalar_fits):
        return Raw(dtype, shape, shape_from)
    if shape[:1] == (None,):
        return VarLen(dtype, shape=shape[1:], shape_from=shape_from)
    return Fixed(dtype, shape)


def nullable_spec(dtype: DType) -> Spec:
    """Return the spec that stores a scalar which is sometimes missing. It reads as a row of one value or none."""
    return VarLen(dtype) if isinstance(spec_for(dtype), Fixed) else Raw(dtype, (None,))


def sparse_spec(name: str, dtype: DType, size: int) -> Sparse:
    """Return the spec that stores the rows of a sparse matrix."""
    raw = not isinstance(spec_for(dtype), Fixed)
    return Sparse(f"{name}/indices", f"{name}/values", dtype, size, raw=raw)


def may_be_absent(spec: Spec) -> bool:
    codec = codec_of(spec)
    return codec.default is not None or (codec.layout in ("ragged", "sparse") and not codec.media)


def shape_keys(spec: Spec) -> tuple[str, ...]:
    return codec_of(spec).shape_keys


def stored_keys(name: str, spec: Spec) -> tuple[str, ...]:
    return codec_of(spec).keys(name)


def expect_distinct_keys(schema: Schema) -> None:
    """Refuse to write two features under one key, since readers would keep only the last."""
    owners: dict[str, str] = {}
    for name, spec in schema.items():
        for key in stored_keys(name, spec):
            if owners.setdefault(key, name) != name:
                raise SchemaError(
                    f"{owners[key]!r} and {name!r} both need the key {key!r}.", "Rename one of them."
                )


def read_as(name: str, stored: Spec | None, wanted: Spec, where: str) -> Spec:
    """Return the spec that reads a feature as the user wants, given the spec that it is stored with."""
    try:
        return wanted if stored is None else codec_of(stored).read_as(codec_of(wanted).reading(stored))
    except Misread as error:
        raise SchemaError(f"{name!r} in {where} {error.problem}", error.advice) from None


def checked_features(features: Mapping[str, Spec]) -> Schema:
    if not isinstance(features, Mapping):
        raise UsageError(
            "features maps names to specs. To read only some features, call select() on the dataset."
        )
    for name, spec in features.items():
        if not isinstance(name, str) or not isinstance(spec, Spec):
            example = features_line(str(name), Fixed("float32", (3,)))
            raise UsageError(f"features maps names to shardfeed's specs, as in {example}, not to {spec!r}.")
    return dict(features)
