"""`--size` for pictures inside records: a transform of the features that it concerns, which the core writes back.

All else in a record keeps its bytes, whether or not the schema knows of it.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from .. import _core
from .._arrays import Array, Batch, RaggedArray
from .._base.errors import SchemaError, SourceError, UsageError
from .._base.magic import format_of
from .._catalog.manifest import MANIFEST
from .._dataset.pictures import media_in
from .._schema.codec import codec_of
from .._schema.decode import first_files
from .._schema.dtypes import INT64, key_bytes
from .._schema.encode import encode
from .._schema.parse import BatchParser
from .._schema.roles import as_drawn, follower_in, unclear_picture
from .._schema.specs import Boxes, Fixed, Image, Mask, Schema, Sequence, Spec, VarLen, read_as, spec_for
from .._sources.images.names import named_as_image
from .._sources.media import holds_ids, is_named_as_mask
from .._storage.files import StorageOptions, join
from .._storage.listing import list_path
from .._storage.names import is_note
from .._storage.paths import places
from .._tfrecord.sniff import sniff
from .encoder import Encoder
from .resizing import Resizing

_PLACE_NAME = re.compile(
    r"(?<![a-z])(b?box(es)?|keypoints?|landmarks?|polygons?|[xy]_?(min|max))(_[xywh]{2,4})?$", re.IGNORECASE
)
_SAMPLE_ROWS = 16


def holds_records(path: str, storage_options: StorageOptions) -> bool:
    """Say whether a path holds records or tables with pictures inside, rather than pictures or a list of them."""
    store, path = next(places(path, storage_options))
    if (file := store.file(path)) is None:
        if "*" not in path and store.file(join(path, MANIFEST)) is not None:
            return True
        found = list_path(store, path)
        candidates = (found.find(name) for name in found.names if not is_note(name))
        file = next(filter(None, candidates), None)
    if file is None or not file.size or named_as_image(file.name):
        return False
    tables = "parquet", "arrow", "arrow_stream", "tar"
    return format_of(file.read(0, 512)) in tables or bool(sniff(file).is_tfrecord)


@dataclass(frozen=True)
class Shrunk:
    """A source whose pictures are resized as it is converted.

    `size` is what they are stretched to or, with `keep_aspect`, what they just cover.
    """

    given: object = field(repr=False)
    size: tuple[int, int]
    keep_aspect: bool = False
    quality: int = 95
    on_error: str = "raise"

    def __post_init__(self) -> None:
        if not 0 < self.quality <= 100:
            raise UsageError(f"--quality must be from 1 to 100, not {self.quality}.")

    def apply(self, encoder: Encoder, declared: Schema) -> None:
        """Make the encoder resize its records. That happens last, when casts and classes have been applied."""
        source, schema = encoder.source, as_drawn(encoder.schema)
        # Beside a --transform, the declared specs have not reached the source.
        for name in filter(lambda name: follower_in(declared[name]), declared.keys() & schema.keys()):
            schema[name] = read_as(name, schema[name], declared[name], source.name)
        files = _file_specs(encoder, schema)
        pictures = [name for name, spec in files.items() if isinstance(spec, Image)]
        with_boxes = [name for name, spec in schema.items() if _holds_pixel_boxes(spec)]
        boxes = {name: (schema[name], _picture_of(name, schema, pictures)) for name in with_boxes}
        sides = _sides(schema, pictures)
        places = _unexplained_places(schema, {*declared, *files}, source.name)
        resizing = Resizing(self.size, self.keep_aspect, self.quality, files, boxes, sides, places)

        size = None if self.keep_aspect else self.size
        scaled: Schema = {}
        for name, (spec, picture) in boxes.items():
            scaled[name] = _scaled_spec(spec, size if isinstance(schema[picture], Image) else None)
        encoder.schema = {name: codec_of(spec).resized(size) for name, spec in schema.items()} | scaled

        # Files and sides go as lists, so that records which lack one, or have several, need no case of their own.
        lists: Schema = dict.fromkeys(files, VarLen(bytes)) | dict.fromkeys(sides, VarLen("int64"))
        read = lists | {name: _as_lists(name, schema[name]) for name in files}
        read |= {name: schema[name] for name in [*boxes, *places]}
        encoder.rewrite = _Rewrite(resizing, read, lists | scaled, source.name, self.on_error == "skip")


def _file_specs(encoder: Encoder, schema: Schema) -> dict[str, Image | Mask]:
    """Give the spec that each feature with pictures is read by. For plain bytes, the first records tell."""
    source = encoder.source
    first = next(encoder.run([range(min(source.rows, _SAMPLE_ROWS))], None, 0), None)
    sample = BatchParser(schema, schema, strict=False).parse(first.frames) if first else {}
    files: dict[str, Image | Mask] = {}
    for name, spec in media_in(schema, sample).items():
        if not codec_of(schema[name]).item.media:
            is_mask = holds_ids(name, first_files(sample[name]).values())
            upright = not source.foreign
            files[name] = Mask(upright=upright) if is_mask else Image(upright=upright)
        elif isinstance(spec, Image | Mask):
            is_mask = is_named_as_mask(name) and holds_ids(name, first_files(sample.get(name)).values())
            files[name] = Mask(upright=spec.upright) if is_mask else spec
        elif codec_of(spec).media == "picture":
            files[name] = Image(upright=False)
    if not files:
        raise UsageError(f"--size resizes encoded pictures, and no feature of {source.name} holds any.")
    return files


def _as_lists(name: str, spec: Spec) -> Spec:
    """Give the spec that gives each record's files in a list, however many it has."""
    codec = codec_of(spec)
    if codec.form != "steps":
        return VarLen(bytes)
    if codec.inner is None or codec.inner.stored_shape != ():
        raise UsageError(f"--size needs one picture in each step of {name!r}.", "Leave it out with --select.")
    return Sequence(Fixed(bytes))


def _holds_pixel_boxes(spec: Spec) -> bool:
    boxes = follower_in(spec)
    return isinstance(boxes, Boxes) and boxes.units != "fractions"


def _picture_of(name: str, schema: Schema, pictures: list[str]) -> str:
    """Name the picture that the boxes `name` lie on."""
    boxes = schema[name]
    if not isinstance(boxes, Boxes) or not codec_of(boxes).plain or codec_of(boxes).shape is None:
        raise UsageError(f"--size cannot write {name!r}, which is {boxes!r}.", "Leave it out with --select.")
    if boxes.of is None and len(pictures) > 1:
        raise unclear_picture(name, boxes, pictures)
    if not pictures or boxes.of not in (None, *pictures):
        raise UsageError(f"--size needs the picture that {name!r} lies on.", "Add it to --select.")
    return boxes.of or pictures[0]


def _scaled_spec(spec: Spec, size: tuple[int, int] | None) -> Spec:
    """Give the spec of boxes once they are scaled, which turns whole numbers into floats."""
    codec = codec_of(spec)
    assert isinstance(spec, Boxes) and codec.shape is not None
    dtype = "float64" if codec.dtype == np.float64 else "float32"
    return replace(spec, stored=spec_for(dtype, codec.shape, *codec.shape_keys), drawn_at=size)


def _sides(schema: Schema, pictures: list[str]) -> dict[str, tuple[str, int]]:
    """Give the `height` and `width` beside each picture, with that picture and their axis."""
    sides: dict[str, tuple[str, int]] = {}
    for picture in pictures:
        for axis, word in enumerate(("height", "width")):
            name = picture[: picture.rfind("/") + 1] + word
            codec = codec_of(schema[name]) if name in schema else None
            if codec is not None and codec.kind == INT64 and codec.form == "values":
                sides.setdefault(name, (picture, axis))
    return sides


def _unexplained_places(schema: Schema, explained: Collection[str], where: str) -> tuple[str, ...]:
    """Give the numbers that are named as places on a picture, and whose spec does not say how they would follow it."""
    places = []
    for name, spec in schema.items():
        codec = codec_of(spec)
        is_numbers = not isinstance(codec.dtype, type) and codec.layout != "sparse" and not codec.item.media
        follower = follower_in(spec)
        if name in explained or isinstance(follower, Boxes) or not is_numbers:
            continue
        if _PLACE_NAME.search(name):
            places.append(name)
        elif follower or (is_named_as_mask(name) and len(codec.shape or ()) > 1):
            raise SchemaError(
                f"{name!r} in {where} looks like a mask in an array, which --size would leave at its old size.",
                f"Use --transform with T.Resize(masks={name!r}). "
                f'To keep it as it is, add --feature "{name}={getattr(follower, "stored", spec)!r}".',
            )
    return tuple(places)


@dataclass(frozen=True)
class _Rewrite:
    """A `Resizing` that takes and gives records. It adds the reason for each row that it leaves out to `skipped`."""

    resizing: Resizing
    read: Schema
    written: Schema
    where: str
    skips: bool

    def __call__(self, frames: _core.Frames, skipped: list[str]) -> _core.Frames:
        faults: dict[int, str] = {}
        changes = self.resizing(BatchParser(self.read, self.read, strict=False).parse(frames), faults)
        if faults and not self.skips:
            advice = "`shardfeed verify --decode` lists all such, and --on-error skip leaves them out."
            raise SourceError(f"A picture in {self.where} cannot be resized: {faults[min(faults)]}.", advice)
        skipped += [f"a record of {self.where}: {faults[row]}" for row in sorted(faults)]
        lists = [key_bytes(name) for name in changes if codec_of(self.read[name]).form == "steps"]
        frames = frames.with_features(
            encode(self.written, changes, _present(changes, self.written), len(frames)), lists
        )
        return frames.take(np.setdiff1d(np.arange(len(frames)), list(faults))) if faults else frames


def _present(columns: Batch, written: Schema) -> dict[str, Array]:
    """Mark the records in which each feature is replaced.

    A feature with no values in a record stays as it was there. Boxes do not, as their type may have changed.
    """
    lists = {name: one for name, one in columns.items() if not isinstance(written[name], Boxes)}
    return {name: np.diff(one.offsets) > 0 for name, one in lists.items() if isinstance(one, RaggedArray)}
