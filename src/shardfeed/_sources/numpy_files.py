"""Which features a list of .npy or .npz files holds, by the files' names and members."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from .._base.errors import SourceError
from .._base.magic import MAGIC_BYTES, format_of
from .._storage.files import File
from .arrays import ArraySource, NpyFiles
from .base import fingerprint_of
from .npy import NpyArray, open_npy, open_npz
from .sparse import is_sparse_npz, sparse_from_npz


def open_numpy_files(name: str, files: Sequence[File], select: Sequence[str] | None) -> ArraySource:
    if format_of(files[0].read(0, MAGIC_BYTES)) == "npy":
        arrays = _npy_features(files)
        source = ArraySource(name, [(name, arrays)], select, bare=len(arrays) == 1)
    else:
        stem = _stem(files[0], len(files) > 1)
        groups = []
        for file in files:
            members: Mapping[str, Any] = open_npz(file)
            if is_sparse_npz(members):
                members = {stem: sparse_from_npz(stem, file, members)}
            groups.append((file.path, members))
        source = ArraySource(name, groups, select)
    source.fingerprint = fingerprint_of(files)
    return source


def _stem(file: File, numbered: bool) -> str:
    """Name a feature after its file. Among `numbered` files, `x-003-of-010.npy` gives `x`."""
    stem = file.name.rpartition(".")[0] or file.name
    if numbered:
        stem = re.sub(r"[-_. ]*\d+(-of-\d+)?", "", stem).strip("-_. ")
    return stem or "data"


def _file_numbers(file: File) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", file.name)]


def _npy_features(files: Sequence[File]) -> dict[str, NpyFiles]:
    """Group .npy files into features. Those whose names differ only in numbers are segments of one feature."""
    groups: dict[str, list[File]] = defaultdict(list)
    for file in files:
        groups[_stem(file, len(files) > 1)].append(file)
    with_several_files = [group for group in groups.values() if len(group) > 1]
    for group in with_several_files[1:]:
        for one, other in zip(with_several_files[0], group, strict=False):
            if _file_numbers(one) != _file_numbers(other):
                raise SourceError(
                    f"{one.path} would pair up with {other.path}, whose number differs.",
                    "Check that no part is missing, or give each feature its files: {'x': [...], 'y': [...]}, "
                    "or x=PATTERN y=PATTERN.",
                )
    arrays = {name: NpyFiles(map(open_npy, group)) for name, group in groups.items()}
    if len(arrays) > 1 and len({_row_type(segments[0]) for segments in arrays.values()}) == 1:
        first, second, *_ = (group[0].path for group in groups.values())
        raise SourceError(
            f"{first} and {second} have one type and shape. They could be parts of one feature or different features.",
            f"Say which: {{'x': [{first!r}, {second!r}]}} or {{'x': {first!r}, 'y': {second!r}}} in Python; "
            "x=FIRST x=SECOND or x=FIRST y=SECOND on the command line.",
        )
    return arrays


def _row_type(array: NpyArray) -> object:
    """Give an array's type and row shape, for comparing. Strings of any width are one type, and so are byte orders."""
    return array.dtype.kind if array.dtype.kind in "SU" else array.dtype.newbyteorder("="), array.shape[1:]
