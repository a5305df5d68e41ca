"""Tars in the WebDataset layout: neighbouring members that share a name up to its first dot are one record."""

from __future__ import annotations

import functools
import io
import itertools
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays import offsets_of, row_of
from .._base.errors import SchemaError, SourceError
from .._base.magic import format_of
from .._base.progress import Progress
from .._base.threads import raise_if_stopped, run_in_order
from .._schema.codec import codec_of
from .._schema.specs import Audio, Fixed, Image, Spec, VarLen, spec_for
from .._storage.files import File
from .._storage.names import is_litter
from .base import JOB_BYTES, Source, SourceContext, SourceRows, fingerprint_of, reading
from .builder import Builder, too_large
from .declared import Declared
from .images.names import named_as_image, named_as_sound
from .kinds import ABSENT, Kind, record_value

_NUMBERS = ("cls", "cls2", "class", "index", "inx", "id")
_TEXTS = ("txt", "text", "transcript", "json", "jsn")
_MARK_ROWS = 256

Sample = tuple[str, dict[str, bytes]]


class _Survey(NamedTuple):
    rows: int
    size: int
    counts: Counter[str]  # Of each extension.
    arrays: dict[str, Kind]  # Of the .npy members.
    marks: list[int]  # Where every `_MARK_ROWS`th record starts, unless the tar is compressed.


class TarSource(Source):
    naming_feature = "__key__"

    def __init__(self, name: str, files: Sequence[File], context: SourceContext) -> None:
        self.name, self._files, self._surveys = name, files, list[_Survey]()
        with Progress("Surveying", sum(file.size for file in files), "bytes", context.progress) as bar:
            jobs = (functools.partial(_survey, file) for file in files)
            for file, survey in zip(files, run_in_order(jobs, context.threads), strict=True):
                self._surveys.append(survey)
                bar.advance(file.size)
        self._first_rows = offsets_of([survey.rows for survey in self._surveys])
        self.rows, self.fingerprint = int(self._first_rows[-1]), fingerprint_of(files)
        counts = sum((survey.counts for survey in self._surveys), Counter[str]())
        if not counts or "__key__" in counts:
            raise SourceError(
                f"{name} holds no members that are named KEY.EXTENSION.", "Unpack it, and convert that."
            )
        self.schema = {"__key__": spec_for(str)}
        self.schema |= {ext: self._spec(ext, count == self.rows) for ext, count in counts.items()}
        wanted = {ext: spec for ext, spec in self.schema.items() if ext in (context.select or self.schema)}
        # Files are plain bytes here. The conversion checks them, by the specs that they end up with.
        self._declared = Declared(
            features={ext: _as_bytes(spec) for ext, spec in wanted.items()}
        ).for_writing()
        self._place: tuple[int, Iterator[Sample]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_place": None}

    def _spec(self, extension: str, always: bool) -> Spec:
        last = extension.rpartition(".")[2]
        if named_as_image(f".{last}") or named_as_sound(f".{last}"):
            media = Image() if named_as_image(f".{last}") else Audio()
            return media if always else VarLen(media)
        kinds = [survey.arrays[extension] for survey in self._surveys if extension in survey.arrays]
        plain = Kind(np.dtype("int64") if last in _NUMBERS else str if last in _TEXTS else bytes)
        with reading(f"the .{extension} arrays in {self.name}"):
            kind = functools.reduce(Kind.merged, kinds or [plain], Kind() if always else ABSENT)
        return kind.unwritten().spec(extension)

    def record_bytes(self) -> float:
        return sum(survey.size for survey in self._surveys) / self.rows

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        place, self._place = self._place, None
        samples = place[1] if place is not None and place[0] == start else self._samples_from(start)
        held, size = list[Sample](), 0
        for sample in itertools.islice(samples, stop - start):
            held.append(sample)
            if (size := size + 256 + sum(map(len, sample[1].values()))) >= JOB_BYTES:
                yield functools.partial(self._rows, held)
                held, size = [], 0
        self._place = stop, samples
        if held:
            yield functools.partial(self._rows, held)

    def _samples_from(self, row: int) -> Iterator[Sample]:
        for number in range(row_of(self._first_rows, row), len(self._files)):
            skip, marks = max(row - int(self._first_rows[number]), 0), self._surveys[number].marks
            offset, skip = (marks[skip // _MARK_ROWS], skip % _MARK_ROWS) if marks else (0, skip)
            samples = _samples(self._files[number], offset, self._declared.features.__contains__)
            yield from ((key, members) for key, _, _, members in itertools.islice(samples, skip, None))

    def _rows(self, samples: list[Sample]) -> SourceRows:
        builder = Builder(self._declared)
        for key, members in samples:
            wanted = members.keys() & self._declared.features.keys()
            try:
                builder.add({"__key__": key, **{ext: _value(ext, members[ext]) for ext in wanted}})
            except (ValueError, SchemaError) as error:
                advice = "Mend it, or leave that member out with select= (--select)."
                raise SourceError(f"{key!r} in {self.name} cannot be stored: {error}", advice) from None
        return builder.take()


def _as_bytes(spec: Spec) -> Spec:
    codec = codec_of(spec)
    if not codec.item.media:
        return spec
    return VarLen(bytes) if codec.inner else Fixed(bytes)


def _value(extension: str, data: bytes) -> Any:
    last = extension.rpartition(".")[2]
    if last == "npy":
        return np.load(io.BytesIO(data), allow_pickle=False)
    return int(data) if last in _NUMBERS else data.decode("utf-8-sig") if last in _TEXTS else data


def _is_array(extension: str) -> bool:
    return extension.rpartition(".")[2] == "npy"


def _survey(file: File) -> _Survey:
    rows, size, counts, arrays, marks = 0, 0, Counter[str](), dict[str, Kind](), []
    for key, offset, stored, members in _samples(file, 0, _is_array):
        marks += [offset] if rows % _MARK_ROWS == 0 else []
        rows, size = rows + 1, size + stored + len(key) + 32 * (len(members) + 1)
        counts.update(members.keys())
        for extension in filter(_is_array, members):
            with reading(f"{key}.{extension} in {file.path}"):
                _, kind = record_value(_value(extension, members[extension]))
                arrays[extension] = arrays.get(extension, kind).merged(kind)
        raise_if_stopped()
    return _Survey(rows, size, counts, arrays, marks if format_of(file.read(0, 512)) == "tar" else [])


def _samples(
    file: File, offset: int, wanted: Callable[[str], bool]
) -> Iterator[tuple[str, int, int, dict[str, bytes]]]:
    """Each record's key, offset, size and members. Those that are not `wanted` are left empty."""
    key, start, size, members = "", 0, 0, dict[str, bytes]()
    with reading(file.path), file.open() as stream:
        stream.seek(offset)
        with tarfile.open(fileobj=stream, mode="r:" if offset else "r:*") as archive:
            while (member := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                folder, slash, name = member.name.removeprefix("./").rpartition("/")
                stem, _, extension = name.partition(".")
                if member.isdir() or is_litter(folder + slash + name) or not extension:
                    continue
                if members and folder + slash + stem != key:
                    yield key, start, size, members
                    members = {}
                if not members:
                    key, start, size = folder + slash + stem, member.offset, 0
                if (extension := extension.lower()) in members or not member.isfile():
                    raise ValueError(f"{member.name!r} is a link, or comes twice")
                size += member.size
                if wanted(extension) and member.size > _core.MOST_PAYLOAD_BYTES:
                    raise too_large(f"{key!r} in {file.path}", size)
                members[extension] = archive.extractfile(member).read() if wanted(extension) else b""  # type: ignore[union-attr]
            # tarfile takes a damaged header, or a cut between members, for the end.
            archive.fileobj.seek(archive.offset)
            rest = iter(functools.partial(archive.fileobj.read, 2**16), b"")
            if archive.fileobj.read(512) != bytes(512) or any(map(any, rest)):
                raise ValueError(f"it is cut short or damaged at byte {archive.offset:,}")
    if members:
        yield key, start, size, members
