"""Records with their pictures resized. All else in them keeps its bytes, whether or not the schema knows of it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from .. import _core
from .._arrays import BytesArray
from .._base.errors import SourceError, UsageError, listing, warn
from .._base.magic import format_of
from .._catalog.manifest import MANIFEST
from .._dataset.pictures import media_in
from .._media import BadImage, saving
from .._schema.codec import codec_of
from .._schema.dtypes import key_bytes
from .._schema.parse import Parser
from .._schema.specs import Schema
from .._sources.images.files import walk
from .._sources.images.names import named_as_image, named_as_note
from .._storage.files import StorageOptions, join
from .._storage.paths import matches, store_for
from .._tfrecord.sniff import sniff
from .encoder import Encoder

Change = Callable[[bytes], bytes]

_MASK_NAME = re.compile(r"mask|segment|(^|[/_])seg($|[/_])|label|annotation|trimap|panoptic", re.IGNORECASE)
_PLACE_NAME = re.compile(r"(?<!b)box|bbox(?!/)|keypoint|landmark|polygon", re.IGNORECASE)
_SAMPLE_ROWS = 16
_VARINT, _DELIMITED = 0, 2
_BYTES_AFTER = {_VARINT: 0, 1: 8, 5: 4}  # What is left of a field of each wire type, after its numbers.


def holds_records(path: str, storage_options: StorageOptions) -> bool:
    """Whether it is records or tables with pictures inside, rather than pictures or a list of them."""
    store, path = store_for(path, storage_options)
    if (file := store.file(path)) is None:
        if "*" not in path and store.file(join(path, MANIFEST)) is not None:
            return True
        listed = walk(store, path) or ((name, store.file(name)) for name in matches(store, path))
        file = next((file for name, file in listed if file and not named_as_note(name)), None)
    if file is None or not file.size or named_as_image(file.name):
        return False
    tables = "parquet", "arrow", "arrow_stream", "tar"
    return format_of(file.read(0, 512)) in tables or bool(sniff(file).is_tfrecord)


@dataclass(frozen=True)
class Shrunk:
    """A source to convert. `size` is what pictures are stretched to or, with `keep_aspect`, what they just cover."""

    given: object = field(repr=False)
    size: tuple[int, int]
    keep_aspect: bool = False
    quality: int = 95
    on_error: str = "raise"

    def __post_init__(self) -> None:
        if not 0 < self.quality <= 100:
            raise UsageError(f"--quality must be from 1 to 100, not {self.quality}.")

    def apply(self, encoder: Encoder) -> None:
        """The pictures are resized last, so that casts and classes have been applied."""
        schema, source = encoder.schema, encoder.source
        first = next(encoder.run([range(min(source.rows, _SAMPLE_ROWS))], None, 0), None)
        sample = Parser(schema, schema, strict=False).parse(first.frames) if first else {}
        pictures = {
            name: spec for name, spec in media_in(schema, sample).items() if codec_of(spec).media != "sound"
        }
        if not pictures:
            raise UsageError(f"--size resizes encoded pictures, and no feature of {source.name} holds any.")
        if places := [name for name in schema if _PLACE_NAME.search(name)]:
            warn(
                f"--size leaves {listing(places, 5)} as they are. Places in pixels no longer fit the pictures."
            )
        size = None if self.keep_aspect else self.size
        encoder.schema = {name: codec_of(spec).resized(size) for name, spec in schema.items()}
        encoder.rewrite = _Shrinker(replace(self, given=None), source.name, pictures)


@dataclass(frozen=True)
class _Shrinker:
    options: Shrunk
    where: str
    pictures: Schema

    def __call__(self, frames: _core.Frames, skipped: list[str]) -> _core.Frames:
        payloads = []
        for payload in frames.payloads():
            try:
                payloads.append(self._record(payload))
            except BadImage as error:
                if self.options.on_error != "skip":
                    advice = (
                        "`shardfeed verify --decode` lists all such, and --on-error skip leaves them out."
                    )
                    raise SourceError(
                        f"A picture in {self.where} cannot be resized: {error}.", advice
                    ) from None
                skipped.append(f"a record of {self.where}: {error}")
        strings = BytesArray.from_list(payloads)
        return _core.frame_payloads(strings.data, strings.offsets)

    def _record(self, payload: bytes) -> bytes:
        options, sides = self.options, dict[bytes, Change]()

        def shrink(name: str, data: bytes) -> bytes:
            if not data:  # It stands for no picture.
                return data
            spec = self.pictures[name]
            upright, named = getattr(spec, "upright", False), bool(_MASK_NAME.search(name))
            is_mask = codec_of(spec).media == "mask" or (named and format_of(data) != "JPEG")
            try:
                own = saving.size_of(data, upright)
                size = saving.covering(own, options.size) if options.keep_aspect else options.size
                data = data if size == own else saving.resized(data, size, upright, is_mask, options.quality)
            except BadImage as error:
                raise BadImage(f"in {name!r}, {error}") from None
            folder = name[: name.rfind("/") + 1]
            for word, old, new in zip(("height", "width"), own, size, strict=True):
                sides[key_bytes(folder + word)] = functools.partial(_with_number, old, new)
            return data

        changes: dict[bytes, Change] = {
            key_bytes(name): functools.partial(_within, (1, 1), functools.partial(shrink, name))
            for name in self.pictures
        }
        return _with_features(_with_features(payload, changes), sides)


def _with_features(example: bytes, changes: dict[bytes, Change]) -> bytes:
    """Each change is to the Feature of that key, or to each Feature of the list of that key."""

    def entry(path: tuple[int, ...], message: bytes) -> bytes:
        key = next((body for tag, _, body in _fields(message) if tag == 1 << 3 | _DELIMITED), b"")
        return _within(path, changes[key], message) if key in changes else message

    example = _within((1, 1), functools.partial(entry, (2,)), example)
    return _within((2, 1), functools.partial(entry, (2, 1)), example)


def _with_number(old: int, new: int, feature: bytes) -> bytes:
    """Only if it held the picture's old size. It may be the height of something else."""
    return _within((3, 1), lambda packed: _varint(new) if packed == _varint(old) else packed, feature)


def _within(path: tuple[int, ...], change: Change, message: bytes) -> bytes:
    """A protobuf message with a change to every field that these numbers lead to."""
    if not path:
        return change(message)
    parts = []
    for tag, whole, body in _fields(message):
        if tag == path[0] << 3 | _DELIMITED:
            changed = _within(path[1:], change, body)
            parts += [_varint(tag), _varint(len(changed)), changed]
        else:
            parts.append(whole)
    return b"".join(parts)


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's tag, all its bytes, and its content."""
    at = 0

    def number() -> int:
        nonlocal at
        value = 0
        for place, byte in enumerate(message[at : at + 10]):
            value |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                at += place + 1
                return value
        raise BadImage("its record is not a valid Example")

    while at < len(message):
        start, tag = at, number()
        if tag & 7 == _VARINT:
            number()
        size = number() if tag & 7 == _DELIMITED else _BYTES_AFTER.get(tag & 7)
        if size is None or at + size > len(message):
            raise BadImage("its record is not a valid Example")
        at += size
        yield tag, message[start:at], message[at - size : at]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
