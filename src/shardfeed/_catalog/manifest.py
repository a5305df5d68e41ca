"""`shardfeed.json`, and the names of the files beside it. docs/format.md describes them."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from .. import _core
from .._base.errors import SourceError
from .._base.magic import format_of
from .._base.stored import load_json, stored_count
from .._schema.codec import codec_of
from .._schema.spec import Spec, for_each_feature
from .._schema.specs import Schema, spec_from_json, spec_to_json
from .._schema.specs.media import upright_by_default
from .._storage.files import MANIFEST as MANIFEST
from .._tfrecord.scan import MOST_INFLATION
from .._tfrecord.shard import ShardEntry
from .._tfrecord.walk import FRAMING_BYTES
from .versions import needs_format_2, with_roles_of_format_1

WORK_FOLDER = ".shardfeed-unfinished"
FORMAT_VERSION = 2
OWN_FILE = re.compile(r"part-\d{5,}\.(tfrecord|tfrecord\.gz|index)")


class JoinedParts(NamedTuple):
    """The Writers whose parts made a dataset's last change, so that one that is run again can be recognised."""

    digests: tuple[str, ...]  # A hash of each one's records.
    last: int  # The one that joined them.
    run: str | None
    early: tuple[int, ...]  # The parts that had closed before another began, and so may be a crashed run's.


@dataclass(frozen=True)
class Manifest:
    """All that `shardfeed.json` says of a dataset."""

    schema: Schema
    shards: list[ShardEntry] = field(default_factory=list)
    compression: str | None = None
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    shuffled: bool = False
    opaque: str | None = None  # What the records are, if they are not Examples.
    sampled: bool = False  # The schema was inferred from a sample, so records may hold more.
    earlier: tuple[int, ...] = ()  # How many shards it had before each append.
    foreign: bool = False  # Its records are other people's, so their pictures are read as they are stored.
    overlapping: bool = False  # Several of its records were made from one record of another dataset.
    made_from: tuple[str, ...] = ()  # The recipe of each conversion and append that had a known one.
    parts: JoinedParts | None = None

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def files(self) -> list[str]:
        return [name for shard in self.shards for name in shard.files]

    def entry_named(self, name: str) -> ShardEntry | None:
        """Return the entry of the shard with this file name, if there is one. Its number is its place."""
        number = int(name.removeprefix("part-").partition(".")[0]) if OWN_FILE.fullmatch(name) else -1
        return next((shard for shard in self.shards[number : number + 1] if shard.name == name), None)

    def to_bytes(self) -> bytes:
        specs = for_each_feature(
            lambda spec: spec_to_json(upright_by_default(spec, not self.foreign)), self.schema
        )
        content: dict[str, Any] = {
            "format_version": FORMAT_VERSION if needs_format_2(self.schema) else 1,
            "records": self.records,
            "compression": self.compression,
            "shuffled": self.shuffled,
            "opaque": self.opaque,
            "sampled": self.sampled,
            "schema": [{"name": name, **fields} for name, fields in specs.items()],
            "class_names": {name: list(names) for name, names in self.class_names.items()},
            "shards": [vars(shard) for shard in self.shards],
        }
        if self.earlier:
            content["earlier"] = list(self.earlier)
        if self.foreign and any(
            codec_of(spec).dtype is bytes or codec_of(spec).item.media for spec in self.schema.values()
        ):
            content["foreign"] = True
        if self.overlapping:
            content["overlapping"] = True
        if self.made_from:
            content["made_from"] = list(self.made_from)
        if self.parts:
            content["parts"] = self.parts._asdict()
        return json.dumps({**content, "crc32c": _checksum(content)}, indent=1).encode() + b"\n"

    @classmethod
    def from_bytes(cls, text: bytes, path: str) -> Manifest:
        try:
            content = load_json(text)
            version = content["format_version"]
            if version > FORMAT_VERSION:
                raise SourceError(
                    f"{path} has format version {version}, and this shardfeed reads up to {FORMAT_VERSION}.",
                    "Upgrade shardfeed.",
                )
            if content.pop("crc32c") != _checksum(content):
                raise ValueError("it fails its checksum")
            shards = [ShardEntry(**shard) for shard in content["shards"]]
            if not all(OWN_FILE.fullmatch(name) for shard in shards for name in shard.files):
                raise ValueError("it names a file that is not a shard")
            schema = {fields.pop("name"): _shared_spec(json.dumps(fields)) for fields in content["schema"]}
            if version == 1:
                schema = with_roles_of_format_1(schema)
            class_names = {name: tuple(names) for name, names in content["class_names"].items()}
            flags = {key: content[key] for key in ("shuffled", "opaque", "sampled")}
            flags |= {key: bool(content.get(key)) for key in ("foreign", "overlapping")}
            flags["made_from"] = tuple(map(str, content.get("made_from", ())))
            if parts := content.get("parts"):
                flags["parts"] = JoinedParts(
                    tuple(parts["digests"]), parts["last"], parts["run"], tuple(parts["early"])
                )
            earlier = tuple(stored_count("earlier", n, len(shards)) for n in content.get("earlier", ()))
            manifest = cls(schema, shards, content["compression"], class_names, **flags, earlier=earlier)
            _expect_possible(manifest, stored_count("records", content["records"]))
            return manifest
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            lfs = format_of(text) == "lfs"
            problem = "it is a Git LFS pointer: run `git lfs pull`" if lfs else f"{error}"
            raise SourceError(
                f"{path} is damaged or was edited ({problem}).",
                "Restore it, or move it away to open the shards as plain TFRecords.",
            ) from None


@functools.lru_cache(256)
def _shared_spec(text: str) -> Spec:
    """Make a spec from its JSON, just once. Most features of a wide table share one, and specs are slow to make."""
    return spec_from_json(json.loads(text))


def _expect_possible(manifest: Manifest, records: int) -> None:
    """Raise `ValueError` if no dataset can be so. A checksum does not stop a deliberate edit, or a faulty program."""
    if manifest.compression not in (None, "gzip"):
        raise ValueError(f"its compression is {manifest.compression!r:.40}")
    for shard in manifest.shards:
        size = stored_count("file_bytes", shard.file_bytes)
        most = size * MOST_INFLATION if manifest.compression else size
        inflated = stored_count("data_bytes", shard.data_bytes, most)
        count = stored_count("records", shard.records, inflated // FRAMING_BYTES)
        frame = stored_count("frame_bytes", shard.frame_bytes)
        stored_count("crc32c", shard.crc32c, 2**32 - 1)
        stored_count("data_crc32c", shard.data_crc32c, 2**32 - 1)
        if not re.fullmatch("([0-9a-f]{16})?", shard.ending):
            raise ValueError(f"the ending of {shard.name} is not 8 bytes in hex")
        if (inflated and not count) or (frame and frame * count != inflated):
            raise ValueError(f"{count:,} records cannot fill the {inflated:,} bytes of {shard.name}")
    if records != manifest.records or len({shard.name for shard in manifest.shards}) < len(manifest.shards):
        raise ValueError(f"its shards do not add up to its {records:,} records")
    if not all(type(name) is str for name in [*manifest.schema, *chain(*manifest.class_names.values())]):
        raise ValueError("a name in it is not text")


def _checksum(content: dict[str, Any]) -> int:
    """Return a CRC of the values and not of the text, so that other line ends or indents do no harm."""
    return _core.crc32c(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
