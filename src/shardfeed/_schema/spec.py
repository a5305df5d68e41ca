"""Specs are plain, immutable values. This is what they share: their checks and their code."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, SupportsIndex, TypeAlias, TypeGuard, TypeVar, dataclass_transform

import numpy as np

from .._base.errors import UsageError, whole_number
from .dtypes import DType, dtype_name, is_string

T = TypeVar("T")
Shape: TypeAlias = tuple[int | None, ...]
ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex | None]
Scalar: TypeAlias = bool | int | float | complex | str | bytes
Default: TypeAlias = Scalar | list[Scalar] | None

SPEC_TYPES: dict[str, type[Spec]] = {}  # Each codec enters its spec here, by name.


@dataclass_transform(eq_default=False, frozen_default=True)
class Spec:
    """The base of all specs. A spec says how a feature is stored, and what array it becomes.

    Specs are immutable. A spec's `repr` is the code that makes it, less the `sf.`.

        ds = sf.open("data/", features={"label": sf.Fixed("int32")})
        ds.schema["label"]  # Fixed('int32')
    """

    __module__ = "shardfeed"
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        # Only its fields are wanted. Generating methods for each would slow every program's start.
        dataclasses.dataclass(cls, init=False, repr=False, eq=False)

    def __setattr__(self, name: str, value: object = None) -> None:
        raise dataclasses.FrozenInstanceError(f"A spec cannot be changed. Make another with a new {name!r}.")

    __delattr__ = __setattr__

    def _set(self, **fields: object) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return spec_code(self, prefix="")

    # Comparing the code copes with defaults that are arrays or NaN.
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Spec) or self._essence() != other._essence():
            return False
        return not any(map(operator.methodcaller("_contradicts", other), nested_specs(self)))

    def __hash__(self) -> int:
        return hash(self._essence())

    def _essence(self) -> str:
        return repr(changed(self, operator.methodcaller("_comparable")))

    def _comparable(self) -> Spec:
        """Return the spec with its defaults spelt out, and without the fields that equality may ignore."""
        return self

    def _contradicts(self, other: Spec) -> bool:
        """Whether both specs set one of those ignored fields, and to different values."""
        return False


Schema: TypeAlias = dict[str, Spec]


def for_each_feature(function: Callable[[Spec], T], schema: Schema) -> dict[str, T]:
    """Map each feature to `function(spec)`, which is called once for each spec object.

    The features of a wide table share a few specs. These are told apart by identity, since they are slow to
    hash.
    """
    distinct = {id(spec): spec for spec in schema.values()}
    results = {identity: function(spec) for identity, spec in distinct.items()}
    return {name: results[id(spec)] for name, spec in schema.items()}


def nested_specs(spec: Spec) -> Iterator[Spec]:
    """Yield a spec, then the one inside it if it is a list or the like, and so on."""
    yield spec
    for value in vars(spec).values():
        if isinstance(value, Spec):
            yield from nested_specs(value)


def changed(spec: Spec, change: Callable[[Spec], Spec]) -> Spec:
    """Return the spec with `change` applied to each of its `nested_specs`, the innermost first."""
    inner = {name: changed(value, change) for name, value in vars(spec).items() if isinstance(value, Spec)}
    is_same = all(value is getattr(spec, name) for name, value in inner.items())
    return change(spec if is_same else dataclasses.replace(spec, **inner))


def spec_code(spec: Spec, prefix: str = "sf.") -> str:
    """Return the Python code that makes the spec."""
    arguments = []
    by_name = False  # Once an argument is left out, the rest must be named.
    for field in dataclasses.fields(spec):
        value = getattr(spec, field.name)
        if value is None or (isinstance(value, tuple | str | bool) and value == field.default):
            by_name = True
            continue
        named = by_name or field.kw_only or field.name in ("default", "shape_from", "mode")
        text = _value_code(value, prefix)
        arguments.append(f"{field.name}={text}" if named else text)
    return f"{prefix}{type(spec).__name__}({', '.join(arguments)})"


def features_line(name: str, spec: Spec) -> str:
    """Return the argument to `sf.open` that reads a feature by this spec."""
    return f"features={{{name!r}: {spec_code(spec)}}}"


def _value_code(value: object, prefix: str) -> str:
    if isinstance(value, Spec):
        return spec_code(value, prefix)
    if isinstance(value, np.dtype | type):
        return repr(dtype_name(value))
    if isinstance(value, list):
        return "[" + ", ".join(_value_code(item, prefix) for item in value) + "]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def is_several(value: object) -> TypeGuard[Iterable[object]]:
    """Whether a value can be iterated over. An array with no dimensions claims that it can, but cannot."""
    return isinstance(value, Iterable) and not (isinstance(value, np.ndarray) and not value.ndim)


def checked_shape(value: ShapeLike, unknown: int | None = None) -> Shape:
    """Check a user's shape, and turn -1 into None. At most `unknown` dimensions may vary."""
    sizes = value if is_several(value) else [value]
    shape = tuple(None if size is None or size == -1 else whole_number("shape", size, 0) for size in sizes)
    if unknown is not None and shape.count(None) > unknown:
        advice = "Use shape_from." if unknown else "For a list whose length varies, use sf.VarLen."
        raise UsageError(f"The shape {shape} has too many unknown dimensions.", advice)
    return shape


def known_sizes(shape: Shape) -> tuple[int, ...]:
    return tuple(size for size in shape if size is not None)


def checked_default(value: object, dtype: DType, shape: Shape) -> Default:
    """Check a user's default. Return one Python value for all places, or a flat list with one for each."""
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
