"""Specs are plain, immutable values. This is what they share: their checks, their code and their JSON."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, ClassVar, SupportsIndex, TypeAlias, TypeGuard

import numpy as np

from .._base.errors import SourceError, UsageError, whole_number
from .dtypes import DType, as_dtype, dtype_name, is_string

Shape: TypeAlias = tuple[int | None, ...]
ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex | None]
Scalar: TypeAlias = bool | int | float | complex | str | bytes
Default: TypeAlias = Scalar | list[Scalar] | None

SPEC_TYPES: dict[str, type[Spec]] = {}  # Each codec enters its own.


class Spec:
    """The base of all specs. A spec's `repr` is the code that makes it, less the `sf.`."""

    __module__ = "shardfeed"
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def _set(self, **fields: object) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return spec_code(self, prefix="")

    # Comparing the code copes with defaults that are arrays or NaN.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


Schema: TypeAlias = dict[str, Spec]


def spec_code(spec: Spec, prefix: str = "sf.") -> str:
    """Python that makes the spec."""
    arguments, by_name = [], False
    for field in dataclasses.fields(spec):
        value = getattr(spec, field.name)
        if value is None or (isinstance(value, tuple | str | bool) and value == field.default):
            by_name = True
            continue
        named = by_name or field.kw_only or field.name in ("default", "shape_from", "mode")
        text = _value_code(dtype_name(value) if _is_dtype(field.name, value) else value, prefix)
        arguments.append(f"{field.name}={text}" if named else text)
    return f"{prefix}{type(spec).__name__}({', '.join(arguments)})"


def features_line(name: str, spec: Spec) -> str:
    """The argument to `sf.open` that reads a feature by this spec."""
    return f"features={{{name!r}: {spec_code(spec)}}}"


def spec_to_json(spec: Spec) -> dict[str, Any]:
    """A field that is None is left out, so older readers still take specs that do not use a newer field."""
    fields: dict[str, Any] = {"type": type(spec).__name__}
    for field in dataclasses.fields(spec):
        value = getattr(spec, field.name)
        if isinstance(value, Spec):
            fields[field.name] = spec_to_json(value)
        elif _is_dtype(field.name, value):
            fields[field.name] = dtype_name(value)
        elif field.name == "default" and value is not None:
            # As hex, since JSON holds neither bytes nor NaN.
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
    kind = SPEC_TYPES.get(fields.pop("type"))
    if kind is None:
        raise SourceError(f"The spec {stored['type']!r} comes from a newer shardfeed.", "Upgrade to read it.")
    if "default" in fields:
        dtype, items = as_dtype(fields["dtype"]), [bytes.fromhex(item) for item in fields["default"]]
        fields["default"] = items if is_string(dtype) else np.frombuffer(b"".join(items), dtype)
    return kind(**fields)


def _is_dtype(field: str, value: object) -> bool:
    return field == "dtype" and not isinstance(value, Spec)


def _value_bytes(value: str | bytes | np.generic) -> bytes:
    if isinstance(value, str):
        return value.encode()
    return bytes(value) if isinstance(value, bytes) else value.tobytes()


def _value_code(value: object, prefix: str) -> str:
    if isinstance(value, Spec):
        return spec_code(value, prefix)
    if isinstance(value, list):
        return "[" + ", ".join(_value_code(item, prefix) for item in value) + "]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def is_several(value: object) -> TypeGuard[Iterable[object]]:
    """An array with no dimensions claims to be iterable too."""
    return isinstance(value, Iterable) and not (isinstance(value, np.ndarray) and not value.ndim)


def checked_shape(value: ShapeLike, unknown: int | None = None) -> Shape:
    """`unknown` is how many dimensions may vary."""
    sizes = value if is_several(value) else [value]
    shape = tuple(None if size is None or size == -1 else whole_number("shape", size, 0) for size in sizes)
    if unknown is not None and shape.count(None) > unknown:
        advice = "Use shape_from." if unknown else "For a list whose length varies, use sf.VarLen."
        raise UsageError(f"The shape {shape} has too many unknown dimensions.", advice)
    return shape


def known_sizes(shape: Shape) -> tuple[int, ...]:
    return tuple(size for size in shape if size is not None)


def checked_default(value: object, dtype: DType, shape: Shape) -> Default:
    """One Python value for all places, or a flat list with one for each."""
    if value is None:
        return None
    given = np.asarray(value, object if is_string(dtype) else None).ravel()
    values: list[Scalar]
    if is_string(dtype):
        fits = all(isinstance(item, str | bytes) for item in given)
        encoded = [item.encode() if isinstance(item, str) else item for item in given]
        values = [item.decode() for item in encoded] if fits and dtype is str else encoded
    else:
        fits = given.dtype.kind not in "SUO"
        with np.errstate(invalid="ignore"):
            fits = fits and (dtype.kind not in "iub" or bool((given.astype(dtype) == given).all()))
        values = given.astype(dtype).tolist() if fits else []
    if not fits or len(values) not in (1, math.prod(known_sizes(shape))):
        raise UsageError(f"The default {value!r} does not fit {dtype_name(dtype)} of shape {shape}.")
    return values[0] if len(values) == 1 else values
