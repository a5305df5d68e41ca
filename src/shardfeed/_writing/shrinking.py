"""Records with their pictures resized. All else in them keeps its bytes, whether or not the schema knows of it."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .. import _core
from .._arrays import BytesArray
from .._base.errors import SourceError, UsageError, listing, warn
from .._base.magic import format_of
from .._catalog.manifest import MANIFEST
from .._dataset.pictures import media_in
from .._media import BadImage, saving
from .._schema.codec import codec_of
from .._schema.dtypes import key_bytes
from .._schema.encode import encode
from .._schema.parse import Parser
from .._schema.specs import Image, Sequence, Spec, VarLen
from .._schema.specs.mask import Mask
from .._sources.base import Source, SourceContext, SourceOptions, SourceRows, fingerprint_of
from .._sources.images.files import walk
from .._sources.images.names import named_as_image, named_as_note
from .._storage.files import StorageOptions, join
from .._storage.paths import matches, store_for
from .._tfrecord.sniff import sniff
from .recognize import recognize

Change = Callable[[bytes], bytes]

_MASK_NAME = re.compile(r"mask|segment|(^|[/_])seg($|[/_])|label|annotation|trimap|panoptic", re.IGNORECASE)
_PLACE_NAME = re.compile(r"(?<!b)box|bbox(?!/)|keypoint|landmark|polygon", re.IGNORECASE)
_SAMPLE_ROWS = 16
_VARINT, _DELIMITED = 0, 2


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
    return format_of(file.read(0, 512)) in ("parquet", "arrow", "arrow_stream", "tar") or bool(
        sniff(file).is_tfrecord
    )


@dataclass(frozen=True)
class Shrunk(SourceOptions):
    """`size` is what pictures are stretched to or, with `keep_aspect`, what they just cover."""

    given: object
    size: tuple[int, int]
    keep_aspect: bool = False
    quality: int = 95
    on_error: str = "raise"

    def to_source(self, context: SourceContext) -> Source:
        source = recognize(self.given, context)
        assert isinstance(source, Source)
        return _ShrunkSource(source, self, context)


class _ShrunkSource(Source):
    def __init__(self, source: Source, options: Shrunk, context: SourceContext) -> None:
        self._source, self._options = source, dataclasses.replace(options, given=None)
        self.name, self.rows, self.class_names = source.name, source.rows, source.class_names
        self.seekable, self.sampled = source.seekable, source.sampled
        self._schema = {
            name: spec for name, spec in source.schema.items() if name in (context.select or [name])
        }
        self.fingerprint = source.fingerprint and fingerprint_of([], source.fingerprint, self._options)
        first = next(source.jobs(0, min(source.rows, _SAMPLE_ROWS)), None)
        sample = (
            Parser(self._schema, source.schema, strict=False).parse(self._frames(first())) if first else {}
        )
        found = media_in(self._schema, sample).items()
        self._pictures = {name: spec for name, spec in found if isinstance(spec, Image | Mask)}
        if not self._pictures:
            raise UsageError(f"--size resizes encoded pictures, and no feature of {self.name} holds any.")
        size = None if options.keep_aspect else options.size
        self.schema = {name: _at_size(spec, size) for name, spec in source.schema.items()}
        if places := [name for name in self._schema if _PLACE_NAME.search(name)]:
            warn(
                f"--size leaves {listing(places, 5)} as they are. Places in pixels no longer fit the pictures."
            )

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        return (functools.partial(self._rows, job) for job in self._source.jobs(start, stop))

    def check(self) -> None:
        self._source.check()

    def _frames(self, rows: SourceRows) -> _core.Frames:
        return (
            encode(self._schema, rows.columns, rows.present, len(rows))
            if rows.frames is None
            else rows.frames
        )

    def _rows(self, job: Callable[[], SourceRows]) -> SourceRows:
        rows, payloads = job(), []
        for payload in self._frames(rows).payloads():
            try:
                payloads.append(self._record(payload))
            except BadImage as error:
                if self._options.on_error != "skip":
                    advice = (
                        "`shardfeed verify --decode` lists all such, and --on-error skip leaves them out."
                    )
                    raise SourceError(
                        f"A picture in {self.name} cannot be resized: {error}.", advice
                    ) from None
                rows.skipped.append(f"a record of {self.name}: {error}")
        strings = BytesArray.from_list(payloads)
        return SourceRows(frames=_core.frame_payloads(strings.data, strings.offsets), skipped=rows.skipped)

    def _record(self, payload: bytes) -> bytes:
        options, sides = self._options, dict[bytes, Change]()

        def shrink(name: str, spec: Image | Mask, data: bytes) -> bytes:
            if not data:  # It stands for no picture.
                return data
            upright = isinstance(spec, Image) and spec.upright
            is_mask = isinstance(spec, Mask) or (data[:2] != b"\xff\xd8" and bool(_MASK_NAME.search(name)))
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
            key_bytes(name): functools.partial(_within, (1, 1), functools.partial(shrink, name, spec))
            for name, spec in self._pictures.items()
        }
        return _with_features(_with_features(payload, changes), sides)


def _at_size(spec: Spec, size: tuple[int, int] | None) -> Spec:
    if (inner := codec_of(spec).inner) is not None and inner.item.media:
        return (Sequence if isinstance(spec, Sequence) else VarLen)(_at_size(inner.spec, size))
    return dataclasses.replace(spec, size=size) if isinstance(spec, Image | Mask) else spec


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
        size = (
            number()
            if tag & 7 == _DELIMITED
            else 0 * number()
            if tag & 7 == _VARINT
            else {1: 8, 5: 4}.get(tag & 7)
        )
        if size is None or at + size > len(message):
            raise BadImage("its record is not a valid Example")
        at += size
        yield tag, message[start:at], message[at - size : at]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
