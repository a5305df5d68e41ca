"""Records that exist already, as a source. They keep their bytes, unless features were left out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array
from .._base.errors import RowError
from .._base.threads import Pool, thread_count
from .._base.units import KiB, MiB
from .._dataset.records import Records
from .._loading.fetching import LoadedWindow
from .._loading.layout import fits, is_large, window_layout
from .._order.order import EXACT, Order
from .._schema.dtypes import key_bytes
from .._schema.messages import FieldParser
from .._schema.specs import shape_keys, stored_keys
from .._sources.base import Source, SourceRows, fingerprint_of, job_spans
from .shards import made_ahead

# These decide a shuffled conversion's bytes, so they are the same on every machine and store.
_BUFFER_BYTES = 256 * MiB
_BLOCK_BYTES = 256 * KiB
_STRETCHES = 512
# A window is laid out to take half the buffer, and may take this share before each job has to read its own rows.
_MOST_WINDOW_SHARE = 0.6


class DatasetSource(Source):
    """Stored records as a source. With a `seed`, it gives them in a loader's kind of shuffled order."""

    checks_files = True

    def __init__(
        self, records: Records, select: Sequence[str] | None = None, seed: int | None = None
    ) -> None:
        self._records = records = records if select is None else records.select(select)
        self.name, self.rows, self.class_names = records.name, len(records), records.class_names
        self.opaque = records.opaque
        self.sampled = records.sampled and not records.narrowed
        self.foreign = records.foreign
        shapes = [key for spec in records.schema.values() for key in shape_keys(spec)]
        self.schema = records.schema | {
            key: records.full_schema[key] for key in shapes if key in records.full_schema
        }
        keys = [key_bytes(key) for name, spec in records.schema.items() for key in stored_keys(name, spec)]
        self._keys = keys if records.narrowed else None
        if records.narrowed and records.opaque:
            assert isinstance(records.parser, FieldParser)
            records.parser.expect_rewritable()
        self.fingerprint = fingerprint_of([], records.identity, self._keys, seed)
        self._order: Order | None = None
        self._window: LoadedWindow | None = None
        self._windows: Iterator[LoadedWindow] | None = None
        self._reads_ahead = True
        if seed is not None:
            layout = EXACT
            if not fits(records, _BUFFER_BYTES) and records.record_bytes < _BLOCK_BYTES:
                layout = window_layout(records, _BUFFER_BYTES, 1, _BLOCK_BYTES, _STRETCHES, _STRETCHES)
            self._order = Order(self.rows, layout, seed, 0)

    @property
    def view(self) -> Records:
        return self._records

    @property
    def stays_shuffled(self) -> bool:
        """Whether these are records that were shuffled when converted, in the order that this gave them."""
        return self._records.shuffled_on_disk and self._records.selection.rises()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the windows. A cluster's task reads one shard's rows, so it has no use for reading ahead."""
        return {**vars(self), "_window": None, "_windows": None, "_reads_ahead": False}

    def record_bytes(self) -> float | None:
        return self._records.record_bytes if self._keys is None else None

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        while start < stop:
            window = self._window_at(start)
            end = min(stop, window.stop if window else stop)
            for span in job_spans(start, end, self._records.record_bytes, self._size):
                yield functools.partial(self._rows, np.arange(*span), window)
            start = end

    def _size(self, start: int, stop: int) -> int:
        """Give the bytes of these rows. Rows of about one size count as 0, which spares a look at the indexes."""
        uneven = self._records.footprint.uneven
        return int(self._records.sizes(self._stored(np.arange(start, stop))).sum()) if uneven else 0

    def _window_at(self, position: int) -> LoadedWindow | None:
        """Give the loaded window that holds this position, or None if the rows are read directly."""
        order = self._order
        if order is None or (order.layout == EXACT and is_large(self._records)):
            return None
        number = order.window_at(position)
        if self._window is None or self._window.number != number:
            if self._windows is None or self._window is None or self._window.number + 1 != number:
                windows = map(
                    functools.partial(_loaded, self._records, order), range(number, order.layout.windows)
                )
                self._windows = made_ahead(windows) if self._reads_ahead else windows
            self._window = None  # Its memory is needed for the one after next.
            self._window = next(self._windows)
        return self._window

    def _stored(self, positions: Array) -> Array:
        return positions if self._order is None else self._order.rows(positions)

    def _rows(self, positions: Array, window: LoadedWindow | None) -> SourceRows:
        if window is not None and self._order is not None:
            frames = window.take(self._order, positions)
            assert isinstance(frames, _core.Frames)
        else:
            frames = self._records.fetch(self._stored(positions))
        try:
            return SourceRows(frames=self._chosen_from(frames))
        except (_core.Fault, RowError) as fault:
            raise self._records.explain(fault, self._stored(positions)) from None

    def _chosen_from(self, frames: _core.Frames) -> _core.Frames:
        """Give the records, checked, and with no trace of the features that were left out."""
        if self._keys is None:
            frames.check()
            return frames
        if not self.opaque:
            return frames.keep_keys(self._keys)
        assert isinstance(self._records.parser, FieldParser)
        return self._records.parser.rewrite(frames)


def _loaded(records: Records, order: Order, number: int) -> LoadedWindow:
    """Load one window of the order. If its rows are far larger than the mean, it leaves them to the jobs."""
    share = 1 if order.is_one_window else _MOST_WINDOW_SHARE
    with Pool(thread_count(None)) as pool:
        window = LoadedWindow(records, order, number, None, pool.threads, _BUFFER_BYTES * share)
        window.load(pool)
        if window.loaded is not None:
            window.loaded.result()
    return window
