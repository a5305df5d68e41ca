"""What each feature of a sample holds, and the spec that reads it best."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, SparseArray
from .._schema.codec import AnyCodec, codec_of
from .._schema.dtypes import KIND_DTYPES, KIND_NAMES, dtype_name
from .._schema.specs import Audio, Fixed, Image, Mask, Sequence, Shape, Spec, Tensor, VarLen, stored_keys
from .._sources.media import holds_ids, is_named_as_mask
from . import encoded
from .pixels import is_picture_shape
from .raw import guess_raw
from .sample import Sample
from .tally import Tally, flat_values, real_numbers

BATCH_SIZE = 32  # For what padding costs, and in printed programs.
_MOST_LISTED = 10
_ID_TYPES = [np.dtype(code) for code in "?bBhHiIlL"]


@dataclass
class Feature:
    """One feature of a sample, and what was found out about it.

    `column` is the sample as `spec` reads it, with images still encoded, or None if no spec fits.
    """

    name: str
    spec: Spec
    column: Column | None = None
    holds: str = ""  # What its bytes are.
    images: encoded.Images | None = None
    sounds: encoded.Sounds | None = None
    problem: str | None = None
    is_mask: bool = False

    @functools.cached_property
    def stats(self) -> dict[str, Any]:
        """Its statistics, as `Dataset.describe` gives them."""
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
        """The values of all records, in one flat array."""
        return np.empty(0) if self.column is None else flat_values(self.column)[0]

    @functools.cached_property
    def lengths(self) -> Array:
        """How many values each record has."""
        return np.empty(0, np.int64) if self.column is None else flat_values(self.column)[1]

    def row_values(self, row: int) -> Array | BytesArray:
        """Give one record's values, in a flat array."""
        return np.empty(0) if self.column is None else flat_values(self.column[row : row + 1])[0]

    @functools.cached_property
    def first_axis(self) -> Array | None:
        """Each record's length, if the feature is a list."""
        if isinstance(self.column, RaggedArray):
            return self.column.lengths
        if self.column is None or isinstance(self.column, SparseArray) or len(self.column.shape) < 2:
            return None
        return np.full(len(self.column), self.column.shape[1])

    @functools.cached_property
    def padding_share(self) -> float | None:
        """How much of a shuffled batch would be padding, if the feature is a list that varies in length."""
        lengths = self.first_axis
        is_still = self.shows_pictures and not self.shows_frames
        if lengths is None or is_still or lengths.max(initial=0) < 2 or not np.ptp(lengths):
            return None
        # This is the chance that each length, in rising order, is the longest of a batch. All of a batch lie among
        # the shortest k of n with a chance of (k / n) ** BATCH_SIZE.
        chances = np.diff(np.linspace(0, 1, len(lengths) + 1) ** BATCH_SIZE)
        return float(1 - lengths.mean() / (np.sort(lengths) @ chances))

    @functools.cached_property
    def shape(self) -> Shape:
        """The shape of one record's value, with None where it varies."""
        if self.column is None:
            return ()
        item = self.codec.item
        decoded = (item.shape or ()) if item.media else ()
        if decoded and self.images:  # The size is that of the files.
            decoded = (*self.images.shape[:2], *(size or self.images.shape[2] for size in decoded[2:]))
        return (*_shape(self.column), *decoded)

    @property
    def shows_pictures(self) -> bool:
        """Whether it holds encoded images, or arrays with the shape of one. A list of vectors that varies is none."""
        if self.images or self.is_mask:
            return True
        shape = self.shape[1:] if self.shows_frames else self.shape
        plausible = len(shape) == 3 or self.dtype == "uint8" or (None not in shape and len(set(shape)) == 1)
        return plausible and is_picture_shape(shape) and real_numbers(self.values) is not None

    @property
    def shows_frames(self) -> bool:
        """Whether a record has a list of pictures."""
        if self.images:
            return bool(self.lengths.max() > 1)
        return self.dtype == "uint8" and len(self.shape) == 4


def _shape(column: Column) -> Shape:
    if isinstance(column, SparseArray):
        return (column.size,)
    if not isinstance(column, RaggedArray):
        return tuple(column.shape[1:])
    if column.shapes is not None:
        shapes = column.shapes[np.diff(column.offsets) > 0] if len(column.values) else column.shapes
        return encoded.common_shape(np.unique(shapes, axis=0).tolist())
    lengths = np.unique(column.lengths).tolist()
    return (lengths[0] if len(lengths) == 1 else None, *_shape(column.values))


def find_features(sample: Sample) -> list[Feature]:
    """Examine the features of the schema, and any that an inferred schema missed."""
    records = sample.records
    with warnings.catch_warnings(action="ignore"):  # Opening has given these warnings already.
        seen = sample.survey.schema(loose=True)
    schema = dict(records.schema)
    if records.sampled and not records.narrowed:
        known = {key for name, spec in schema.items() for key in stored_keys(name, spec)}
        schema |= {name: spec for name, spec in seen.items() if name not in known}
    columns = sample.read_fitting(schema)
    features = [
        examine(Feature(name, spec, columns[name]), sample)
        if name in columns
        else _misfit(sample, name, spec, seen.get(name))
        for name, spec in schema.items()
    ]
    beside_pictures = sum(feature.images is not None for feature in features) > 1
    for feature in features:
        feature.is_mask = _is_mask(feature, beside_pictures)
        if feature.is_mask and feature.images:
            feature.holds = f"{'/'.join(feature.images.formats)} masks"
            feature.spec = with_item(schema[feature.name], Mask()) or feature.spec
    return features


def _is_mask(feature: Feature, beside_pictures: bool) -> bool:
    """Tell a mask by its spec or name, or by its few values where another feature holds the pictures."""
    named = is_named_as_mask(feature.name)
    if feature.codec.item.media == "mask":
        return feature.column is not None
    if feature.images is None:
        if not named or feature.values.dtype not in _ID_TYPES or feature.shape[2:] in ((3,), (4,)):
            return False
        # One mask, perhaps with a channel, or one for each object.
        sides = feature.shape[:2] if feature.shape[2:] == (1,) else feature.shape[-2:]
        return len(feature.shape) <= 3 and is_picture_shape(sides)
    if not feature.images.may_be_ids or feature.problem:
        return False
    files = [feature.values[row] for row in encoded.spread_rows(len(feature.values), 8)]
    return named or (beside_pictures and holds_ids(feature.name, files, fewest=2))


def _misfit(sample: Sample, name: str, spec: Spec, loose: Spec | None) -> Feature:
    """Describe a feature that its own spec does not read, by the `loose` spec if that does."""
    problem = sample.fault(name, spec)
    if loose is not None and (column := sample.try_read(name, loose)) is not None:
        return examine(Feature(name, loose, column, problem=problem), sample)
    facts = sample.survey.facts.get((name, True)) or sample.survey.facts.get((name, False))
    kinds = [f"{KIND_NAMES[k]} in {facts[k + 1]:,}" for k in KIND_DTYPES if facts and facts[k + 1]]
    if len(kinds) > 1:
        problem = (
            f"{name!r} has different types in different records ({', '.join(kinds)}), so no spec reads it. "
            "Leave it out with select(), or write it again with one type."
        )
    return Feature(name, spec, problem=problem)


def examine(feature: Feature, sample: Sample | None = None) -> Feature:
    """Find what a feature's strings hold, and give it the spec for that. Arrays can be tried only on a `sample`."""
    name, strings = feature.name, feature.values
    if not isinstance(strings, BytesArray) or not len(strings.data):
        return feature
    item: Spec | None = None  # The spec for one string.
    if strings.dtype is str:
        feature.holds = "text"
    elif images := encoded.find_images(strings):
        feature.holds, feature.images = f"{'/'.join(images.formats)} images", images
        if images.others:
            feature.problem = f"{name!r} holds images, but {images.others:,} of the values looked at are not."
        elif images.mode is None:
            feature.holds += ", over 8 bits deep"
        else:
            item = Image(mode=None if images.mode == "RGB" else images.mode)
    elif sounds := encoded.find_sounds(strings):
        feature.holds, feature.sounds = f"{'/'.join(sounds.formats)} audio", sounds
        rates = np.unique(sounds.rates).tolist()
        item = Audio(rates[-1] if len(rates) > 1 else None)
        if sounds.damaged:
            feature.problem = (
                f"{name!r} holds sound, but {sounds.damaged:,} of the files looked at cannot be decoded."
            )
    elif feature.codec.item.media:
        feature.holds = f"encoded {feature.codec.item.media}s"
    elif dtype := encoded.tensor_type(strings):
        feature.holds = "serialized tensors"
        # NumPy lacks bfloat16.
        return feature if dtype == "bfloat16" else _reread(feature, sample, Tensor(dtype), feature.holds)
    elif encoded.is_text(strings):
        feature.holds = "text"
    elif kind := encoded.file_type(strings):
        feature.holds = kind
    else:
        feature.holds = "binary data"
        item = None if sample is None else guess_raw(sample, name, strings)
        return _reread(feature, sample, item, "likely raw arrays")
    if item is not None:
        feature.spec = with_item(feature.spec, item) or feature.spec
    return feature


def _reread(feature: Feature, sample: Sample | None, item: Spec | None, holds: str) -> Feature:
    """Give the feature with each of its strings read as `item`, if that fits them all."""
    spec = None if item is None else with_item(feature.spec, item)
    if sample is None or spec is None:
        return feature
    column = sample.try_read(feature.name, spec)
    if column is None:
        return feature
    return Feature(feature.name, spec, column, holds, problem=feature.problem)


def with_item(spec: Spec, item: Spec) -> Spec | None:
    """Give the spec that reads each string of a feature as `item`, if they are plain bytes so far."""
    codec = codec_of(spec)
    if spec == Fixed(bytes):
        return item
    if not codec_of(item).is_item:
        return None
    if codec.plain and codec.dtype is bytes:
        return VarLen(item)
    return Sequence(item) if spec == Sequence(Fixed(bytes)) else None
