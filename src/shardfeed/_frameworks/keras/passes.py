"""The batches of one Keras epoch, and how far Keras has really come through them."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

import keras

from ..._loading.cursor import Cursor
from ..._order.place import Place


class Stream:
    """Batches from a loader's twin, epoch after epoch. It has threads only inside an epoch."""

    def __init__(self, twin: Cursor, finish: Callable[[Any], Any]) -> None:
        self.twin, self._finish = twin, finish
        self.user: Callable[[], Pass | None] = lambda: None
        self._batches: Generator[Any, None, None] | None = None

    def take(self) -> Any:
        twin = self.twin
        if self._batches is None:
            twin.move(twin.place())
            self._batches = twin.serve(self._finish)
        try:
            batch = next(self._batches)
        except BaseException:
            self.close()
            raise
        if twin.progress.step >= twin.progress.steps:
            self.close()
        return batch

    def close(self) -> None:
        batches, self._batches = self._batches, None
        if batches is not None:
            batches.close()


class Indexer:
    """Any batch of any epoch, from any thread. It moves nothing, and reads ahead along a run of steps."""

    def __init__(self, finish: Callable[[Any], Any]) -> None:
        self._finish, self._lock = finish, threading.Lock()
        self._stream: Stream | None = None
        self._following: object = None

    def batch(self, cursor: Cursor, place: Place, alone: bool = False) -> Any:
        with self._lock:
            in_a_run, self._following = self._following == (cursor.pipeline, place) and not alone, None
            if in_a_run:
                self._stream = self._stream or Stream(cursor.twin(place), self._finish)
                batch = self._stream.take()
            else:
                if self._stream is not None:
                    self._stream.close()
                self._stream = None
                (batch,) = cursor.twin(place).serve(self._finish, stride=cursor.epochs.steps)
            self._following = cursor.pipeline, place.at_step(place.step + 1)
            return batch


class Pass:
    """The next `count` batches of a stream. If it has a `cursor`, that moves as Keras reaches them.

    On TensorFlow a prefetching thread takes the batches, while the caller's thread reaches them.
    """

    def __init__(self, stream: Stream, count: int, cursor: Cursor | None) -> None:
        self.stream, self.count, self.cursor = stream, count, cursor
        self.taken = self.reached = self._made = 0
        self.over = False
        self.before_error: Callable[[], None] = lambda: None
        self._ready: deque[Any] = deque()
        self._error: Exception | None = None
        self._lock = threading.Lock()
        stream.user = weakref.ref(self)

    def take(self) -> Any:
        self.taken += 1
        self._make(self.taken)
        return self._ready.popleft()

    def reach(self, steps: int) -> None:
        """Keras is about to use the first `steps`. An error raised here keeps its type, unlike in tf.data."""
        steps = min(steps, self.count)
        self._make(steps)
        if self.cursor is not None and steps > self.reached:
            self.cursor.skip(steps - self.reached)
        self.reached = max(steps, self.reached)

    def _make(self, count: int) -> None:
        try:
            while self._made < count:
                with self._lock:
                    if self._made < count:
                        self._make_one()
        except BaseException:
            self.before_error()
            raise

    def _make_one(self) -> None:
        if self._error is not None:
            raise self._error
        try:
            self._ready.append(self.stream.take())
        except Exception as error:
            self._error = error
            raise
        finally:
            if self.over:  # A prefetching thread came late.
                self.stream.close()
        self._made += 1

    def stop_threads(self) -> None:
        with self._lock:
            self.over = True
            self.stream.close()

    def abandon(self) -> None:
        """For the garbage collector, which may run on a thread that the lock's holder is waiting for."""
        self.over = True
        if self.stream.user() is self and self._lock.acquire(blocking=False):
            try:
                self.stream.close()
            finally:
                self._lock.release()


class Follower(keras.callbacks.Callback):  # type: ignore[misc]
    """Joins the callbacks of one call, to tell its passes of each step and of the end.

    Keras reports no end after an error or Ctrl-C, but it then lets go of its callbacks.
    """

    def __init__(self, callbacks: Any, method: str, model: Any) -> None:
        super().__init__()
        self.current: Pass | None = None
        self._callbacks, self.method = weakref.ref(callbacks), method
        self._on_tensorflow = keras.backend.backend() == "tensorflow"
        self._stride = getattr(model, "steps_per_execution", 1)
        callbacks.callbacks = [*callbacks.callbacks, self]

    def _step(self, method: str, batch: int, logs: Any = None) -> None:
        if method == self.method and self.current is not None:
            if self._on_tensorflow and not batch:
                from ..quirks.tensorflow import restore_malloc

                restore_malloc()
            self.current.reach(batch + self._stride)

    def _end(self, method: str, logs: Any = None) -> None:
        if method == self.method and (callbacks := self._callbacks()) is not None:
            callbacks.callbacks = [other for other in callbacks.callbacks if other is not self]
            if self.current is not None:
                self.current.stop_threads()
                self._release(self.current)
            self.current = None

    def __del__(self) -> None:
        if self.current is not None:
            self.current.abandon()
            self._release(self.current)

    def _release(self, current: Pass) -> None:
        # TensorFlow keeps a generator's dataset for good, and so the loader.
        if self._on_tensorflow and current.cursor is not None:
            current.cursor.pipeline.feed.release()

    on_train_batch_begin = functools.partialmethod(_step, "fit")
    on_test_batch_begin = functools.partialmethod(_step, "evaluate")
    on_predict_batch_begin = functools.partialmethod(_step, "predict")
    on_train_end = functools.partialmethod(_end, "fit")
    on_test_end = functools.partialmethod(_end, "evaluate")
    on_predict_end = functools.partialmethod(_end, "predict")
