"""Named arrays of one length as a source: in memory, mapped, in h5py or zarr, or in NumPy's files."""

from __future__ import annotations

import functools
import math
import mmap
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray, SparseArray, column_bytes, offsets_of
from .._base.errors import SourceError, listing, no_such_feature
from .._base.magic import MAGIC_BYTES, format_of
from .._schema.dtypes import as_dtype, dtype_name
from .._schema.specs import Schema, Sparse, Spec, sparse_spec, spec_for
from .._storage.files import File
from .base import Source, SourceRows, fingerprint_of, job_spans
from .builder import Builder
from .npy import NpyArray, open_npy, open_npz
from .sparse import CsrRows, is_sparse_npz, sparse_from_npz
from .values import BadValue, array_column, as_numpy, fields, is_scipy_sparse, is_table_part, text_column


class _Column:
    """One array that is read a stretch at a time. A structured one gives several features."""

    def __init__(self, name: str, array: Any, label: str, bare: bool = False) -> None:
        self.array, self.label, self._name = array, label, name
        if isinstance(array, NpyArray):
            array.expect_readable()
        if not len(array.shape):
            raise SourceError(
                f"{label} is a single value, not an array with a row for each record. "
                "Name the arrays to keep with select= (--select)."
            )
        self.rows = int(array.shape[0])
        self.thread_safe = getattr(array, "thread_safe", isinstance(array, np.ndarray))
        self.paths: dict[str, tuple[str, ...]] = {name: ()}
        if isinstance(array, CsrRows):
            self.schema: Schema = {name: sparse_spec(name, as_dtype(array.dtype), array.shape[1])}
            self.row_bytes = array.row_bytes
            return
        known = isinstance(array.dtype, np.dtype)  # A tensor of another library shows its type when sliced.
        sample = np.zeros((0, *array.shape[1:]), array.dtype) if known else np.asarray(as_numpy(array[0:1]))
        self.row_bytes = math.prod(array.shape[1:]) * sample.itemsize
        self.paths = {
            "/".join(path if bare and path else (name, *path)): path for path in fields(sample.dtype)
        }
        self.schema = {key: self._spec(_field(sample, path)) for key, path in self.paths.items()}

    def _spec(self, sample: Array) -> Spec:
        dtype = sample.dtype
        if dtype.kind == "O":  # h5py's strings, which it gives as bytes.
            return spec_for(_h5py_string(dtype) or bytes, sample.shape[1:])
        return spec_for(dtype, sample.shape[1:])

    def size(self, start: int, stop: int) -> int:
        return (
            self.array.size(start, stop)
            if isinstance(self.array, CsrRows)
            else self.row_bytes * (stop - start)
        )

    def fetch(self, start: int, stop: int) -> Any:
        values = self.array[start:stop]
        if (
            isinstance(values, np.memmap)
            and values.mode == "r"
            and (mapping := getattr(values, "_mmap", None))
        ):
            # Mapped pages count as this process's memory until they are let go.
            values = np.array(values)
            mapping.madvise(mmap.MADV_DONTNEED)
        return values

    def columns(self, values: Any, schema: Schema) -> dict[str, Any]:
        if isinstance(values, SparseArray):
            return {self._name: values}
        try:
            return {
                key: array_column(_field(values, path)) for key, path in self.paths.items() if key in schema
            }
        except BadValue as error:
            raise SourceError(f"Cannot store {self.label}: {error}") from None


def _h5py_string(dtype: Any) -> type | None:
    kind = (dtype.metadata or {}).get("vlen")
    return kind if kind is str or kind is bytes else None


def _field(values: Any, path: tuple[str, ...]) -> Any:
    return functools.reduce(lambda inner, name: inner[name], path, values)


class _Built:
    """Values that were in memory already, such as lists, and had to be looked at one by one."""

    thread_safe = True

    def __init__(self, name: str, values: Any, label: str) -> None:
        builder = Builder()
        self._rows, self.rows = builder.add_batch({name: values})
        self.label, self.schema, self.array = label, builder.schema(), None
        if name not in self._rows.columns:  # It holds nothing but nulls and empty lists.
            self._rows.columns[name] = RaggedArray(text_column([], bytes), np.zeros(self.rows + 1, np.int64))
        self.row_bytes = sum(map(column_bytes, self._rows.columns.values())) // max(self.rows, 1)
        self.present = self._rows.present

    def size(self, start: int, stop: int) -> int:
        return sum(map(column_bytes, self.fetch(start, stop).values()))

    def fetch(self, start: int, stop: int) -> Any:
        return {name: column[start:stop] for name, column in self._rows.columns.items()}

    def columns(self, values: Any, schema: Schema) -> dict[str, Any]:
        return {name: column for name, column in values.items() if name in schema}


def _column(name: str, value: Any, label: str, bare: bool) -> _Column | _Built:
    if is_scipy_sparse(value):
        return _Column(name, CsrRows.from_matrix(value, label), label)
    if isinstance(value, NpyArray | CsrRows):
        return _Column(name, value, label, bare)
    dtype = getattr(value, "dtype", None)
    if is_table_part(value):
        lazy = False
    elif isinstance(dtype, np.dtype) and dtype.kind == "O":
        lazy = _h5py_string(dtype) is not None and not isinstance(value, np.ndarray)
    else:
        lazy = hasattr(value, "shape") and not isinstance(value, BytesArray | RaggedArray | SparseArray)
    return (
        _Column(name, value, label, bare)
        if lazy
        else _Built(name, list(value) if isinstance(value, range) else value, label)
    )


class ArraySource(Source):
    """`parts` are put end to end, and each maps the same names to arrays."""

    def __init__(
        self,
        name: str,
        parts: Sequence[tuple[str, Mapping[str, Any]]],
        select: Sequence[str] | None,
        bare: bool = False,
    ) -> None:
        self.name = name
        self._parts: list[list[_Column | _Built]] = []
        for where, arrays in parts:
            if not arrays:
                raise SourceError(f"{where} holds no arrays.")
            # A name is selected itself, or through the fields of a structured array.
            wanted = [
                key
                for key in arrays
                if select is None or bare or any(f"{s}/".startswith(f"{key}/") for s in select)
            ]
            if select and not wanted:
                raise no_such_feature(select[0], arrays, where)
            columns = [_column(key, arrays[key], f"{key!r} in {where}", bare) for key in wanted]
            if len({column.rows for column in columns}) > 1:
                lengths = listing(
                    f"{key} has {column.rows:,}" for key, column in zip(wanted, columns, strict=True)
                )
                raise SourceError(
                    f"The arrays in {where} differ in length, so their rows do not pair up: {lengths}. "
                    "Convert those of each length on their own, naming them with select= (--select)."
                )
            schema = {key: spec for column in columns for key, spec in column.schema.items()}
            for missing in (key for key in select or () if key not in schema):
                raise no_such_feature(missing, {**arrays, **schema} if not bare else schema, where)
            if self._parts:
                _expect_alike(parts[0][0], self.schema, where, schema)
            else:
                self.schema = schema
            self._parts.append(columns)
        self._first_rows = offsets_of([columns[0].rows for columns in self._parts])
        self.rows = int(self._first_rows[-1])
        self.seekable = all(
            getattr(column.array, "seekable", True) for part in self._parts for column in part
        )

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        while start < stop:
            number = int(self._first_rows.searchsorted(start, "right")) - 1
            part, first = self._parts[number], int(self._first_rows[number])
            end = min(stop, int(self._first_rows[number + 1]))
            row_bytes = sum(column.row_bytes for column in part)
            for span in job_spans(start - first, end - first, row_bytes, functools.partial(_size, part)):
                early = [None if column.thread_safe else column.fetch(*span) for column in part]
                yield functools.partial(self._rows, part, early, *span)
            start = end

    def _rows(self, part: list[_Column | _Built], early: list[Any], start: int, stop: int) -> SourceRows:
        rows = SourceRows()
        for column, values in zip(part, early, strict=True):
            rows.columns |= column.columns(
                column.fetch(start, stop) if values is None else values, self.schema
            )
            rows.present |= {name: mask[start:stop] for name, mask in getattr(column, "present", {}).items()}
        return rows

    def check(self) -> None:
        for column in (column for part in self._parts for column in part):
            if isinstance(column.array, NpyArray | CsrRows):
                column.array.check()


def _size(part: list[_Column | _Built], start: int, stop: int) -> int:
    return sum(column.size(start, stop) for column in part)


def _expect_alike(first_where: str, first: Schema, where: str, schema: Schema) -> None:
    if first.keys() != schema.keys():
        raise SourceError(
            f"{where} has the arrays {listing(schema)}, but {first_where} has {listing(first)}. "
            "Name those that all files share with select= (--select)."
        )
    for name, spec in schema.items():
        if spec != first[name]:
            raise SourceError(
                f"{name!r} is {_described(spec)} in {where}, but {_described(first[name])} in {first_where}. "
                "Save them alike, or convert them as separate datasets."
            )


def _described(spec: Any) -> str:
    shape = (spec.size,) if isinstance(spec, Sparse) else spec.shape
    return f"{dtype_name(spec.dtype)} with rows of shape {shape}"


class _Joined:
    """Arrays from several files, end to end."""

    def __init__(self, arrays: Sequence[NpyArray]) -> None:
        for array in arrays:
            _Column("", array, array.name)
            alike = array.shape[1:] == arrays[0].shape[1:] and _kind(array) == _kind(arrays[0])
            if not alike:
                raise SourceError(
                    f"{array.name} is {array.dtype} of shape {array.shape}, but {arrays[0].name} is {arrays[0].dtype} "
                    f"of shape {arrays[0].shape}, so their rows cannot be one feature. Save them alike."
                )
        self._arrays, self._first_rows = arrays, offsets_of([array.shape[0] for array in arrays])
        self.dtype, self.shape = arrays[0].dtype, (int(self._first_rows[-1]), *arrays[0].shape[1:])
        self.thread_safe = all(array.thread_safe for array in arrays)

    def __getitem__(self, rows: slice) -> Array:
        edges = self._first_rows.clip(rows.start, rows.stop)
        pieces = [
            self._arrays[n][int(edges[n] - self._first_rows[n]) : int(edges[n + 1] - self._first_rows[n])]
            for n in np.flatnonzero(np.diff(edges)).tolist()
        ] or [self._arrays[0][0:0]]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _kind(array: NpyArray) -> Any:
    """Strings of different widths are one kind, and so are byte orders."""
    return array.dtype.kind if array.dtype.kind in "SU" else array.dtype.newbyteorder("=")


def joined_npy(files: Sequence[File]) -> Any:
    return open_npy(files[0]) if len(files) == 1 else _Joined([open_npy(file) for file in files])


def open_numpy_files(name: str, files: Sequence[File], select: Sequence[str] | None) -> ArraySource:
    if format_of(files[0].read(0, MAGIC_BYTES)) == "npy":
        arrays = _npy_features(files)
        source = ArraySource(name, [(name, arrays)], select, bare=len(arrays) == 1)
    else:
        parts = []
        for file in files:
            members: Mapping[str, Any] = open_npz(file)
            if is_sparse_npz(members):
                members = {_stem(files[0], len(files) > 1): sparse_from_npz(file, members)}
            parts.append((file.path, members))
        source = ArraySource(name, parts, select)
    source.fingerprint = fingerprint_of(files)
    return source


def _stem(file: File, numbered: bool) -> str:
    stem = file.name.rpartition(".")[0] or file.name
    return (re.sub(r"[-_. ]*\d+(-of-\d+)?", "", stem).strip("-_. ") if numbered else stem) or "data"


def _part_numbers(file: File) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", file.name)]


def _npy_features(files: Sequence[File]) -> dict[str, Any]:
    """Files whose names differ only in numbers are parts of one feature; the others are different features."""
    groups: dict[str, list[File]] = {}
    for file in files:
        groups.setdefault(_stem(file, len(files) > 1), []).append(file)
    parted = [group for group in groups.values() if len(group) > 1]
    for group in parted[1:]:
        for one, other in zip(parted[0], group, strict=False):
            if _part_numbers(one) != _part_numbers(other):
                raise SourceError(
                    f"{one.path} would pair up with {other.path}, whose number differs. Check that no part is "
                    "missing, or give each feature its files: {'x': [...], 'y': [...]}, or x=PATTERN y=PATTERN."
                )
    arrays = {name: joined_npy(group) for name, group in groups.items()}
    if len(arrays) > 1 and len({(_kind(array), array.shape[1:]) for array in arrays.values()}) == 1:
        first, second = (group[0].path for group in list(groups.values())[:2])
        raise SourceError(
            f"{first} and {second} have one type and shape, so they could be parts of one feature or different "
            f"features. Say which: {{'x': [{first!r}, {second!r}]}} or {{'x': {first!r}, 'y': {second!r}}} in Python; "
            "x=FIRST x=SECOND or x=FIRST y=SECOND on the command line."
        )
    return arrays
