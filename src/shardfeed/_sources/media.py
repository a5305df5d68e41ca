"""Picture and sound files on their way into a dataset: what they are, and whether they can be read as such."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from .._arrays import BytesArray
from .._base.errors import RowError
from .._base.magic import format_of
from .._media import IDS, BadImage, contents, decode_image, saving, stored
from .._media.contents import Depth
from .._media.picture import WouldLoseValues
from .._media.samples import BadSound
from .._media.sound import other_rate, rate_of, read_sound
from .._schema.codec import codec_of
from .._schema.spec import changed
from .._schema.specs import Audio, Image, Mask, Schema, Spec
from .._schema.specs.media import at_rate, lacks_rate

# For each feature, this has the first file of each row of a sample that has one.
Files = Mapping[str, Mapping[int, bytes]]

_MASK_NAME = re.compile(
    r"(?<![a-z])(mask|seg|segment|segmentation|segmap|label|labelmap|annotation|trimap|panoptic)s?(?![a-z])",
    re.IGNORECASE,
)
_MOST_IDS = 32
_GREY_MODES = ("L", "1", "I", "I;16")


def is_named_as_mask(name: str) -> bool:
    return _MASK_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)) is not None


def find_masks(pictures: Files) -> list[str]:
    """Give the features that hold ids for another picture, among some that nobody has given a role.

    Their files have one band and lose no value. They have a palette and that picture's size, or a name that says so.
    """
    modes = {name: _modes_of_ids(files.values()) for name, files in pictures.items()}
    named = [name for name in pictures if modes[name] and is_named_as_mask(name)]
    others = [name for name in pictures if name not in named and "P" not in modes[name]]
    if not others:
        return named if len(named) < len(pictures) else []
    with_palette = [name for name in pictures if "P" in modes[name] and name not in named]
    return named + [
        one for one in with_palette if any(_same_sizes(pictures[one], pictures[other]) for other in others)
    ]


def holds_ids(name: str, files: Collection[bytes], fewest: int = 1) -> bool:
    """Say whether blending these files' values might make new ids: by their name, their palette or their few values."""
    if is_named_as_mask(name):
        return bool(files) and all(format_of(data) != "JPEG" for data in files)
    modes = _modes_of_ids(files)
    if "P" in modes:  # It has a palette.
        return True
    if not modes:
        return False
    try:
        values = [np.unique(decode_image(data, mode=IDS)) for data in files]
    except BadImage:
        return False
    return fewest <= len(np.unique(np.concatenate(values))) <= _MOST_IDS


def _modes_of_ids(files: Collection[bytes]) -> set[str]:
    """Give Pillow's modes of these files, or an empty set unless each of them could be a mask."""
    try:
        for data in files:
            stored.expect_mask(data)
        modes = set(map(contents.pillow_mode, files))
    except BadImage:
        return set()
    return modes if modes <= {"P", *_GREY_MODES} else set()


def _same_sizes(one: Mapping[int, bytes], other: Mapping[int, bytes]) -> bool:
    for row in one.keys() & other.keys():
        with contextlib.suppress(BadImage):
            # Either may be turned by its EXIF.
            if sorted(saving.size_of(one[row], False)) != sorted(saving.size_of(other[row], False)):
                return False
    return True


class FileChecks:
    """Checks that refuse a picture or a sound that reading would refuse, while it can still be mended.

    A picture is judged by its header, for values that its spec would lose. A sound is decoded.
    """

    def __init__(self, schema: Schema) -> None:
        items = {name: codec_of(spec).item.spec for name, spec in schema.items()}
        self._items = {name: item for name, item in items.items() if isinstance(item, Image | Mask | Audio)}
        self._rates: dict[str, int] = {}
        self._depths: dict[str, Depth] = {}

    @property
    def names(self) -> Collection[str]:
        return self._items.keys()

    @property
    def without_rate(self) -> set[str]:
        """The sounds whose rate is yet to be learnt."""
        return {name for name, item in self._items.items() if lacks_rate(item)} - self._rates.keys()

    def learn(self, sample: Files, without_mode: Collection[str] = ()) -> None:
        """Take each sound's rate from its first file.

        Pictures `without_mode` may turn out to be masks, or to be deep.
        """
        pictures = {
            name: sample[name]
            for name in self._items
            if isinstance(self._items[name], Image) and sample.get(name)
        }
        for name in set(find_masks(pictures) if without_mode else ()).intersection(without_mode):
            self._items[name] = Mask()
        for name, files in sample.items():
            item, first = self._items.get(name), next(iter(files.values()), None)
            with contextlib.suppress(BadImage, BadSound):  # `check` says where.
                if first is not None and isinstance(item, Audio) and item.rate is None:
                    self._rates.setdefault(name, rate_of(first))
                elif first is not None and name in without_mode and isinstance(item, Image):
                    self._learn_depth(name, item, first)

    def _learn_depth(self, name: str, spec: Image, first: bytes) -> None:
        if depth := contents.depth_to_keep(first):
            self._items[name], self._depths[name] = replace(spec, mode="stored"), depth

    def settled(self, schema: Schema) -> Schema:
        """Give the schema with the rates, modes and masks that the files have shown."""
        return schema | {name: self._settled(name, schema[name]) for name in self._items if name in schema}

    def _settled(self, name: str, spec: Spec) -> Spec:
        if name in self._rates:
            return at_rate(spec, self._rates[name])
        return changed(spec, lambda one: self._items[name] if isinstance(one, Image) else one)

    def check(self, name: str, files: BytesArray | Collection[bytes]) -> None:
        """Check one feature's files. The row of the `RowError` counts among these files."""
        item, rate = self._items[name], self._rates.get(name)
        for row, data in enumerate(files):
            try:
                if isinstance(item, Audio):
                    rate = _checked_rate(data, item, rate, row)
                else:
                    self._check_picture(name, item, data)
            except BadSound as error:
                raise RowError(row, f"{error}.", "Mend or remove it.") from None
            except WouldLoseValues as error:
                advice = f"A spec goes in features= (--feature), as in {{{name!r}: sf.Image(mode=...)}}."
                raise RowError(row, f"{error}.", advice) from None
            except BadImage:
                continue  # Only decoding finds all damage, and a loader can skip it.

    def _check_picture(self, name: str, spec: Image | Mask, data: bytes) -> None:
        if isinstance(spec, Mask):
            stored.expect_mask(data)
        elif name in self._depths:
            contents.expect_depth(data, self._depths[name])
        elif spec.mode is None:
            contents.expect_plain(data)


def _checked_rate(data: bytes, spec: Audio, first: int | None, row: int) -> int:
    """Give the rate that the sounds after this one must have, unless the spec resamples them."""
    found = read_sound(data).rate
    expected = spec.rate or first or found
    if found != expected and (spec.rate is None or spec.resample is False):
        raise RowError(row, *other_rate(found, expected))
    return expected
