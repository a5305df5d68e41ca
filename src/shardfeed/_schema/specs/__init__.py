"""The specs, each in one file with its codec, and which of them stores a given array."""

from __future__ import annotations

from collections.abc import Mapping

from ..._base.errors import SchemaError, UsageError
from ..codec import codec_of
from ..dtypes import DType, as_dtype, is_string
from ..spec import Schema, Shape, Spec, features_line, spec_code, spec_from_json, spec_to_json
from .audio import Audio
from .field import Field
from .fixed import Fixed
from .hashed import Hashed
from .image import IMAGE_CHANNELS, Image
from .mask import Mask
from .raw import Raw
from .sequence import Sequence
from .sparse import Sparse
from .tensor import Tensor
from .tfds import TfdsFile, TfdsLists, TfdsTensor
from .varlen import VarLen

__all__ = [
    "IMAGE_CHANNELS", "Audio", "Field", "Fixed", "Hashed", "Image", "Mask", "Raw", "Schema", "Sequence", "Shape",
    "Sparse", "Spec", "Tensor", "TfdsFile", "TfdsLists", "TfdsTensor", "VarLen", "features_line",
    "spec_code", "spec_from_json", "spec_to_json",
]  # fmt: skip


def spec_for(dtype: object, shape: Shape = (), shape_from: str | None = None) -> Spec:
    """How we store arrays of this type and shape, so that they come back bit for bit.

    The first dimension may be None: rows then vary in length, or may be absent.
    """
    dtype = as_dtype(dtype)
    scalar_fits = shape == () and not is_string(dtype) and dtype.kind in "iu" and dtype.name != "uint64"
    if not (scalar_fits or _is_listed(dtype)):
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


def _is_listed(dtype: DType) -> bool:
    """Whether we store arrays of this type as one of a Feature's lists, rather than as raw bytes."""
    return is_string(dtype) or dtype.name in ("float32", "int32", "int64", "bool")


def may_be_absent(spec: Spec) -> bool:
    codec = codec_of(spec)
    return codec.default is not None or (codec.layout in ("ragged", "sparse") and not codec.media)


def shape_keys(spec: Spec) -> tuple[str, ...]:
    return codec_of(spec).shape_keys


def stored_keys(name: str, spec: Spec) -> tuple[str, ...]:
    return codec_of(spec).keys(name)


def expect_distinct_keys(schema: Schema) -> None:
    """Before writing: of two entries with one key, readers keep only the last."""
    owners: dict[str, str] = {}
    for name, spec in schema.items():
        for key in stored_keys(name, spec):
            if owners.setdefault(key, name) != name:
                raise SchemaError(
                    f"{owners[key]!r} and {name!r} both need the key {key!r}.", "Rename one of them."
                )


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
