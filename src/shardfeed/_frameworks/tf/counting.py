"""Moving a loader's cursor by what the loop gets from tf.data, which may have read further ahead.

    the loader --> prefetch, map, repeat... --> an iterator --> the loop
        |                                           |
        +-- each batch joins `_waiting` ------------+-- each element takes the oldest off, and counts it

That works if a Python iterator reads, and each stage gives one element for each batch. Otherwise the cursor
moves as tf.data reads, and there is no state until the iterator has run out.
"""

from __future__ import annotations

import contextlib
import copy
import threading
import weakref
from collections import deque
from typing import Any

from ..._loading.caller import Caller
from ..._loading.cursor import Pass
from ..._loading.feed import Batches, Feed
from ..._loading.finisher import Convert
from ..quirks import tensorflow as quirks

_UNCOUNTED = (
    "tf.data reads ahead of the loop here, as in a strategy or a graph. Save the count of steps instead, and "
    "resume with loader.set_epoch(epoch, step=step). For Keras, use loader.keras()."
)


class Counter:
    """The count of what one iterator has given. tf.data's threads read, while the loop's thread gets the elements."""

    def __init__(self, feed: Feed, exact: bool) -> None:
        self._feed = feed
        self._exact = exact
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Pass, Caller]] = deque()  # For each batch that the loop has not got.
        self._latest: Pass | None = None
        self._first_call_waits = True  # It began before the iterator was watched, so it will not report.

    def begin(self, caller: Caller, convert: Convert, parts: int) -> tuple[Pass, Batches]:
        """Return the next pass, and its batches."""
        feed = self._feed
        with self._lock:
            if self._waiting and self._latest is not None:  # A `repeat` has come round before the loop.
                epochs = self._latest.epochs
                epoch = self._latest.start.epoch + 1
                current = Pass(epochs, epochs.arranged(epochs.at(epoch), caller.purpose == "train"))
            else:
                current = feed.begin(caller)
            current.refusal = "" if self._exact else _UNCOUNTED
            current.ran_out = current.over
            self._latest = current
        return current, self._noted(current, caller, feed.read(copy.copy(current), convert, parts=parts))

    def _noted(self, current: Pass, caller: Caller, batches: Batches) -> Batches:
        with contextlib.closing(batches):
            for batch in batches:
                with self._lock:
                    self._waiting.append((current, caller))
                    if self._first_call_waits or not self._exact:
                        self._first_call_waits = False
                        self._count_oldest()
                yield batch

    def _count_oldest(self) -> None:
        current, caller = self._waiting.popleft()
        if not current.begun:
            self._feed.follow(current, caller)
        if not current.over:
            self._feed.count(current)

    def got_element(self) -> None:
        with self._lock:
            if self._waiting:
                self._count_oldest()

    def ran_out(self) -> None:
        if self._latest is not None and self._latest.over:
            self._latest.refusal = ""

    def lose_count(self) -> None:
        with self._lock:
            self._exact = False
            while self._waiting:
                self._count_oldest()
            if self._latest is not None:
                self._latest.refusal = _UNCOUNTED


class Counters:
    """The counters of one dataset's iterators. It finds that of the iterator that is beginning an epoch."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._repeating: weakref.ref[Counter] | None = None

    def for_reader_of(self, batches: Any, countable: bool) -> Counter:
        iterator = quirks.waiting_iterator(batches)
        if iterator is None:
            # An iterator that repeats and prefetches begins its later epochs while the loop is busy.
            repeating = None if self._repeating is None else self._repeating()
            return repeating or Counter(self._feed, exact=False)
        counter: Counter | None = quirks.listener_of(iterator)
        if counter is None:
            stages = quirks.stages_after(iterator, batches)
            counter = Counter(self._feed, exact=countable and stages is not None)
            quirks.watch(iterator, counter)
            self._repeating = weakref.ref(counter) if stages and "Repeat" in stages else None
        return counter
