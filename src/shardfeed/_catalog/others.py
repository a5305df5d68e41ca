"""Tells files of other formats from TFRecords, by a look at a few of them."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence

from .._base.errors import SourceError
from .._base.magic import MAGIC_BYTES, called, format_of
from .._storage.files import MANIFEST, File
from .._storage.names import HDF5_EXTENSIONS, SOUND_EXTENSIONS, ZARR_MARKS, extension_of, is_note
from .._tfrecord.sniff import sniff

_OPEN_IT = "sf.open and `shardfeed convert` take it."


class NotRecords(SourceError):
    """The files are plainly of another format. `sf.open` then reads them as a source."""


def refuse_others(
    where: str, names: Sequence[str], find: Callable[[str], File | None], hidden: Iterable[str] = ()
) -> None:
    """Raise `NotRecords` if the files are plainly of another format.

    Of the files with each extension, the first, the middle and the last are looked at.
    A file of no known format may be a damaged shard. If only text is beside it, it is left for the scan to judge.
    """
    by_extension: dict[str, list[str]] = collections.defaultdict(list)
    for name in names:
        if ".tfrec" in name.rpartition("/")[2].lower() or name.endswith(MANIFEST):
            return
        by_extension[extension_of(name)].append(name)
    if any(name in ZARR_MARKS for name in (*names, *hidden)):
        raise NotRecords(f"{where} is a Zarr store, not TFRecords.", _OPEN_IT)
    sample = [
        group[at] for group in by_extension.values() for at in sorted({0, len(group) // 2, len(group) - 1})
    ]
    about_data: list[NotRecords] = []
    about_notes: list[NotRecords] = []
    has_unknown = False
    for file in filter(None, map(find, sample)):
        if not file.size:
            continue
        kind = sniff(file)
        if kind.is_tfrecord:
            return
        what = kind.other_format or _other_format(file)
        if what is None:
            has_unknown = True
            continue
        errors = about_notes if is_note(file.name) else about_data
        errors.append(NotRecords(f"{file.path} is {what}, not a TFRecord file.", kind.advice or _OPEN_IT))
    if about_data:
        raise about_data[0]
    if about_notes and not has_unknown:
        raise about_notes[0]


def _other_format(file: File) -> str | None:
    if name := format_of(file.read(0, MAGIC_BYTES)):
        return None if name == "gzip" else called(name)
    if is_note(file.name):
        return "a text file"
    if extension_of(file.name) in HDF5_EXTENSIONS:  # Its signature may follow a block of the user's.
        return called("hdf5")
    return "a sound file" if extension_of(file.name) in SOUND_EXTENSIONS else None
