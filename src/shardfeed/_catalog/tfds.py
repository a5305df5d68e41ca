"""What a TensorFlow Datasets folder says about its shards."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._base.errors import SourceError, UsageError, listing, warn
from .._base.stored import load_json, stored_count
from .._schema.codec import codec_of
from .._schema.dtypes import key_name
from .._schema.infer import RecordSurvey
from .._schema.specs import Fixed, Schema, Spec, stored_keys
from .._storage.files import File, Store, join
from .tfds_features import TfdsFeature, read_features

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_PART = re.compile(r"([\w-]+)(?:\[([^\]]+)\])?")
_BOUND = re.compile(r"(?:(-?\d[\d_]*)(shard)?|(-?[\d.]+)%)?")


class TfdsShard(NamedTuple):
    """One shard, as dataset_info.json lists it."""

    name: str  # Its path in the folder.
    records: int


@dataclass(frozen=True)
class TfdsInfo:
    """What dataset_info.json, features.json and the files of labels say."""

    splits: dict[str, list[TfdsShard]]
    features: list[TfdsFeature]
    class_names: dict[str, tuple[str, ...]]

    @property
    def split_by_shard(self) -> dict[str, str]:
        return {shard.name: split for split, shards in self.splits.items() for shard in shards}

    def split_of(self, file_name: str) -> str | None:
        """Return a shard's split by its name alone, for files that were renamed or fetched in another way."""
        stem = file_name.partition(".tfrecord")[0]
        known = [split for split in self.splits if stem.endswith(f"-{split}") or stem == split]
        return max(known, key=len, default=None)

    def schema(self, survey: RecordSurvey, where: str) -> Schema:
        """Return the inferred schema, with TFDS's own features in place of the keys that store them."""
        schema = survey.schema()
        as_stored = []
        for feature in self.features:
            name, spec = feature.name, feature.spec
            if spec == Fixed(str) and survey.records and not survey.is_always_there(name):
                spec = Fixed(str, default="")  # features.json does not say that a Text is optional.
            if spec is not None and (not survey.records or _bears_out(survey, name, spec)):
                for key in stored_keys(name, spec):
                    schema.pop(key, None)
                schema[name] = spec
            if schema.get(name) is not spec or spec is None or feature.is_custom:
                as_stored.append(f"{name!r} ({feature.python_class})")
        if as_stored:
            warn(
                f"These features in {where} are given as they are stored, which may not be as TFDS decodes "
                f"them: {listing(as_stored)}."
            )
        return dict(sorted(schema.items()))

    def _parts(self, choice: str) -> list[tuple[str, str]]:
        """Return each split in a choice such as `train[:90%]+test`, with its slice or else an empty string."""
        parts = self.splits if choice == "all" and "all" not in self.splits else choice.split("+")
        found = []
        for part in parts:
            match = _PART.fullmatch(part.strip())
            found.append((match[1], match[2] or "") if match else (part, ""))
        return found

    def split_names(self, choice: str) -> list[str]:
        return [name for name, _ in self._parts(choice)]

    def pieces(self, choice: str) -> Iterator[tuple[TfdsShard, range | None]]:
        """Yield each shard that the choice needs, and for a slice which of its records."""
        for name, text in self._parts(choice):
            starts = [0, *itertools.accumulate(shard.records for shard in self.splits[name])]
            first, end = _bounds(text, starts) if text else (0, 0)
            if text and first >= end:
                raise UsageError(f"{name}[{text}] holds none of the split's {starts[-1]:,} records.")
            for shard, start in zip(self.splits[name], starts, strict=False):
                kept = range(max(first - start, 0), min(end - start, shard.records))
                if kept or not text:
                    yield shard, kept if text else None


def _bounds(text: str, starts: list[int]) -> tuple[int, int]:
    """Return the first record of a slice and the one after its last. `starts` has the first record of each shard.

    A slice counts records, hundredths rounded to the nearest record, or shards.
    """
    total = starts[-1]
    bounds = [_BOUND.fullmatch(bound) for bound in text.split(":")]
    given = [bound for bound in bounds if bound and bound[0]]
    unit = next((unit for unit in ("%", "shard") if unit in text), "")
    advice = "Write it as [:1000], [10%:20%], [-5%:] or [:2shard]."
    if None in bounds or not given or len(bounds) > 2 or (len(bounds) == 1 and unit != "shard"):
        raise UsageError(f"[{text}] is not a slice of a split.", advice)
    try:
        numbers = [float(bound[1] or bound[3]) if bound and bound[0] else None for bound in bounds]
    except ValueError:
        raise UsageError(f"[{text}] is not a slice of a split.", advice) from None
    most = {"": total, "%": 100, "shard": len(starts) - 1}[unit]
    if len(numbers) == 1:  # [2shard] is [2shard:3shard], and [-1shard] runs to the end.
        shard = numbers[0] or 0
        numbers.append(None if shard == -1 else shard + 1)
    if any(abs(number or 0) > most for number in numbers):
        raise UsageError(f"[{text}] reaches past the end of the split, which is at {most:,}{unit}.")
    to_place = (lambda percent: round(percent * total / 100)) if unit == "%" else int
    places = [None if number is None else to_place(number) for number in numbers]
    span = range(most if unit == "shard" else total)[places[0] : places[1]]
    return (starts[span.start], starts[span.stop]) if unit == "shard" else (span.start, span.stop)


def _bears_out(survey: RecordSurvey, name: str, spec: Spec) -> bool:
    """Whether the records hold what the description says."""
    codec = codec_of(spec)
    for request in codec.requests(name, {}):
        key = key_name(request.key)
        facts = survey.facts.get((key, False))
        if facts is not None and facts.longest_row and facts.kind != request.kind:
            return False
        there = facts is not None if codec.stored_shape is None else survey.is_always_there(key)
        if not there and codec.default is None:
            return False
    return True


def read_tfds(store: Store, folder: str, described: File) -> TfdsInfo | None:
    """Read a TFDS folder's description. Return None if it is not TFDS's, as Hugging Face uses the same file name."""
    path = described.path
    try:
        info = load_json(described.read(0, described.size))
        if not isinstance(info.get("splits"), list):
            return None
        file_format = info.get("fileFormat", "tfrecord")
        if file_format != "tfrecord":
            problem = f"{folder} is a TFDS dataset in the {file_format} format."
            raise SourceError(problem, "Prepare it again with file_format='tfrecord'.")
        splits = {split["name"]: _shards(info.get("name", ""), split) for split in info["splits"]}
        path = join(folder, "features.json")
        text = store.read_whole(path)
        features = list(read_features(load_json(text))) if text else []
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise SourceError(f"Cannot understand {path} ({error!r}).", "Fetch it again.") from None
    class_names = {}
    for feature in features:
        labels = store.read_whole(join(folder, feature.labels_file)) if feature.labels_file else None
        if labels:
            lines = labels.decode("utf-8-sig", "replace").split("\n")
            class_names[feature.name] = tuple(filter(None, map(str.strip, lines)))
    return TfdsInfo(splits, features, class_names)


def _shards(dataset: str, split: dict[str, Any]) -> list[TfdsShard]:
    lengths = [
        stored_count("a shard's length", int(length), 2**48) for length in split.get("shardLengths", ())
    ]
    shards = []
    total = f"{len(lengths):05d}"
    parts = {"DATASET": dataset, "SPLIT": split["name"], "FILEFORMAT": "tfrecord", "NUM_SHARDS": total}
    for number, records in enumerate(lengths):
        index = f"{number:0{len(total)}d}"
        parts |= {"SHARD_INDEX": index, "SHARD_X_OF_Y": f"{index}-of-{total}"}
        name = split.get("filepathTemplate") or _TEMPLATE
        for variable, text in parts.items():
            name = name.replace(f"{{{variable}}}", text)
        shards.append(TfdsShard(name, records))
    return shards
