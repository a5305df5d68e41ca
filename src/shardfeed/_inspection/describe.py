"""`Dataset.describe`: one pass over all rows."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from .._arrays import Array, Batch, BytesArray, Column, offsets_of, row_of
from .._base.errors import RowError, UsageError, whole_number
from .._base.progress import Progress
from .._base.threads import Pool, Task, thread_count
from .._base.units import MiB
from .._schema.budget import row_runs, runs_of_sizes
from .._schema.codec import AnyCodec, codec_of
from .._schema.lists import faults_of
from .._schema.roles import padding_marks
from .._schema.rows import Rows
from .sample import read_encoded
from .tally import Tally, flat_values, without_padding
from .text import aligned, number, value_text

_BATCH_BYTES = 4 * MiB
# Each column of each batch costs some Python, so a wide table is read in fewer batches.
_WIDE_BATCH_BYTES, _WIDE_FEATURES = 16 * MiB, 32
_MOST_BATCH_RECORDS = 1 << 16
_AHEAD_BYTES = 48 * MiB
# Decoded together. Where no header tells a file's decoded size, it is taken to grow so many times.
_DECODED_BYTES, _MOST_DECODED, _GROWTH = 4 * MiB, 8, 8


class Description(dict[str, dict[str, Any]]):
    """A dict that prints as a table."""

    def __repr__(self) -> str:
        keys = ("count", "missing", "nan", "min", "max", "mean", "std")
        rows = [["feature", *keys, "distinct", "commonest"]]
        for name, facts in self.items():
            distinct = number(facts["distinct"]) + ("" if facts["exact"] else "+")
            top = ", ".join(f"{value_text(value, 16)} ({count:,})" for value, count in facts["top"][:2])
            rows.append([name, *(number(facts[key]) for key in keys), distinct, top])
        return "\n".join(aligned(rows, right=range(1, len(keys) + 2)))


def describe(rows: Rows, top: int | None, quantiles: Iterable[float]) -> Description:
    top = None if top is None else whole_number("top", top, 0)
    levels = list(quantiles) if isinstance(quantiles, Iterable) else [None]
    if not all(isinstance(level, Real) and 0 <= float(level) <= 1 for level in levels):
        raise UsageError(f"quantiles must be a list of numbers from 0 to 1, not {quantiles!r}.")
    tallies = {name: Tally([float(level or 0) for level in levels]) for name in rows.schema}
    items = {name: codec_of(spec).item for name, spec in rows.schema.items()}
    marks = padding_marks(rows.schema)
    with Progress("Describing", len(rows)) as progress, Pool(min(thread_count(None), 2)) as pool:
        for ids, batch in _batches(rows):
            for name, tally in tallies.items():
                mark = batch[marks[name]] if name in marks else None
                if items[name].media:
                    with rows.explaining(ids), faults_of(name):
                        _add_decoded(tally, name, items[name], without_padding(batch[name], mark), pool)
                else:
                    tally.add(batch[name], mark)
            progress.advance(len(ids))
            del batch
    return Description({name: tally.result(top) for name, tally in tallies.items()})


def _batches(rows: Rows) -> Iterator[tuple[Array, Batch]]:
    """Read ahead, by their bytes: a batch that is over the budget by itself waits for its turn."""
    batch_bytes = _WIDE_BATCH_BYTES if len(rows.schema) > _WIDE_FEATURES else _BATCH_BYTES
    waiting: deque[tuple[Array, int, Task[Batch]]] = deque()
    with Pool(min(max(rows.footprint.cost.requests, 2), 8)) as pool:
        for span in row_runs(rows, batch_bytes, _MOST_BATCH_RECORDS):
            ids = np.arange(span.start, span.stop)
            size = max(int(rows.sizes(ids).sum()), batch_bytes)
            while waiting and size + sum(held for _, held, _ in waiting) > _AHEAD_BYTES:
                yield waiting[0][0], waiting.popleft()[2].result()
            waiting.append((ids, size, pool.submit(functools.partial(read_encoded, rows, ids))))
        while waiting:
            yield waiting[0][0], waiting.popleft()[2].result()


def _add_decoded(tally: Tally, name: str, item: AnyCodec, column: Column, pool: Pool) -> None:
    """A few pictures or sounds at a time, however many a record holds."""
    strings, counts, _ = flat_values(column)
    assert isinstance(strings, BytesArray)
    sizes, weights = [np.zeros(0, np.int64)], np.diff(strings.offsets) * _GROWTH
    if (pictures := item.pending(name, column)) is not None:
        weights = pictures.frame_sizes.prod(axis=1) * pictures.source.channels
    runs = runs_of_sizes(weights.clip(_DECODED_BYTES // _MOST_DECODED), _DECODED_BYTES)

    def decode(first: int, stop: int) -> Column:
        try:
            return item.decode(strings[first:stop])
        except RowError as error:
            error.row = row_of(offsets_of(counts), first + error.row)
            raise

    jobs = (functools.partial(decode, run.start, run.stop) for run in runs)
    for values, lengths, width in map(flat_values, pool.map(jobs, ahead=2)):
        tally.add_values(values, width)
        sizes.append(lengths)
    tally.add_lengths(np.diff(offsets_of(np.concatenate(sizes))[offsets_of(counts)]))
