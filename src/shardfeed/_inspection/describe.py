"""`Dataset.describe`: one pass over all rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from .._arrays import Array, Batch, BytesArray, Column, offsets_of, row_of
from .._base.errors import RowError, UsageError, whole_number
from .._base.threads import raise_if_stopped, run_in_order
from .._base.units import MiB
from .._schema.budget import runs_of_sizes
from .._schema.codec import AnyCodec, codec_of
from .._schema.lists import faults_of
from .._schema.roles import padding_marks
from .._schema.rows import Rows
from .passes import summaries
from .tally import Tally, flat_values, without_padding
from .text import aligned, number, value_text

T = TypeVar("T")

# At most so many bytes, and so many files, are decoded together.
_DECODED_BYTES, _MOST_DECODED = 4 * MiB, 8
_GROWTH = 8  # Where no header tells a file's decoded size, it is taken to grow so many times.


class Description(dict[str, dict[str, Any]]):
    """The statistics of each feature, by its name: a dict that prints as a table."""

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
    tallies = Tallies(rows, list(rows.schema), [float(level or 0) for level in levels])
    for found in summaries(rows, "Describing", tallies.of_batch):
        tallies.merge(found)
    return Description(tallies.results(top))


class Tallies:
    """A tally for each of some features. Batches are tallied apart, on any thread, and merged in their order."""

    def __init__(
        self, rows: Rows, names: Sequence[str], levels: Sequence[float], counts_values: bool = True
    ) -> None:
        self._rows = rows
        self._marks = padding_marks(rows.schema)
        self._items = {name: codec_of(rows.schema[name]).item for name in names}
        self._new = functools.partial(Tally, levels, counts_values)
        self._totals = {name: self._new() for name in names}

    def of_batch(self, ids: Array, batch: Batch) -> dict[str, Tally]:
        found = {}
        for name, item in self._items.items():
            tally = found[name] = self._new(seed=int(ids[0]) + 1)
            mark = batch[self._marks[name]] if name in self._marks else None
            if item.media:
                with self._rows.explaining(ids), faults_of(name):
                    _add_decoded(tally, name, item, without_padding(batch[name], mark))
            else:
                tally.add(batch[name], mark)
        return found

    def merge(self, found: dict[str, Tally]) -> None:
        self._for_each_feature(lambda name: self._totals[name].merge(found[name]))

    def results(self, top: int | None) -> dict[str, dict[str, Any]]:
        return self._for_each_feature(lambda name: self._totals[name].result(top))

    def _for_each_feature(self, work: Callable[[str], T]) -> dict[str, T]:
        """Share the features among the cores. With many distinct values, merging takes longer than tallying."""
        jobs = (functools.partial(work, name) for name in self._totals)
        return dict(zip(self._totals, run_in_order(jobs), strict=True))


def _add_decoded(tally: Tally, name: str, item: AnyCodec, column: Column) -> None:
    """Tally decoded pictures or sounds, a few at a time however many a record holds."""
    strings, counts, _ = flat_values(column)
    assert isinstance(strings, BytesArray)
    sizes = [np.zeros(0, np.int64)]
    weights = np.diff(strings.offsets) * _GROWTH
    if (pictures := item.pending(name, column)) is not None:
        weights = pictures.frame_sizes.prod(axis=1) * pictures.source.channels
    for run in runs_of_sizes(weights.clip(_DECODED_BYTES // _MOST_DECODED), _DECODED_BYTES):
        raise_if_stopped()
        try:
            values, lengths, width = flat_values(item.decode(strings[run.start : run.stop]))
        except RowError as error:
            error.row = row_of(offsets_of(counts), run.start + error.row)
            raise
        tally.add_values(values, width)
        sizes.append(lengths)
    # `sizes` has the values in each file, and `counts` the files in each row. This gives the values in each row.
    tally.add_lengths(np.diff(offsets_of(np.concatenate(sizes))[offsets_of(counts)]))
