"""The types of values: NumPy's, plus `bytes` and `str`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from .._base.errors import MissingExtraError, UsageError

if TYPE_CHECKING:
    from typing_extensions import TypeIs

NumberType: TypeAlias = np.dtype[Any]  # In native order.
DType: TypeAlias = NumberType | type[bytes] | type[str]


class TensorFlowDType(Protocol):
    """A type such as `tf.float32`, described without importing TensorFlow."""

    @property
    def as_numpy_dtype(self) -> object: ...


# What users may name a type by: "float32", `np.float32`, `str`, a NumPy dtype or `tf.float32`.
DTypeLike: TypeAlias = str | type | NumberType | TensorFlowDType

# The field numbers of a Feature's three lists.
BYTES, FLOAT, INT64 = 1, 2, 3
KIND_NAMES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}
KIND_DTYPES: dict[int, DType] = {BYTES: bytes, FLOAT: np.dtype("float32"), INT64: np.dtype("int64")}

TENSORFLOW_TYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "bytes", 8: "complex64",
    9: "int64", 10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128", 19: "float16", 22: "uint32",
    23: "uint64",
}  # fmt: skip

_STRING_NAMES: dict[str, DType] = {"bytes": bytes, "string": bytes, "str": str}


def as_dtype(value: Any) -> DType:
    """Accept whatever names a type: a string, or a Python, NumPy or TensorFlow type."""
    if hasattr(value, "as_numpy_dtype"):
        value = value.name
    if isinstance(value, str) and value in _STRING_NAMES:
        return _STRING_NAMES[value]
    if isinstance(value, str) and value.startswith(("bfloat", "float8_")):
        try:
            import ml_dtypes  # noqa: F401 (importing it teaches NumPy these names)
        except ImportError:
            raise MissingExtraError(
                f"The dtype {value} needs a package.", "Run: pip install ml_dtypes"
            ) from None
    try:
        dtype = np.dtype(value if value is not None else "none")
    except TypeError:
        raise UsageError(
            f"{value!r} is not a dtype.", "Use a name such as 'float32', 'int64' or 'str'."
        ) from None
    if dtype.kind in "SUT":
        return bytes if dtype.kind == "S" else str
    if dtype.hasobject or dtype.names is not None:
        raise UsageError(f"A feature cannot have the dtype {dtype}.", "Use a number type, 'bytes' or 'str'.")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_string(dtype: DType) -> TypeIs[type[bytes] | type[str]]:
    return dtype is bytes or dtype is str


def dtype_name(dtype: DType) -> str:
    """Return the name that `as_dtype` reads back as this type."""
    if is_string(dtype):
        return dtype.__name__
    return f"V{dtype.itemsize}" if dtype.name.startswith("void") else dtype.name


@functools.cache
def integer_limits(dtype: NumberType) -> tuple[int, int]:
    """Return the least and the greatest value of an integer type, or of bool."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype.name)
    return int(limits.min), int(limits.max)


def list_kind(dtype: DType) -> int:
    """Return which of a Feature's three lists holds values of this type."""
    if is_string(dtype):
        return BYTES
    if dtype.kind in "iub":
        return INT64
    if dtype.kind == "f" or dtype.name == "bfloat16":
        return FLOAT
    raise UsageError(f"A list cannot hold {dtype}.", "If these are an array's bytes, use sf.Raw.")


def as_list_dtype(value: object) -> DType:
    """Do as `as_dtype` does, but refuse a type that none of a Feature's lists can hold."""
    dtype = as_dtype(value)
    list_kind(dtype)
    return dtype


def tensorflow_type(dtype: DType) -> str:
    """Return the code for TensorFlow's type. Times are their integers, and a type that it lacks stays bytes."""
    if is_string(dtype):
        return "tf.string"
    name = "int64" if dtype.kind in "mM" else dtype_name(dtype)
    return f"tf.{name}" if name in TENSORFLOW_TYPES.values() else "tf.uint8"


def key_bytes(name: str) -> bytes:
    """Return a feature's name as it is stored. Keys that are not UTF-8 survive the round trip."""
    return name.encode(errors="surrogateescape")


def key_name(key: bytes) -> str:
    return key.decode(errors="surrogateescape")
