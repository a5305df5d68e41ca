"""What views plan from: a few features, scanned in bounded memory, and a cache of what the scans found.

A cached plan is a .npz whose members are `PIECE/NAME`, with a `format_version`. docs/format.md has the rest.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np

from .. import _core
from .._arrays import Array, Batch, BytesArray, Column, RaggedArray, SparseArray, as_bytes, first_true
from .._arrays.joining import join_columns
from .._base.errors import SchemaError, SourceError
from .._base.progress import Progress
from .._base.threads import Pool, thread_count
from .._base.units import MiB
from .._schema.budget import row_runs
from .._schema.codec import codec_of
from .._schema.decode import has_media
from .._schema.rows import Rows
from .._storage.cache import one_at_a_time
from .._storage.files import File, join
from .._tfrecord.indexing import IndexFolder
from .records import Records, digest

Piece = dict[str, Array]

_VERSION = 1
_PIECE_BYTES = 4 * MiB
_MOST_WAITING_THREADS = 8  # For a store that allows many requests at once.
# A file's size says little about that of its pixels.
_MOST_DECODED_ROWS = 64
# A copy of numbers that are more than this share of the data would save little reading.
_MOST_CACHED_SHARE = 0.25
# What zipfile raises for a damaged file. RuntimeError stands for the features that it lacks.
_DAMAGE = zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError, SourceError


def scan(
    rows: Rows, label: str, reduce: Callable[[Batch, int], Any] | None = None, decoded: bool = True
) -> Iterator[Any]:
    """Yield all the rows as batches, or what `reduce(batch, its first row)` makes of each on the reading threads."""

    def read(span: range) -> tuple[int, Any]:
        batch = (rows.read if decoded else rows.parsed)(np.arange(span.start, span.stop))
        return len(span), batch if reduce is None else reduce(batch, span.start)

    spans = row_runs(rows, _PIECE_BYTES, _MOST_DECODED_ROWS if has_media(rows.schema) else None)
    threads = max(thread_count(None), min(rows.footprint.cost.requests, _MOST_WAITING_THREADS))
    with Progress(label, len(rows)) as bar, Pool(threads) as pool:
        for count, result in pool.map((functools.partial(read, span) for span in spans), threads + 1):
            yield result
            bar.advance(count)


def _index_folder_of(rows: Rows) -> IndexFolder:
    while rows.bases:
        rows = rows.bases[0]
    shards = rows.shards.shards if isinstance(rows, Records) else []
    return shards[0].indexes if shards else IndexFolder.default()


def cached(rows: Rows, question: object, answer: Callable[[], Iterable[Piece]]) -> Iterator[Piece]:
    """Return the pieces that `answer` gives, from the index folder if any process has put the `question` before.

    The question is plain values. With the rows' identity, it must decide the answer.
    """
    if rows.functions:  # Nobody can tell what they will give the next time.
        return iter(answer())
    indexes = _index_folder_of(rows)
    key = _key(rows.identity, question)
    path = join(indexes.folder, f"{key}.plan")
    with one_at_a_time(key):
        if (known := _stored_answer(indexes, key)) is not None:
            return known
        spool = _spooled(answer())
        if spool is not None:
            tolerated = () if indexes.required else (SourceError,)
            with contextlib.suppress(*tolerated), indexes.store.create(path) as stream:
                shutil.copyfileobj(spool, stream, _PIECE_BYTES)
            return _read(spool)
    # With no room on any disk, the answer is worked out again as it is used.
    return iter(answer())


def _spooled(pieces: Iterable[Piece]) -> IO[bytes] | None:
    """Write the pieces to a temporary file, so that they hold no memory. Return it, or None if there is no room."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
        spool = on_failure.enter_context(tempfile.TemporaryFile())
        _write(spool, pieces)
        spool.seek(0)
        on_failure.pop_all()
        return spool
    return None


def cached_as_written(records: Records, question: object) -> Iterator[Piece] | None:
    """Return the answer that was given before any of these records were lost, if there was one."""
    return _stored_answer(_index_folder_of(records), _key(records.identity_as_written(), question))


def _key(identity: str, question: object) -> str:
    return digest(_VERSION, identity, question)


def _stored_answer(indexes: IndexFolder, key: str) -> Iterator[Piece] | None:
    with contextlib.suppress(*_DAMAGE):
        file = indexes.store.file(join(indexes.folder, f"{key}.plan"))
        if file is not None and _is_intact(file):
            return _read(file.open())
    return None


def _write(stream: IO[bytes], pieces: Iterable[Piece]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("format_version", str(_VERSION))
        for number, piece in enumerate(pieces):
            for name, array in piece.items():
                with archive.open(f"{number}/{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def _is_intact(file: File) -> bool:
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        return archive.read("format_version") == b"%d" % _VERSION and archive.testzip() is None


def _read(stream: IO[bytes]) -> Iterator[Piece]:
    with stream, zipfile.ZipFile(stream) as archive:
        paths = map(PurePosixPath, archive.namelist()[1:])
        for _, members in itertools.groupby(paths, lambda path: path.parent):
            yield {path.stem: np.lib.format.read_array(archive.open(str(path))) for path in members}


def batches(rows: Rows, label: str) -> Iterator[Batch]:
    """Scan the rows, through the cache if the features are a few numbers from much larger records."""
    row_bytes = sum(codec_of(spec).number_bytes for spec in rows.schema.values())
    stored = rows.footprint.shards and len(rows)  # Joined arrays are at hand.
    if not stored or row_bytes > _MOST_CACHED_SHARE * rows.footprint.row_bytes:
        return scan(rows, label)
    pieces = cached(rows, "columns", lambda: scan(rows, label, _by_number))
    return (dict(zip(rows.schema, piece.values(), strict=True)) for piece in pieces)


def _by_number(batch: Batch, start: int) -> Piece:
    """Key the columns by number, since a feature's name may be no name for a zip file's member."""
    return {str(number): np.asarray(column) for number, column in enumerate(batch.values())}


def read_column(rows: Rows, name: str) -> Column:
    rows = rows.select([name])
    pieces = batches(rows, f"Reading {name}") if len(rows) else [rows.read(np.zeros(0, np.int64))]
    whole: Column = join_columns([batch[name] for batch in pieces])
    return whole


def expect_fit(rows: Rows) -> None:
    """Parse all the rows now, so that one that does not fit its spec stops a run before it has begun."""
    for _ in cached(rows, "fit", lambda: scan(rows, "Checking the schema", lambda *_: {}, decoded=False)):
        pass


def lengths_of(rows: Rows, names: Sequence[str]) -> Array:
    """Return the length that these features share in each row, in the narrowest type that holds them all."""
    rows = rows.select(names)

    def measure(batch: Batch, start: int) -> Piece:
        first, *others = (_lengths(name, batch[name]) for name in names)
        for name, lengths in zip(names[1:], others, strict=True):
            if (row := first_true(lengths != first)) is not None:
                raise SchemaError(
                    f"In row {start + row:,} of {rows.name}, {names[0]!r} has {first[row]:,} values and {name!r} "
                    f"has {lengths[row]:,}.",
                    "Features that are packed together need equal lengths: filter such rows out.",
                )
        return {"lengths": first.astype(np.min_scalar_type(first.max()))}

    whole = np.zeros(len(rows), np.uint8)
    start = 0
    for piece in cached(rows, "lengths", lambda: scan(rows, "Measuring lengths", measure)):
        lengths = piece["lengths"]
        whole = whole.astype(np.promote_types(whole.dtype, lengths.dtype), copy=False)
        whole[start : start + len(lengths)] = lengths
        start += len(lengths)
    return whole


def _lengths(name: str, column: Column) -> Array:
    if isinstance(column, RaggedArray):
        return column.lengths
    if isinstance(column, SparseArray) or len(column.shape) < 2:
        raise SchemaError(f"{name!r} is no list, so it has no length.", "Name a feature that holds a list.")
    return np.full(len(column), column.shape[1])


def row_hashes(name: str, column: Column) -> Array:
    """Return 64 bits for each row, which are equal for equal rows."""
    values: Column
    if isinstance(column, RaggedArray):
        values, offsets = column.values, column.offsets
    else:
        values, offsets = column, np.arange(len(column) + 1)
    if isinstance(values, BytesArray):
        values = _core.hash_strings(values.data, values.offsets).reshape(values.shape)
    if not isinstance(values, np.ndarray):
        raise SchemaError(f"Cannot group by {name!r}: it is sparse, or holds lists of lists.", "Name an id.")
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), np.nan, values + 0.0)  # One NaN, and one zero.
    return _core.hash_strings(as_bytes(values), offsets * (values.itemsize * math.prod(values.shape[1:])))
