"""Named arrays of one length as a source: in memory, mapped, in h5py or zarr, or in NumPy's files."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import mmap
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from .._arrays import BytesArray, Column, RaggedArray, SparseArray, column_bytes, offsets_of
from .._base.errors import SchemaError, SourceError, listing, no_such_feature
from .._base.units import KiB
from .._schema.codec import codec_of
from .._schema.dtypes import dtype_name, is_string
from .._schema.specs import spec_for
from .._storage.placed import Extent, PlacedArray
from .base import JOB_BYTES, ArraySegment, Source, SourceRows, job_spans
from .chunks import MOST_CHUNK_BYTES, ChunkReader, chunk_rows_of
from .kinds import UNSEEN, Values, batch_column, value_bytes
from .npy import NpyArray
from .sparse import CsrRows
from .values import BadValue, array_column, as_numpy, is_frame_or_series, is_scipy_sparse

# A row is reckoned at no less than this, if its size shows only once it is read.
_UNKNOWN_ROW_BYTES = 4 * KiB
_SURVEYED_ROWS = 16  # So many are read at once, before anything is known of their sizes.


class NpyFiles(list[NpyArray]):
    """Arrays that are one feature, end to end."""


@runtime_checkable
class _InFile(Protocol):
    """An array that can tell where its rows lie."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def extent(self) -> Extent | None: ...


class _Sliced(ArraySegment):
    """Any array that gives a range of its rows when sliced. A structured one gives a feature for each field."""

    def __init__(self, name: str, array: Any, where: str, bare: bool) -> None:
        self._array, self.where = array, where
        self._label = f"{name!r} in {where}"
        if isinstance(array, NpyArray):
            array.expect_readable()
        if not len(array.shape):
            raise SourceError(
                f"{self._label} is a single value, not an array with a row for each record.",
                "Name the arrays to keep with select= (--select).",
            )
        known = isinstance(array.dtype, np.dtype)  # A tensor of another library shows its type when sliced.
        sample = np.zeros((0, *array.shape[1:]), array.dtype) if known else np.asarray(as_numpy(array[0:1]))
        self._paths: dict[str, tuple[str, ...]] = {}  # For each feature, the fields that lead to it.
        for path in _fields(sample.dtype):
            self._paths["/".join(path if bare and path else (name, *path))] = path
        self.schema = {}
        for key, path in self._paths.items():
            dtype, shape = _field(sample, path).dtype, _field(sample, path).shape[1:]
            if dtype.kind == "O":
                dtype = _h5py_string(dtype) or bytes
            self.schema[key] = spec_for(dtype, shape)
        self._varies = sample.dtype.kind in "OT"  # Objects and strings of any length have no fixed size.
        self.rows = int(array.shape[0])
        self.row_bytes = _UNKNOWN_ROW_BYTES if self._varies else math.prod(sample.shape[1:]) * sample.itemsize
        self._last_row_bytes = JOB_BYTES if self._varies else 0
        self.seekable = getattr(array, "seekable", True)
        self.thread_safe = getattr(array, "thread_safe", isinstance(array, np.ndarray)) and not self._varies
        # HDF5 keeps values of varying length outside its chunks, and nothing tells how large a chunk's are.
        is_chunked = chunk_rows_of(array) > 1 and not self.thread_safe and _h5py_item(sample.dtype) is None
        self.chunks = ChunkReader(array) if is_chunked and known else None

    def size(self, start: int, stop: int) -> int:
        return max(self.row_bytes, self._last_row_bytes) * (stop - start)

    def fetch(self, start: int, stop: int) -> Any:
        values = owner = self._array[start:stop] if self.chunks is None else self.chunks.read(start, stop)
        if self._varies:
            self._last_row_bytes = sum(map(value_bytes, values.flat)) // (stop - start)
        if isinstance(values, np.memmap) and values.mode == "r":
            while isinstance(owner, np.ndarray):
                owner = owner.base
            # Its pages count as this process's memory until they are let go.
            if isinstance(owner, mmap.mmap):
                values = np.array(values)
                owner.madvise(mmap.MADV_DONTNEED)
        return values

    def columns(self, fetched: Any) -> SourceRows:
        return SourceRows({key: _column(self._label, path, fetched) for key, path in self._paths.items()})

    def placed(self) -> PlacedArray | None:
        array = self._array
        if self._varies or not isinstance(array, _InFile) or (extent := array.extent()) is None:
            return None
        features = {key: functools.partial(_column, self._label, path) for key, path in self._paths.items()}
        return PlacedArray([extent], array.dtype, array.shape[1:], features)

    def check(self) -> None:
        if isinstance(self._array, NpyArray):
            self._array.check()


def _column(label: str, path: tuple[str, ...], values: Any) -> Column:
    """Give one feature, from some rows of its array."""
    try:
        column: Column = array_column(np.ascontiguousarray(_field(values, path)) if path else values)
    except BadValue as error:
        raise SourceError(f"Cannot store {label}: {error}") from None
    return column


def _h5py_item(dtype: np.dtype[Any]) -> Any:
    """Give the type that h5py's values of varying length are made of, or None for any other type."""
    return dtype.metadata.get("vlen") if dtype.metadata else None


def _h5py_string(dtype: np.dtype[Any]) -> type | None:
    """Give `str` or `bytes` for h5py's strings. Only the type tells which, since it reads both kinds as bytes."""
    return kind if (kind := _h5py_item(dtype)) is str or kind is bytes else None


def _fields(dtype: np.dtype[Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Give the names that lead to each plain array inside a structured one. A plain array gives one empty path."""
    if dtype.base.names is None:
        yield path
    for name in dtype.base.names or ():
        yield from _fields(dtype.base[name], (*path, name))


def _field(values: Any, path: tuple[str, ...]) -> Any:
    return functools.reduce(operator.getitem, path, values)


class _Surveyed(ArraySegment):
    """Values in memory, such as a list's, which all have to be looked at to tell their spec."""

    def __init__(self, name: str, given: Any, where: str) -> None:
        self._name, self.where = name, where
        try:
            self._column, self._present, self._kind = batch_column(given)
        except BadValue as error:
            raise SchemaError(f"{name!r} in {where}: {error}") from None
        self.schema = {name: self._kind.unwritten().spec(name)}
        if isinstance(self._column, Values):
            size = len if is_string(self._kind.dtype) and not self._kind.shape else value_bytes
            self._offsets = offsets_of(np.fromiter(map(size, self._column.data), np.int64))
        self.rows = len(given)
        self.row_bytes = self.size(0, self.rows) // max(self.rows, 1)

    def size(self, start: int, stop: int) -> int:
        if not isinstance(self._column, Values):
            return column_bytes(self._column[start:stop])
        span = self._column.span(start, stop)
        return int(self._offsets[span.stop] - self._offsets[span.start])

    def fetch(self, start: int, stop: int) -> SourceRows:
        rows = SourceRows()
        if not isinstance(self._column, Values):
            rows.put(self._name, self._column, self._present)
            return rows[start:stop]
        try:
            rows.put(self._name, *self._column.column(self._kind, start, stop))
        except BadValue as error:
            raise SchemaError(f"{self._name!r} in {self.where}: {error}") from None
        return rows

    def columns(self, fetched: SourceRows) -> SourceRows:
        return fetched


class _StoredLists(ArraySegment):
    """An h5py column of lists. They are read twice, a few at a time, since only their lengths tell the spec."""

    thread_safe = False

    def __init__(self, name: str, array: Any, where: str) -> None:
        self._name, self._array, self.where, self.rows = name, array, where, len(array)
        self._kind, self._offsets = UNSEEN, np.zeros(self.rows + 1, np.int64)
        for start in range(0, self.rows, _SURVEYED_ROWS):
            lists = array[start : start + _SURVEYED_ROWS].tolist()
            self._kind = self._kind.merged(Values.of(lists)[1])
            self._offsets[start + 1 : start + 1 + len(lists)] = [one.nbytes for one in lists]
        np.cumsum(self._offsets, out=self._offsets)
        self.schema = {name: self._kind.unwritten().spec(name)}
        self.row_bytes = self.size(0, self.rows) // self.rows

    def __reduce__(self) -> tuple[Any, ...]:
        """Send the values themselves, since another process cannot have the open file."""
        return _Surveyed, (self._name, self._array[:], self.where)

    def size(self, start: int, stop: int) -> int:
        return int(self._offsets[stop] - self._offsets[start])

    def fetch(self, start: int, stop: int) -> Any:
        return self._array[start:stop].tolist()

    def columns(self, fetched: Any) -> SourceRows:
        rows = SourceRows()
        rows.put(self._name, *Values.of(fetched)[0].column(self._kind, 0, len(fetched)))
        return rows


def _segments_of(name: str, value: Any, where: str, bare: bool) -> list[ArraySegment]:
    """Wrap one named value in the kind of segment that reads it best."""
    if isinstance(value, NpyFiles):
        return [_Sliced(name, array, array.name, bare) for array in value]
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [_Sliced(name, value, where, bare)]
    if is_scipy_sparse(value):
        value = CsrRows.from_matrix(name, value, f"{name!r} in {where}")
    if isinstance(value, ArraySegment):
        return [value]
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "O" and not isinstance(value, NpyArray):
        stored = not isinstance(value, np.ndarray)  # It lies in a file.
        item = _h5py_item(dtype)
        if stored and isinstance(item, np.dtype) and item.kind in "iufb" and value.ndim == 1 and len(value):
            return [_StoredLists(name, value, where)]
        sliced = stored and _h5py_string(dtype) is not None
    else:
        sliced = hasattr(value, "shape") and not isinstance(value, BytesArray | RaggedArray | SparseArray)
    if sliced and not is_frame_or_series(value):
        return [_Sliced(name, value, where, bare)]
    return [_Surveyed(name, list(value) if isinstance(value, range) else value, where)]


class ArraySource(Source):
    """Named arrays, side by side.

    `groups` are put end to end, and each maps the same names to arrays. A `bare` array lends its fields no name.
    """

    def __init__(
        self,
        name: str,
        groups: Sequence[tuple[str, Mapping[str, Any]]],
        select: Sequence[str] | None,
        bare: bool = False,
    ) -> None:
        self.name = name
        self._segments: dict[str, list[ArraySegment]] = defaultdict(list)
        for where, arrays in groups:
            found = _selected_segments(where, arrays, select, bare)
            if self._segments and found.keys() != self._segments.keys():
                raise SourceError(
                    f"{where} has the arrays {listing(found)}, but {groups[0][0]} has {listing(self._segments)}.",
                    "Name those that all files share with select= (--select).",
                )
            for key, segments in found.items():
                self._segments[key] += segments
        self.schema = {}
        self._first_rows: dict[str, list[int]] = {}
        for key, (first, *others) in self._segments.items():
            for other in others:
                if other.schema != first.schema:
                    problem = f"{key!r} is {_described(other)}, but {_described(first)}."
                    raise SourceError(problem, "Save them alike, or convert them as separate datasets.")
            self.schema |= first.schema
            self._first_rows[key] = [0, *itertools.accumulate(segment.rows for segment in (first, *others))]
            self.rows = self._first_rows[key][-1]
        self.seekable = all(segment.seekable for segments in self._segments.values() for segment in segments)
        _share_memory_for_chunks(list(self._segments.values()))

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        while start < stop:
            held = []  # Each array's segment that has this row, and that segment's first row.
            for key, first_rows in self._first_rows.items():
                number = bisect.bisect_right(first_rows, start) - 1
                held.append((self._segments[key][number], first_rows[number]))
            end = min(stop, *(first + segment.rows for segment, first in held))
            row_bytes = sum(segment.row_bytes for segment, _ in held)
            for span in job_spans(start, end, row_bytes, functools.partial(_size, held)):
                readers = [_reader(segment, span[0] - first, span[1] - first) for segment, first in held]
                yield functools.partial(_side_by_side, readers)
            start = end

    def check(self) -> None:
        for segments in self._segments.values():
            for segment in segments:
                segment.check()

    def placed(self) -> list[PlacedArray] | None:
        """Say where each array's rows lie, if all can be read there. An array's segments must be stored alike."""
        arrays = []
        for segments in self._segments.values():
            placed = [one for segment in segments if (one := segment.placed()) is not None]
            if len(placed) < len(segments) or any(one.dtype != placed[0].dtype for one in placed):
                return None
            arrays.append(placed[0]._replace(extents=[extent for one in placed for extent in one.extents]))
        return arrays


def _share_memory_for_chunks(arrays: list[list[ArraySegment]]) -> None:
    """Divide the memory for stored chunks among the arrays.

    They are read side by side, so each may hold the same number of rows. The segments of one array take turns.
    """
    chunked = [
        [segment for segment in segments if isinstance(segment, _Sliced) and segment.chunks]
        for segments in arrays
    ]
    row_bytes = sum(max(segment.row_bytes for segment in segments) for segments in chunked if segments)
    for segment in itertools.chain(*chunked):
        assert segment.chunks is not None
        segment.chunks.hold_at_most(MOST_CHUNK_BYTES // max(row_bytes, 1))


def _selected_segments(
    where: str, arrays: Mapping[str, Any], select: Sequence[str] | None, bare: bool
) -> dict[str, list[ArraySegment]]:
    """Give the segments of the selected arrays in one file or mapping, and check that their lengths agree."""
    if not arrays:
        raise SourceError(f"{where} holds no arrays.")
    # A name is selected itself, or through the fields of a structured array.
    wanted = [
        key for key in arrays if select is None or bare or any(f"{s}/".startswith(f"{key}/") for s in select)
    ]
    found = {key: _segments_of(key, arrays[key], where, bare) for key in wanted}
    features = [name for segments in found.values() for name in segments[0].schema]
    for name in select or ():
        if name not in features:
            raise no_such_feature(name, dict.fromkeys(features if bare else [*arrays, *features]), where)
    lengths = {key: sum(segment.rows for segment in segments) for key, segments in found.items()}
    if len(set(lengths.values())) > 1:
        each = listing(f"{key} has {rows:,}" for key, rows in lengths.items())
        raise SourceError(
            f"The arrays in {where} differ in length, so their rows do not pair up: {each}.",
            "Convert those of each length on their own, naming them with select= (--select).",
        )
    return found


def _described(segment: ArraySegment) -> str:
    codecs = {name: codec_of(spec) for name, spec in segment.schema.items()}
    kinds = [f"{dtype_name(codec.dtype)} with rows of shape {codec.shape}" for codec in codecs.values()]
    fields = f" (the fields {listing(codecs)})" if len(codecs) > 1 else ""
    return f"{listing(kinds)}{fields} in {segment.where}"


def _size(held: list[tuple[ArraySegment, int]], start: int, stop: int) -> int:
    return sum(segment.size(start - first, stop - first) for segment, first in held)


def _reader(segment: ArraySegment, start: int, stop: int) -> Callable[[], SourceRows]:
    """Give a call that reads these rows. A segment that is not safe for threads is read now, on the calling thread."""
    if segment.thread_safe:
        return lambda: segment.columns(segment.fetch(start, stop))
    return functools.partial(segment.columns, segment.fetch(start, stop))


def _side_by_side(readers: list[Callable[[], SourceRows]]) -> SourceRows:
    rows = SourceRows()
    for read in readers:
        some = read()
        rows.columns |= some.columns
        rows.present |= some.present
    return rows
