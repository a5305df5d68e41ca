"""The members of a tar, gathered into records by WebDataset's rule: a name is a key, a dot and an extension."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import tarfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from .. import _core
from .._base.errors import SourceError
from .._base.magic import format_of
from .._storage.files import File
from .._storage.names import is_litter, is_readme
from .base import reading
from .builder import too_large
from .images.names import named_as_image, named_as_sound

_BLOCK_BYTES = 512  # A tar is made of blocks of this size, and ends with some that are all zeros.
_METADATA = re.compile(r"__[^/]*__(/|$)")


class TarMember(NamedTuple):
    """One file in a tar, and where it lies."""

    key: str
    extension: str
    offset: int  # Of its header.
    data_offset: int
    size: int


class TarSample(NamedTuple):
    """The members that make one record. WebDataset calls it a sample."""

    key: str
    offset: int
    size: int
    members: dict[str, bytes]  # By their extensions. Those that are not wanted are left empty.


class KeyRuns:
    """Every run of neighbouring members with one key, kept in order to find a record that has come in two halves.

    It holds only hashes, which take 20 bytes for each run.
    """

    def __init__(self) -> None:
        self.paths, self.names = array("q"), array("q")  # Each key with its folder, and without.
        self.forms = array("i")  # Each run's extensions, as a number in `extensions`.
        self.extensions: dict[frozenset[str], int] = {}

    def add(self, key: str, extensions: Iterable[str]) -> None:
        self.paths.append(hash(key))
        self.names.append(hash(key.rpartition("/")[2]))
        self.forms.append(self.extensions.setdefault(frozenset(extensions), len(self.extensions)))

    def extend(self, other: KeyRuns) -> None:
        numbers = [self.extensions.setdefault(form, len(self.extensions)) for form in other.extensions]
        self.paths += other.paths
        self.names += other.names
        self.forms.extend(numbers[form] for form in other.forms)

    def halves(self) -> tuple[str, str] | None:
        """Find two runs that have one key and no extension in common, and give an extension from each.

        Runs that share an extension are not halves, but two records of one name.
        """
        return next(((min(one), min(other)) for one, other in self._disjoint(self.paths)), None)

    def halves_by_name(self) -> tuple[str, str] | None:
        """Find halves in different folders, such as `images/7.jpg` and `labels/7.txt`. Two pictures are not halves."""
        for one, other in self._disjoint(self.names):
            if _has_media(one) != _has_media(other):
                return min(one), min(other)
        return None

    def _disjoint(self, hashes: array[int]) -> Iterator[tuple[frozenset[str], frozenset[str]]]:
        """Give the extensions of each two runs that have one hash and share no extension."""
        extensions = list(self.extensions)
        order = np.argsort(hashes, kind="stable")
        forms = np.array(self.forms)[order]
        again = np.flatnonzero(np.diff(np.array(hashes)[order]) == 0)
        for one, other in sorted(set(zip(forms[again].tolist(), forms[again + 1].tolist(), strict=True))):
            if extensions[one].isdisjoint(extensions[other]):
                yield extensions[one], extensions[other]


def _has_media(extensions: Iterable[str]) -> bool:
    return any(named_as_image(f".{one}") or named_as_sound(f".{one}") for one in extensions)


def is_plain(file: File) -> bool:
    """Say whether a tar is uncompressed, and so can be entered anywhere."""
    return format_of(file.read(0, _BLOCK_BYTES)) == "tar"


def neighbours(file: File, offset: int, wanted: Callable[[str], bool]) -> Iterator[TarSample]:
    """Give a record for each run of members with one key, from the header at `offset` on."""
    with _opened(file, offset) as archive:
        for _, members in itertools.groupby(_members(archive, file), lambda member: member.key):
            yield _sample(file, archive.fileobj, members, wanted)


def scattered(file: File) -> list[list[TarMember]]:
    """Give the members of each record, wherever they lie. `tar` packs a folder in no particular order."""
    records = defaultdict(list)
    with _opened(file, 0) as archive:
        for member in _members(archive, file):
            records[member.key].append(member)
    return list(records.values())


def read_samples(
    file: File, records: list[list[TarMember]], wanted: Callable[[str], bool]
) -> Iterator[TarSample]:
    """Read the records that `scattered` found."""
    with reading(file.path), file.open() as stream:
        yield from (_sample(file, stream, members, wanted) for members in records)


@contextlib.contextmanager
def _opened(file: File, offset: int) -> Iterator[Any]:
    with reading(file.path), file.open() as stream:
        stream.seek(offset)
        with tarfile.open(fileobj=stream, mode="r:" if offset else "r:*") as archive:
            yield archive


def _members(archive: Any, file: File) -> Iterator[TarMember]:
    while (member := archive.next()) is not None:
        archive.members.clear()  # It would keep every header.
        path = member.name.removeprefix("./")
        folder, slash, name = path.rpartition("/")
        stem, _, extension = name.partition(".")
        # Beside `notice.jpg`, `notice.txt` is a caption.
        is_note = is_readme(name) and (extension != "txt" or stem.isupper() or stem.lower() == "readme")
        if member.isdir() or is_note or is_litter(path) or _METADATA.match(path):
            continue
        if not extension:
            problem = (
                f"{member.name!r} in {file.path} is not named KEY.EXTENSION, so it is part of no record."
            )
            raise SourceError(problem, "Remove it, or unpack the tar and convert that.")
        if not member.isfile() or member.issparse():
            raise ValueError(f"{member.name!r} is a link, or no plain file")
        yield TarMember(
            folder + slash + stem, extension.lower(), member.offset, member.offset_data, member.size
        )
    # tarfile takes a damaged header, or a cut between members, for the end.
    archive.fileobj.seek(archive.offset)
    rest = iter(functools.partial(archive.fileobj.read, 2**16), b"")
    if archive.fileobj.read(_BLOCK_BYTES) != bytes(_BLOCK_BYTES) or any(map(any, rest)):
        raise ValueError(f"it is cut short or damaged at byte {archive.offset:,}")


def _sample(
    file: File, stream: IO[bytes], members: Iterable[TarMember], wanted: Callable[[str], bool]
) -> TarSample:
    key = ""
    start = size = 0
    contents: dict[str, bytes] = {}
    for member in members:
        if not contents:
            key, start = member.key, member.offset
        if member.extension in contents:
            raise ValueError(f"'{key}.{member.extension}' comes twice")
        size += member.size
        contents[member.extension] = b""
        if wanted(member.extension):
            if member.size > _core.MOST_PAYLOAD_BYTES:
                raise too_large(f"{key!r} in {file.path}", size)
            stream.seek(member.data_offset)
            contents[member.extension] = stream.read(member.size)
            if len(contents[member.extension]) < member.size:
                raise ValueError(f"it is cut short in '{key}.{member.extension}'")
    return TarSample(key, start, size, contents)
