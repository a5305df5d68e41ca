"""Specs: what a feature holds, and so what it becomes in a batch. They are plain, immutable values."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from .._base.errors import SchemaError, SourceError, UsageError, whole_number
from .dtypes import DType, as_dtype, dtype_name, is_string, list_kind

Shape: TypeAlias = tuple[int | None, ...]
IMAGE_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


class Spec:
    """The base of all specs. A spec's `repr` is the code that makes it, less the `sf.`."""

    __module__ = "shardfeed"

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return spec_code(self, prefix="")

    # Comparing the code copes with defaults that are arrays or NaN.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


Schema: TypeAlias = dict[str, Spec]


@dataclass(frozen=True, eq=False, repr=False)
class Fixed(Spec):
    """A list with the same number of values in every record. `default` stands in where it is absent."""

    dtype: Any
    shape: Any = ()
    default: Any = None

    def __post_init__(self) -> None:
        dtype, shape = _list_dtype(self.dtype), _shape(self.shape, unknown=0)
        self._set(dtype=dtype, shape=shape, default=_default(self.default, dtype, shape))


@dataclass(frozen=True, eq=False, repr=False)
class VarLen(Spec):
    """A list of any length, or an absent one.

    `shape` groups the values into steps. `shape_from` names a feature that holds the whole shape, in the
    records that have it. `dtype` may also be an `Image`, `Raw` or `Tensor`, for a list of those.
    """

    dtype: Any
    _: KW_ONLY
    shape: Any = ()
    shape_from: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.dtype, Spec):
            item = self.dtype
            if not isinstance(item, Image | Raw | Tensor) or getattr(item, "shape_from", None):
                raise UsageError(f"VarLen takes a dtype, an Image, a Tensor or a plain Raw, not {item!r}.")
            if self.shape or self.shape_from:
                raise UsageError(f"Give the shape to the {type(item).__name__}, not to the VarLen around it.")
        else:
            self._set(dtype=_list_dtype(self.dtype), shape=_shape(self.shape, unknown=0))


@dataclass(frozen=True, eq=False, repr=False)
class Sparse(Spec):
    """Parallel lists of indices and values: one row of a matrix with `size` columns.

    With `raw`, the values are one string of little-endian bytes, as float64 needs.
    """

    index_key: str
    value_key: str
    dtype: Any
    size: int
    _: KW_ONLY
    raw: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.index_key, str) or not isinstance(self.value_key, str):
            raise UsageError("Sparse takes one index key and one value key, each a string.")
        size = self.size[0] if isinstance(self.size, list | tuple) and len(self.size) == 1 else self.size
        dtype = Raw(self.dtype).dtype if self.raw else _list_dtype(self.dtype)
        self._set(dtype=dtype, size=whole_number("size", size, 0))


@dataclass(frozen=True, eq=False, repr=False)
class Raw(Spec):
    """An array's `tobytes()`, little-endian.

    One dimension of `shape` may be None, which makes the batch ragged. `shape_from` names a feature that
    holds each record's shape, or several that hold one dimension each. With neither, the array is flat.
    """

    dtype: Any
    shape: Any = None
    shape_from: Any = None
    _: KW_ONLY
    default: Any = None

    def __post_init__(self) -> None:
        dtype = as_dtype(self.dtype)
        if is_string(dtype):
            raise UsageError("Raw holds numbers. For strings, use Fixed('bytes') or Fixed('str').")
        if str(self.dtype).startswith(">"):
            raise UsageError(
                "Raw reads little-endian bytes. Read these so, and call .byteswap() on the batch."
            )
        shape = None if self.shape is None else _shape(self.shape, unknown=1)
        if self.default is not None and (shape is None or None in shape or self.shape_from):
            raise UsageError("A Raw with a default needs a fixed shape.")
        keys = tuple(self.shape_from) if isinstance(self.shape_from, list) else self.shape_from
        self._set(dtype=dtype, shape=shape, shape_from=keys, default=_default(self.default, dtype, shape))


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Spec):
    """The output of `tf.io.serialize_tensor`. A None in `shape` makes the batch ragged."""

    dtype: Any
    shape: Any = None

    def __post_init__(self) -> None:
        self._set(dtype=as_dtype(self.dtype), shape=None if self.shape is None else _shape(self.shape))


@dataclass(frozen=True, eq=False, repr=False)
class Image(Spec):
    """An encoded image, as uint8 (height, width, channels). `size` is (height, width).

    `upright` applies EXIF rotation. TensorFlow does not, so boxes and masks usually assume none.
    """

    size: Any = None
    mode: str = "RGB"
    _: KW_ONLY
    upright: bool = False

    def __post_init__(self) -> None:
        if self.mode not in IMAGE_CHANNELS:
            raise UsageError(f"mode must be one of {', '.join(IMAGE_CHANNELS)}, not {self.mode!r}.")
        if self.size is not None:
            size = (self.size, self.size) if np.ndim(self.size) == 0 else tuple(self.size)
            if len(size) != 2:
                raise UsageError(f"size must be (height, width), not {self.size!r}.")
            self._set(size=tuple(whole_number("size", side, 1) for side in size))


@dataclass(frozen=True, eq=False, repr=False)
class Hashed(Spec):
    """Strings as bucket ids: the XXH64 of the bytes, with seed 0, modulo `buckets`."""

    buckets: int

    def __post_init__(self) -> None:
        self._set(buckets=whole_number("buckets", self.buckets, 1))
        if self.buckets >= 2**63:
            raise UsageError(f"buckets must fit an int64, and {self.buckets} does not.")


@dataclass(frozen=True, eq=False, repr=False)
class Sequence(Spec):
    """A feature list of a SequenceExample, whose every step is read by `spec`."""

    spec: Spec

    def __post_init__(self) -> None:
        step = self.spec
        if not isinstance(step, Spec) or isinstance(step, Sequence | Sparse) or shape_keys(step):
            raise UsageError(f"A Sequence's steps need a spec that reads one feature, not {step!r}.")


_SPEC_TYPES = {kind.__name__: kind for kind in (Fixed, VarLen, Sparse, Raw, Tensor, Image, Hashed, Sequence)}
for _kind in _SPEC_TYPES.values():
    _kind.__module__ = "shardfeed"


def spec_for(dtype: DType, shape: Shape = (), shape_from: str | None = None) -> Spec:
    """How we store arrays of this type and shape, so that they come back bit for bit.

    The first dimension may be None: rows then vary in length, or may be absent.
    """
    dtype = as_dtype(dtype)
    scalar_fits = shape == () and not is_string(dtype) and dtype.kind in "iu" and dtype.name != "uint64"
    if not (scalar_fits or is_listed(dtype)):
        return Raw(dtype, shape, shape_from)
    if shape[:1] == (None,):
        return VarLen(dtype, shape=shape[1:], shape_from=shape_from)
    return Fixed(dtype, shape)


def nullable_spec(dtype: DType) -> Spec:
    """How we store a scalar that is sometimes missing: it reads as a row of one value or none."""
    return VarLen(dtype) if isinstance(spec_for(dtype), Fixed) else Raw(dtype, (None,))


def sparse_spec(name: str, dtype: DType, size: int) -> Sparse:
    """How we store the rows of a sparse matrix."""
    raw = not isinstance(spec_for(dtype), Fixed)
    return Sparse(f"{name}/indices", f"{name}/values", dtype, size, raw=raw)


def is_listed(dtype: DType) -> bool:
    """Whether we store arrays of this type as one of a Feature's lists, rather than as raw bytes."""
    return is_string(dtype) or dtype.name in ("float32", "int32", "int64", "bool")


def shape_keys(spec: Spec) -> tuple[str, ...]:
    keys = getattr(spec, "shape_from", None) or ()
    return (keys,) if isinstance(keys, str) else tuple(keys)


def stored_keys(name: str, spec: Spec) -> tuple[str, ...]:
    """The keys in a record that the feature `name` is read from."""
    return (spec.index_key, spec.value_key) if isinstance(spec, Sparse) else (name, *shape_keys(spec))


def expect_distinct_keys(schema: Schema) -> None:
    """Before writing: of two entries with one key, readers keep only the last."""
    owners: dict[str, str] = {}
    for name, spec in schema.items():
        for key in stored_keys(name, spec):
            if owners.setdefault(key, name) != name:
                raise SchemaError(
                    f"{owners[key]!r} and {name!r} both need the key {key!r}. Rename one of them."
                )


def spec_code(spec: Spec, prefix: str = "sf.") -> str:
    """Python that makes the spec."""
    arguments, by_name = [], False
    for field in dataclasses.fields(spec):  # type: ignore[arg-type]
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
    fields: dict[str, Any] = {"type": type(spec).__name__}
    for field in dataclasses.fields(spec):  # type: ignore[arg-type]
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
    kind = _SPEC_TYPES.get(fields.pop("type"))
    if kind is None:
        raise SourceError(f"The spec {stored['type']!r} comes from a newer shardfeed. Upgrade to read it.")
    if "default" in fields:
        dtype, items = as_dtype(fields["dtype"]), [bytes.fromhex(item) for item in fields["default"]]
        fields["default"] = items if is_string(dtype) else np.frombuffer(b"".join(items), dtype)
    spec: Spec = kind(**fields)
    return spec


def _is_dtype(field: str, value: Any) -> bool:
    return field == "dtype" and not isinstance(value, Spec)


def _value_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else value if type(value) is bytes else value.tobytes()


def _value_code(value: Any, prefix: str) -> str:
    if isinstance(value, Spec):
        return spec_code(value, prefix)
    if isinstance(value, list):
        return "[" + ", ".join(_value_code(item, prefix) for item in value) + "]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _list_dtype(value: Any) -> DType:
    dtype = as_dtype(value)
    if list_kind(dtype) is None:
        raise UsageError(f"A list cannot hold {dtype}. If these are an array's bytes, use sf.Raw.")
    return dtype


def _shape(value: Any, unknown: int | None = None) -> Shape:
    sizes = (value,) if hasattr(value, "__index__") and np.ndim(value) == 0 else tuple(value)
    shape = tuple(None if size is None or size == -1 else whole_number("shape", size, 0) for size in sizes)
    if unknown is not None and shape.count(None) > unknown:
        advice = "Use shape_from." if unknown else "For a list whose length varies, use sf.VarLen."
        raise UsageError(f"The shape {shape} has too many unknown dimensions. {advice}")
    return shape


def _default(value: Any, dtype: DType, shape: Any) -> Any:
    """One Python value for all places, or a flat list with one for each."""
    if value is None:
        return None
    given = np.asarray(value, object if is_string(dtype) else None).ravel()
    if is_string(dtype):
        fits = all(isinstance(item, str | bytes) for item in given)
        encoded = [item.encode() if isinstance(item, str) else item for item in given]
        values = [item.decode() for item in encoded] if fits and dtype is str else encoded
    else:
        fits = given.dtype.kind not in "SUO"
        with np.errstate(invalid="ignore"):
            fits = fits and (dtype.kind not in "iub" or bool((given.astype(dtype) == given).all()))
        values = given.astype(dtype).tolist() if fits else []
    if not fits or len(values) not in (1, math.prod(shape)):
        raise UsageError(f"The default {value!r} does not fit {dtype_name(dtype)} of shape {shape}.")
    return values[0] if len(values) == 1 else values
