"""What each feature of a sample holds, and the spec that reads it best."""

from __future__ import annotations

import dataclasses
import functools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, SparseArray
from .._schema.codec import AnyCodec, codec_of
from .._schema.dtypes import BYTES, KIND_DTYPES, KIND_NAMES, dtype_name
from .._schema.spec import Shape, Spec
from .._schema.specs import Audio, Fixed, Image, Mask, Sequence, Sparse, Tensor, VarLen, stored_keys
from . import encoded
from .pixels import is_picture_shape
from .raw import guess_raw
from .sample import Sample
from .tally import Tally, flat_values

_MOST_LISTED = 10
_MASK_NAME = re.compile(
    r"(?<![a-z])(mask|seg|segmentation|label|annotation|trimap)s?(?![a-z])", re.IGNORECASE
)
_MOST_IDS = 32
_ID_TYPES = [np.dtype(code) for code in "?bBhHiIlL"]
_INDEX_WORD = re.compile(r"(idx|idxs|index|indexes|indices|ids)$", re.IGNORECASE)
_VALUE_WORDS = ("values", "value", "vals", "val", "weights")


@dataclass
class Feature:
    """`column` is the sample as `spec` reads it, with images still encoded, or None if no spec fits."""

    name: str
    spec: Spec
    column: Column | None = None
    holds: str = ""  # What its bytes are.
    images: encoded.Images | None = None
    problem: str | None = None
    is_mask: bool = False

    @functools.cached_property
    def stats(self) -> dict[str, Any]:
        """As `Dataset.describe` gives them."""
        tally = Tally()
        if self.column is not None:
            tally.add(self.column)
        return tally.result(0 if self.holds and self.holds != "text" else _MOST_LISTED)

    @property
    def codec(self) -> AnyCodec:
        return codec_of(self.spec)

    @property
    def dtype(self) -> str:
        return dtype_name(self.codec.dtype)

    @functools.cached_property
    def values(self) -> Array | BytesArray:
        """Flat."""
        return np.empty(0) if self.column is None else flat_values(self.column)[0]

    @functools.cached_property
    def lengths(self) -> Array:
        """How many values each record has."""
        return np.empty(0, np.int64) if self.column is None else flat_values(self.column)[1]

    @functools.cached_property
    def shape(self) -> Shape:
        """Of one record's value, with None where it varies."""
        if self.column is None:
            return ()
        item = self.codec.item
        decoded = (item.shape or ()) if item.media else ()
        if decoded and self.images:  # The size is that of the files.
            decoded = (*self.images.shape[:2], *(size or self.images.shape[2] for size in decoded[2:]))
        return (*_shape(self.column), *decoded)


def _shape(column: Column) -> Shape:
    if isinstance(column, SparseArray):
        return (column.size,)
    if not isinstance(column, RaggedArray):
        return tuple(column.shape[1:])
    if column.shapes is not None:
        shapes = column.shapes[np.diff(column.offsets) > 0] if len(column.values) else column.shapes
        return encoded.common_shape(np.unique(shapes, axis=0).tolist())
    return (
        *(encoded.common_shape(np.unique(column.lengths)[:, None].tolist()) or (None,)),
        *_shape(column.values),
    )


def find_features(sample: Sample) -> list[Feature]:
    """Those of the schema, and any that an inferred schema missed."""
    records = sample.records
    with warnings.catch_warnings(action="ignore"):  # Opening has given these warnings already.
        seen = sample.survey.schema(loose=True)
    schema = dict(records.schema)
    if records.sampled and not records.narrowed:
        known = {key for name, spec in schema.items() for key in stored_keys(name, spec)}
        schema |= {name: spec for name, spec in seen.items() if name not in known}
    columns = sample.read_fitting(schema)
    features = (
        Feature(name, spec, columns[name]) if name in columns else _misfit(sample, name, spec, seen.get(name))
        for name, spec in schema.items()
    )
    examined = [examine(feature, sample) for feature in features]
    beside_pictures = sum(feature.images is not None for feature in examined) > 1
    for feature in examined:
        if _is_mask(feature, beside_pictures):
            feature.is_mask, feature.holds = True, "PNG masks" if feature.images else feature.holds
            if not codec_of(schema[feature.name]).item.media and feature.images and not feature.problem:
                feature.spec = _with_item(schema[feature.name], Mask()) or feature.spec
    return examined


def _is_mask(feature: Feature, beside_pictures: bool) -> bool:
    """By its spec or name, or by having few values where another feature holds the pictures."""
    named = _MASK_NAME.search(feature.name) is not None
    if feature.codec.item.media == "mask":
        return True
    if feature.images is None:
        is_flat = len(feature.shape) == 2 or feature.shape[2:] == (1,)
        return named and is_flat and is_picture_shape(feature.shape) and feature.values.dtype in _ID_TYPES
    if not feature.images.may_be_ids or feature.images.others:
        return False
    previews = (
        codec_of(Mask()).preview(feature.values[row]) for row in encoded.spread_rows(len(feature.values), 8)
    )
    return named or (
        beside_pictures and all(ids is not None and 1 < len(np.unique(ids)) <= _MOST_IDS for ids in previews)
    )


def _misfit(sample: Sample, name: str, spec: Spec, loose: Spec | None) -> Feature:
    """A feature that its own spec does not read."""
    problem = sample.fault(name, spec)
    if loose is not None and (column := sample.try_read(name, loose)) is not None:
        return Feature(name, loose, column, problem=problem)
    return Feature(name, spec, problem=_mixed_kinds(sample, name) or problem)


def examine(feature: Feature, sample: Sample | None = None) -> Feature:
    """What its strings hold. With the stored records, other specs are tried on them too."""
    strings = feature.values
    if not isinstance(strings, BytesArray) or not len(strings.data):
        return feature
    if strings.dtype is str:
        return dataclasses.replace(feature, holds="text")
    return _look_inside(sample, feature, strings)


def _mixed_kinds(sample: Sample, name: str) -> str | None:
    facts = sample.survey.facts.get((name, True)) or sample.survey.facts.get((name, False))
    kinds = [
        f"{KIND_NAMES[kind]} in {facts[kind + 1]:,}" for kind in KIND_DTYPES if facts and facts[kind + 1]
    ]
    if len(kinds) < 2:
        return None
    return (
        f"{name!r} has different types in different records ({', '.join(kinds)}), so no spec reads it. "
        "Leave it out with select(), or write it again with one type."
    )


def _look_inside(sample: Sample | None, feature: Feature, strings: BytesArray) -> Feature:
    name = feature.name
    if images := encoded.find_images(strings):
        found = dataclasses.replace(feature, holds=f"{'/'.join(images.formats)} images", images=images)
        if images.others:
            found.problem = f"{name!r} holds images, but {images.others:,} of the values looked at are not."
        elif images.mode is None:
            found.holds += ", over 8 bits deep"
        elif not feature.codec.item.media:
            found.spec = _with_item(feature.spec, Image(mode=images.mode)) or feature.spec
        return found
    if (kind := encoded.file_type(strings)) in encoded.SOUND_FILES:
        return dataclasses.replace(
            feature, spec=_with_item(feature.spec, Audio()) or feature.spec, holds=kind
        )
    if feature.codec.item.media:
        return dataclasses.replace(feature, holds=f"encoded {feature.codec.item.media}s")
    for holds, item in _guesses(sample, name, strings):
        spec = item and _with_item(feature.spec, item)
        if sample is not None and spec is not None and (column := sample.try_read(name, spec)) is not None:
            return Feature(name, spec, column, holds, problem=feature.problem)
        if item is None:
            return dataclasses.replace(feature, holds=holds)
    return dataclasses.replace(feature, holds="binary data")


def _guesses(sample: Sample | None, name: str, strings: BytesArray) -> Iterator[tuple[str, Spec | None]]:
    """What the strings may be, each with the spec for one of them, or None to leave them as they are."""
    if dtype := encoded.tensor_type(strings):
        if dtype != "bfloat16":  # Which NumPy lacks.
            yield "serialized tensors", Tensor(dtype)
        yield "serialized tensors", None
    elif encoded.is_text(strings):
        yield "text", None
    elif kind := encoded.file_type(strings):
        yield kind, None
    elif sample is not None and (raw := guess_raw(sample, name, strings)):
        yield "likely raw arrays", raw


def _with_item(spec: Spec, item: Spec) -> Spec | None:
    """The spec that reads each string of a feature as `item`, if there is one."""
    if spec == Fixed(bytes):
        return item
    codec = codec_of(spec)
    if (
        codec.dtype is not bytes
        or not codec.item.plain
        or not codec_of(item).is_item
        or codec.item.is_item
        or codec.layout == "sparse"
    ):
        return None
    if codec.inner is None:
        return VarLen(item)
    return Sequence(item) if spec == Sequence(Fixed(bytes)) else None


def find_sparse(features: list[Feature]) -> dict[str, Sparse]:
    """Lists that pair up as indices and values, under a new name. The size is the least that fits."""
    lists = {
        feature.name: feature
        for feature in features
        if feature.codec.kind != BYTES
        and feature.codec.inner is None
        and feature.codec.layout != "sparse"
        and len(feature.shape) == 1
    }
    found = {}
    for name, indices in lists.items():
        if not _INDEX_WORD.search(name) or indices.dtype != "int64" or not indices.stats["count"]:
            continue
        partners = (lists.get(_INDEX_WORD.sub(word, name)) for word in _VALUE_WORDS)
        if (values := next(filter(None, partners), None)) is None or indices.stats["min"] < 0:
            continue
        if np.array_equal(indices.lengths, values.lengths):
            stem = _INDEX_WORD.sub("", name).rstrip("/_.-") or "sparse"
            if all(feature.name != stem for feature in features) and indices.stats["max"] < 2**62:
                found[stem] = Sparse(name, values.name, values.dtype, indices.stats["max"] + 1)
    return found
