"""Tars in the WebDataset layout: members that share a name up to its first dot are one record."""

from __future__ import annotations

import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays import offsets_of, row_of
from .._base.errors import SchemaError, SourceError, listing
from .._base.progress import Progress
from .._base.threads import raise_if_stopped, run_in_order
from .._schema.codec import codec_of
from .._schema.specs import Audio, Fixed, Image, Spec, VarLen, spec_for
from .._storage.files import File
from .._storage.names import is_note
from .base import JOB_BYTES, Source, SourceContext, SourceRows, fingerprint_of, reading
from .builder import Builder
from .declared import Declared
from .images.names import named_as_image, named_as_sound
from .kinds import ABSENT, Kind, record_value
from .tar_members import KeyRuns, TarMember, is_plain, neighbours, read_samples, scattered

# WebDataset's conventions say what a member holds, by its extension.
_NUMBERS = ("cls", "cls2", "class", "index", "inx", "id")
_TEXTS = ("txt", "text", "transcript", "json", "jsn")
_ROWS_BETWEEN_ENTRIES = 256
_MOST_EXTENSIONS = 1000
# These are rough sizes, in bytes: of a record's objects in memory, and of a feature's key and lengths once stored.
_RECORD_OVERHEAD, _FEATURE_OVERHEAD = 256, 32

KeyedMembers = tuple[str, dict[str, bytes]]


@dataclass
class _TarSurvey:
    """What a first pass has learnt of one tar."""

    rows: int = 0
    size: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # Of each extension.
    # The key of the first record with each set of extensions.
    first_keys: dict[frozenset[str], str] = field(default_factory=dict)
    arrays: dict[str, Kind] = field(default_factory=dict)  # Of the .npy members.
    named: set[str] = field(default_factory=set)  # Extensions such as `cls` whose first member is no number.
    # Where every `_ROWS_BETWEEN_ENTRIES`th record starts, unless the tar is compressed.
    entry_points: list[int] = field(default_factory=list)
    records: list[list[TarMember]] | None = None  # Only where a record's members are not neighbours.


class TarSource(Source):
    """Tars as a source, with the feature `__key__` and one for each extension. It keeps its place between jobs."""

    naming_feature = "__key__"

    def __init__(self, name: str, files: Sequence[File], context: SourceContext) -> None:
        self.name, self._files, self._surveys = name, files, list[_TarSurvey]()
        with Progress("Surveying", sum(file.size for file in files), "bytes", context.progress) as bar:
            jobs = (functools.partial(_survey, file) for file in files)
            keys = KeyRuns()
            for file, (survey, its_keys) in zip(files, run_in_order(jobs, context.threads), strict=True):
                self._surveys.append(survey)
                keys.extend(its_keys)
                bar.advance(file.size)
        for place, halves in {"tars": keys.halves(), "folders": keys.halves_by_name()}.items():
            if halves:
                problem = f"In {name}, a key's .{halves[0]} and .{halves[1]} members lie apart, in different {place}."
                raise SourceError(problem, "Unpack them into one folder, and pack that with tar --sort=name.")
        self._first_rows = offsets_of([survey.rows for survey in self._surveys])
        self.rows, self.fingerprint = int(self._first_rows[-1]), fingerprint_of(files)
        counts = sum((survey.counts for survey in self._surveys), Counter[str]())
        if not counts or "__key__" in counts:
            raise SourceError(
                f"{name} holds no members that are named KEY.EXTENSION.", "Unpack it, and convert that."
            )
        _refuse_dotted_names(counts, self.rows, name)
        for file, survey in zip(files, self._surveys, strict=True):
            _refuse_side_file(survey, file.path)
        self._named = set().union(*(survey.named for survey in self._surveys))
        self.schema = {"__key__": spec_for(str)}
        self.schema |= {ext: self._spec(ext, count == self.rows) for ext, count in counts.items()}
        wanted = {ext: spec for ext, spec in self.schema.items() if ext in (context.select or self.schema)}
        # Files are plain bytes here. The conversion checks them, by the specs that they end up with.
        self._declared = Declared(
            features={ext: _as_bytes(spec) for ext, spec in wanted.items()}
        ).for_writing()
        self._paused: tuple[int, Iterator[KeyedMembers]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_paused": None}

    def _spec(self, extension: str, always: bool) -> Spec:
        last = extension.rpartition(".")[2]
        if named_as_image(f".{last}") or named_as_sound(f".{last}"):
            media = Image() if named_as_image(f".{last}") else Audio()
            return media if always else VarLen(media)
        kinds = [survey.arrays[extension] for survey in self._surveys if extension in survey.arrays]
        is_text = last in _TEXTS or extension in self._named
        plain = Kind(bytes)
        if is_text:
            plain = Kind(str)
        elif last in _NUMBERS:
            plain = Kind(np.dtype("int64"))
        with reading(f"the .{extension} arrays in {self.name}"):
            kind = functools.reduce(Kind.merged, kinds or [plain], Kind() if always else ABSENT)
        return kind.unwritten().spec(extension)

    def record_bytes(self) -> float:
        return sum(survey.size for survey in self._surveys) / self.rows

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        paused, self._paused = self._paused, None
        samples = paused[1] if paused is not None and paused[0] == start else self._samples_from(start)
        held: list[KeyedMembers] = []
        size = 0
        for sample in itertools.islice(samples, stop - start):
            held.append(sample)
            size += _RECORD_OVERHEAD + sum(map(len, sample[1].values()))
            if size >= JOB_BYTES:
                yield functools.partial(self._rows, held)
                held, size = [], 0
        self._paused = stop, samples
        if held:
            yield functools.partial(self._rows, held)

    def _samples_from(self, row: int) -> Iterator[KeyedMembers]:
        for number in range(row_of(self._first_rows, row), len(self._files)):
            file, survey = self._files[number], self._surveys[number]
            skip = max(row - int(self._first_rows[number]), 0)
            wanted = self._declared.features.__contains__
            if survey.records is not None:
                samples = read_samples(file, survey.records[skip:], wanted)
            else:
                entry = skip // _ROWS_BETWEEN_ENTRIES if survey.entry_points else 0
                samples = neighbours(file, survey.entry_points[entry] if entry else 0, wanted)
                samples = itertools.islice(samples, skip - entry * _ROWS_BETWEEN_ENTRIES, None)
            yield from ((key, members) for key, _, _, members in samples)

    def _rows(self, samples: list[KeyedMembers]) -> SourceRows:
        builder = Builder(self._declared)
        for key, members in samples:
            wanted = members.keys() & self._declared.features.keys()
            try:
                builder.add(
                    {"__key__": key, **{ext: _value(ext, members[ext], self._named) for ext in wanted}}
                )
            except (ValueError, SchemaError) as error:
                advice = "Mend it, or leave that member out with select= (--select)."
                raise SourceError(f"{key!r} in {self.name} cannot be stored: {error}", advice) from None
        return builder.take()


def _as_bytes(spec: Spec) -> Spec:
    codec = codec_of(spec)
    if not codec.item.media:
        return spec
    return VarLen(bytes) if codec.inner else Fixed(bytes)


def _value(extension: str, data: bytes, named: Container[str] = ()) -> Any:
    if extension in named:
        return data.decode("utf-8-sig").strip()
    last = extension.rpartition(".")[2]
    if last == "npy":
        return np.load(io.BytesIO(data), allow_pickle=False)
    if last in _NUMBERS:
        return int(data.decode("utf-8-sig"))
    return data.decode("utf-8-sig") if last in _TEXTS else data


def _is_array(extension: str) -> bool:
    return extension.rpartition(".")[2] == "npy"


def _survey(file: File) -> tuple[_TarSurvey, KeyRuns]:
    """Go through a tar once, or twice if its records' members turn out to be scattered."""
    survey, keys = _surveyed(file, None)
    if (halves := keys.halves()) is None:
        return survey, keys
    if not is_plain(file):
        problem = f"In {file.path}, a record's .{halves[0]} and .{halves[1]} members lie apart."
        raise SourceError(problem, "Decompress the tar, or pack it again with tar --sort=name.")
    return _surveyed(file, scattered(file))


def _surveyed(file: File, records: list[list[TarMember]] | None) -> tuple[_TarSurvey, KeyRuns]:
    survey = _TarSurvey(records=records)
    keys = KeyRuns()
    can_be_entered = records is None and is_plain(file)

    def wanted(extension: str) -> bool:
        return _is_array(extension) or (extension not in survey.counts and _is_number(extension))

    samples = neighbours(file, 0, wanted) if records is None else read_samples(file, records, wanted)
    for key, offset, stored, members in samples:
        if can_be_entered and survey.rows % _ROWS_BETWEEN_ENTRIES == 0:
            survey.entry_points.append(offset)
        survey.rows += 1
        survey.size += stored + len(key) + _FEATURE_OVERHEAD * (len(members) + 1)
        keys.add(key, members)
        survey.first_keys.setdefault(frozenset(members), key)
        for extension in filter(wanted, members):
            if _is_array(extension):
                with reading(f"{key}.{extension} in {file.path}"):
                    _, kind = record_value(_value(extension, members[extension]))
                    survey.arrays[extension] = survey.arrays.get(extension, kind).merged(kind)
            elif not re.fullmatch(rb"(\xef\xbb\xbf)?\s*[-+.0-9]*\s*", members[extension]):
                survey.named.add(extension)
        survey.counts.update(members.keys())
        if len(survey.counts) > _MOST_EXTENSIONS:
            _refuse_dotted_names(survey.counts, survey.rows, file.path)
        raise_if_stopped()
    return survey, keys


def _is_number(extension: str) -> bool:
    return extension.rpartition(".")[2] in _NUMBERS


def _refuse_side_file(survey: _TarSurvey, where: str) -> None:
    """Refuse a file such as `labels.csv` among pictures. It would be a record, and leave a gap in every feature."""
    if max(survey.counts.values(), default=0) <= 1:
        return
    for extensions, key in survey.first_keys.items():
        if all(survey.counts[one] == 1 and is_note(f".{one}") for one in extensions):
            raise SourceError(
                f"'{key}.{min(extensions)}' in {where} is like no other member, so it is part of no record.",
                "Remove it, or unpack the tar and convert the folder.",
            )


def _refuse_dotted_names(counts: Counter[str], rows: int, where: str) -> None:
    """Refuse names such as `hen.7.jpg`, which would be the feature `7.jpg` of a record `hen`.

    Real features with dots recur, and stand beside one without.
    """
    odd = [
        ext for ext, count in counts.items() if "." in ext and (count == 1 or ext.partition(".")[0].isdigit())
    ]
    has_plain = any("." not in ext and count == rows for ext, count in counts.items())
    is_per_file = len(odd) > 1 and len(odd) >= rows and (rows > 1 or odd[0][0].isdigit()) and not has_plain
    if is_per_file or len(counts) > _MOST_EXTENSIONS:
        raise SourceError(
            f"The names in {where} hold dots. In WebDataset a record's name ends at the first dot, so each of "
            f"{listing(odd or counts, 3)} would be a feature.",
            "Unpack it and convert the folder, or rename the members without those dots.",
        )
