"""What a user says of the features beforehand, and making values fit that."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, SparseArray, offsets_of, row_shapes
from .._base.errors import SchemaError, UsageError, listing
from .._base.magic import MAGIC_BYTES, PICTURES, format_of
from .._base.stored import load_json
from .._media.saving import png_of
from .._schema.codec import AnyCodec, codec_of
from .._schema.dtypes import DType, as_dtype
from .._schema.specs import Audio, Raw, Schema, Sparse, Spec, features_line, may_be_absent, spec_for
from .._schema.specs.boxes import ResizedBoxes
from .._schema.specs.json import json_of
from .._schema.specs.media import is_upright, lacks_rate
from .usual import Usual
from .values import UNEVEN, BadValue, as_numpy, text_column


class Inherited(Protocol):
    """What a transform's results keep of the meaning that its input had."""

    foreign: bool

    def specs_for(self, batch: Mapping[str, Any]) -> Schema: ...
    def class_names(self) -> Mapping[str, tuple[str, ...]]: ...


@dataclass(frozen=True)
class Declared:
    """The user's casts, specs and class names, and the checks and changes that make values fit them.

    Values are cast to the types in `features`. `existing` is the schema of a dataset that is appended to: values must
    already have its types, and no other names.
    """

    cast: Mapping[str, DType] = field(default_factory=dict)
    features: Schema = field(default_factory=dict)
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    existing: Schema | None = None
    inherited: Inherited | None = None

    @functools.cached_property
    def codecs(self) -> dict[str, AnyCodec]:
        return {name: codec_of(spec) for name, spec in {**(self.existing or {}), **self.features}.items()}

    @functools.cached_property
    def json_names(self) -> frozenset[str]:
        return frozenset(name for name, codec in self.codecs.items() if codec.is_json)

    @property
    def stated(self) -> Schema:
        """The specs that replace those of a dataset that is appended to. One with no rate takes the dataset's."""
        return {
            name: spec
            for name, spec in self.features.items()
            if not (isinstance(spec, Audio) and lacks_rate(spec))
        }

    @functools.cached_property
    def _numbers(self) -> dict[str, dict[str, int]]:
        return {name: {text: n for n, text in enumerate(each)} for name, each in self.class_names.items()}

    @classmethod
    def of(cls, cast: Any, features: Any, class_names: Any) -> Declared:
        """Check the options as users give them."""
        examples = "{'price': 'float32'}", "{'image': sf.Image()}", "{'label': ['cat', 'dog']}"
        options = {"cast": cast, "features": features, "class_names": class_names}
        for (option, given), example in zip(options.items(), examples, strict=True):
            if not isinstance(given, Mapping | None):
                raise UsageError(f"{option} maps features' names, as in {example}; {given!r:.80} does not.")
        for name, spec in (features or {}).items():
            if not isinstance(spec, Spec) or name in (cast or {}):
                problem = f"features gives {name!r} the spec {spec!r:.80}."
                raise UsageError(problem, f"Give it one of shardfeed's, as in {examples[1]}, and no cast.")
        return cls(
            {name: as_dtype(dtype) for name, dtype in (cast or {}).items()},
            dict(features or {}),
            {name: class_list("class_names", each) for name, each in (class_names or {}).items()},
        )

    def with_defaults(self, features: Schema, class_names: Mapping[str, tuple[str, ...]]) -> Declared:
        """Add these specs and classes, for the features of which nothing is declared."""
        features = {name: spec for name, spec in features.items() if name not in self.cast}
        return dataclasses.replace(
            self, features=features | self.features, class_names={**class_names, **self.class_names}
        )

    def for_writing(self) -> Declared:
        """Prepare for values that are yet to be encoded: choose specs that keep them whole, and add the casts to
        those.
        """
        features = {name: _lossless(spec) for name, spec in self.features.items()}
        for name, spec in {**(self.existing or {}), **features}.items():
            codec = codec_of(spec)
            media = codec.item.media and (codec.form == "items" or not codec.inner)
            is_writable = codec.plain or codec.layout == "sparse" or media or codec.is_json
            if not is_writable or len(codec.shape_keys) > 1:
                raise UsageError(
                    f"{name!r} cannot be written as {spec!r}.",
                    f"Write it as it is stored, and pass {features_line(name, spec)} to sf.open.",
                )
        casts = {name: stored_type(codec_of(spec)) for name, spec in features.items()}
        return dataclasses.replace(self, features=features, cast={**self.cast, **casts})

    def changes(self, name: str) -> bool:
        """Say whether `value` has anything to do for this feature."""
        return name in self._numbers or (name in self.codecs and self.codecs[name].item.is_encoded)

    def value(self, name: str, given: Any) -> Any:
        """Give one record's value, with pictures and JSON encoded and class names numbered."""
        if given is None or not self.changes(name):
            return given
        if name in self.json_names:
            return _json_text(given)
        if (codec := self.codecs.get(name)) is None or not codec.item.media:
            return self._numbered(name, given)
        if not codec.inner:
            return _encoded(codec, given)
        item_rank = len(codec.item.shape or ())
        several = isinstance(given, list | tuple | BytesArray | RaggedArray) or np.ndim(given) > item_rank
        return [_encoded(codec.item, item) for item in (given if several else [given])]

    def column(self, name: str, column: Column, present: Array | None) -> Column:
        """Do as `value` does, for many records."""
        codec = self.codecs.get(name)
        if name in self.json_names:
            return _json_column(name, column, present)
        if codec is not None and codec.item.media:
            if present is not None and not codec.inner:
                self.expect_shape(name, () if present.all() else None)
            lists = [self.value(name, row) for row in column]
            if not codec.inner:
                return BytesArray.from_list(lists)
            strings = BytesArray.from_list(item for row in lists for item in row)
            return RaggedArray(strings, offsets_of([len(row) for row in lists]))
        if name not in self._numbers or isinstance(column, SparseArray):
            return column
        if isinstance(column, RaggedArray):
            return RaggedArray(self._numbered(name, column.values), column.offsets, column.shapes)
        numbered: Column = self._numbered(name, column)
        return numbered

    def _numbered(self, name: str, given: Any) -> Any:
        """Replace class names by their numbers, and check labels that are numbers already."""
        try:
            numbers, labels = self._numbers[name], np.asarray(as_numpy(given))
        except ValueError:
            raise BadValue(UNEVEN) from None
        if labels.dtype.kind in "UOT":
            texts = labels.ravel().tolist()
            if unknown := [repr(text) for text in texts if text is not None and text not in numbers]:
                raise BadValue(f"{unknown[0]} is not among its classes: {listing(numbers)}.")
            if None in texts:
                return [numbers.get(text) for text in texts]
            return np.array([numbers[text] for text in texts], np.int64).reshape(labels.shape)
        if labels.dtype.kind in "iu" and (wrong := labels[(labels < -1) | (labels >= len(numbers))]).size:
            raise BadValue(
                f"it is {wrong[0]}, but it has {len(numbers):,} classes. Name more in class_names=."
            )
        return given

    def narrowed(self, name: str, usual: Usual) -> Usual:
        """Keep those of a feature's usual values that also fit what is declared, and that `value` need not see."""
        usual = usual._replace(is_cast=name in self.cast)
        if (codec := self.codecs.get(name)) is not None:
            if codec.item.is_encoded:  # For JSON, even an empty list is a value.
                return Usual()
            usual = usual._replace(may_be_absent=usual.may_be_absent and self.may_be_absent(name))
            if not _all_fit(codec, usual.shape):
                return Usual(usual.may_be_absent)
        return usual.as_label(self._numbers[name]) if name in self._numbers else usual

    def may_be_absent(self, name: str) -> bool:
        return may_be_absent(self.codecs[name].spec)

    def expect_shape(self, name: str, shape: tuple[int, ...] | None, sparse: bool = False) -> None:
        """Refuse a value whose shape the feature's spec cannot hold. A shape of None is for a record that lacks it."""
        if (codec := self.codecs.get(name)) is None:
            if self.existing is not None and shape is not None:
                raise BadValue("the dataset has no such feature. To add it, declare it in features=.")
            return
        fits = self.may_be_absent(name) if shape is None else _fits(codec, shape, sparse)
        if not fits:
            found = "it is absent or None" if shape is None else f"its shape is {shape}"
            raise BadValue(f"{found}, which {codec.spec!r} cannot hold. Mend it, or widen it in features=.")

    def expect_shapes(self, name: str, column: Column, present: Array | None) -> None:
        if name not in self.codecs and self.existing is None:
            return
        if present is not None and not present.all():
            self.expect_shape(name, None)
            column = column[present]
        if isinstance(column, RaggedArray):
            for shape in np.unique(row_shapes(column), axis=0).tolist():
                self.expect_shape(name, tuple(shape))
        elif len(column):
            self.expect_shape(name, column.shape[1:], isinstance(column, SparseArray))


def _fits(codec: AnyCodec, shape: tuple[int, ...], sparse: bool) -> bool:
    """Say whether a spec holds a value of this shape. A flat list fits if it has the right length."""
    wanted = codec.shape
    if codec.item.media:  # The value is one file, or a list of them.
        wanted = (None,) if codec.inner else ()
    if sparse or codec.layout == "sparse":
        return sparse and codec.layout == "sparse" and shape == wanted
    if wanted is None:
        return True
    if len(shape) == len(wanted):
        each_its_own = bool(codec.shape_keys) and None in wanted
        return each_its_own or all(size in (None, found) for size, found in zip(wanted, shape, strict=True))
    step = math.prod(size for size in wanted if size is not None)
    count = math.prod(shape)
    has_right_length = count % max(step, 1) == 0 if None in wanted else count == step
    flat = len(shape) < 2 and has_right_length
    return not codec.shape_keys and (flat or wanted == (None, *shape))


def _all_fit(codec: AnyCodec, shape: tuple[int, ...]) -> bool:
    """Say whether a spec surely holds every array of this shape, in which -1 stands for any size."""
    if -1 not in shape:
        return _fits(codec, shape, False)
    # No spec has a fixed size of -1, so with equal ranks that fits only where any size would.
    return len(codec.shape or ()) == len(shape) and _fits(codec, shape, False)


def stored_type(codec: AnyCodec) -> DType:
    return bytes if codec.item.media else codec.dtype


def _lossless(spec: Spec) -> Spec:
    """Give a spec that stores all of a value. A list holds neither float64 nor uint64, so those become raw bytes."""
    codec = codec_of(spec)
    if isinstance(spec, ResizedBoxes):
        return _lossless(codec.with_role(spec_for(codec.dtype, (None, 4))))
    if str(codec.dtype) not in ("float64", "uint64"):
        return spec
    if isinstance(spec, Sparse):
        return Sparse(spec.index_key, spec.value_key, spec.dtype, spec.size, raw=True)
    if codec.form != "values":
        return spec
    return codec.with_role(Raw(codec.dtype, codec.shape, *codec.shape_keys, default=codec.default))


def class_list(option: str, classes: Iterable[Any]) -> tuple[str, ...]:
    if isinstance(classes, str | set | Mapping) or not isinstance(classes, Iterable):
        raise UsageError(f"{option} must be a list, not the {type(classes).__name__} {classes!r:.80}.")
    names = tuple(map(str, classes))
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated or not names:
        found = f"it repeats {listing(repeated)}" if repeated else "it is empty"
        raise UsageError(f"{option} must name each class once, and {found}.")
    return names


def json_texts(name: str, values: Iterable[Any]) -> BytesArray:
    """Give Python's values, as the column that an `sf.Json` stores."""
    try:
        return text_column(list(map(_json_text, values)), str)
    except BadValue as error:
        raise SchemaError(f"{name!r} cannot be stored as JSON: {error}") from None


def _json_text(value: Any) -> str:
    try:
        return json_of(value)
    except ValueError as error:
        raise BadValue(f"{error}. Give it only dicts, lists, text, numbers and None.") from None


def _json_column(name: str, column: Column, present: Array | None) -> Column:
    """Give a column as JSON's text. A column of strings holds that already, as in a CSV file, and is only checked."""
    texts = column.values if isinstance(column, RaggedArray) and present is not None else column
    if (
        isinstance(texts, BytesArray)
        and len(texts.shape) == 1
        and (present is None or len(texts) == present.sum())
    ):
        for text in texts:
            try:
                load_json(text)
            except ValueError as error:
                raise BadValue(f"{text!r:.60} is not JSON ({error}). Store it as plain text.") from None
        return column
    if isinstance(column, SparseArray):
        raise BadValue("it is sparse, which JSON cannot be.")
    return json_texts(name, column.tolist())


def _encoded(codec: AnyCodec, given: Any) -> bytes:
    """Give one picture or sound as a file's bytes. Pixels become a PNG, which loses nothing."""
    if isinstance(given, BytesArray) and given.shape == (1,):
        given = given[0]
    if isinstance(given, bytes | bytearray | memoryview):
        if codec.media != "sound" and format_of(given[:MAGIC_BYTES]) not in PICTURES:
            raise BadValue(f"these bytes are no picture, which {codec.spec!r} needs. For pixels, use sf.Raw.")
        return bytes(given)
    if hasattr(given, "getbands") and codec.media != "sound":
        from PIL.ImageOps import exif_transpose

        # The PNG will not carry the rotation that the photograph did.
        given = exif_transpose(given) if is_upright(codec.spec) else given
        return png_of(given if given.mode not in ("CMYK", "YCbCr") else given.convert("RGB"))
    pixels = np.asarray(as_numpy(given))
    if codec.media == "mask" and pixels.dtype.kind in "iub" and pixels.ndim == 2 and pixels.size:
        return _encoded_mask(pixels)
    if codec.media == "sound" or pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        pictures = "" if codec.media == "sound" else ", a Pillow image, or uint8 (height, width, channels)"
        raise BadValue(
            f"it is {pixels.dtype} {pixels.shape}, but {codec.spec!r} takes a file's bytes{pictures}."
        )
    if pixels.ndim < 2 or not pixels.size:
        raise BadValue(f"its shape is {pixels.shape}, which is no picture's.")
    return png_of(pixels)


def _encoded_mask(ids: Array) -> bytes:
    if ids.min() < 0 or ids.max() > np.iinfo(np.uint16).max:
        raise BadValue(f"its ids are from {ids.min()} to {ids.max()}, and a mask's from 0 to 65,535.")
    fits_a_byte = ids.max() <= np.iinfo(np.uint8).max and ids.dtype != np.uint16
    return png_of(ids.astype(np.uint8 if fits_a_byte else np.uint16))
