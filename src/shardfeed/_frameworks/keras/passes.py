"""The batches of one Keras epoch, and how far Keras has really come through them."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

import keras

from ..._loading.cursor import Pass
from ..._loading.epochs import Epochs
from ..._loading.feed import Feed
from ..._order.place import Place


class BatchStream:
    """Batches from `place` on, epoch after epoch. It moves no cursor, and has threads only inside an epoch."""

    def __init__(
        self, feed: Feed, epochs: Epochs, place: Place, convert: Callable[[Any], Any], training: bool = False
    ) -> None:
        self.feed = feed
        self.epochs = epochs
        self.training = training
        self._convert = convert
        self.user: Callable[[], KerasEpoch | None] = lambda: (
            None
        )  # A weak reference to the epoch that reads it.
        self._current = Pass(epochs, place)
        self._batches: Generator[Any, None, None] | None = None

    def place(self) -> Place:
        """Return that of its next batch."""
        current = self._current
        return self.epochs.arranged(current.place(), self.training) if current.begun else current.start

    def take(self) -> Any:
        if self._batches is None:
            self._current = Pass(self.epochs, self.place())
            self._batches = self.feed.read(self._current, self._convert)
        try:
            batch = next(self._batches)
        except BaseException:
            self.close()
            raise
        if self._current.over:
            self.close()
        return batch

    def close(self) -> None:
        batches, self._batches = self._batches, None
        if batches is not None:
            batches.close()


class Indexer:
    """A reader of any batch of any epoch, from any thread. It moves nothing, and reads ahead along a run of steps."""

    def __init__(self, feed: Feed, convert: Callable[[Any], Any]) -> None:
        self._feed = feed
        self._convert = convert
        self._lock = threading.Lock()
        self._stream: BatchStream | None = None
        self._following: tuple[Epochs, Place] | None = None

    def batch(self, epochs: Epochs, place: Place, alone: bool = False) -> Any:
        with self._lock:
            in_a_run = self._following == (epochs, place) and not alone
            self._following = None
            if in_a_run:
                self._stream = self._stream or BatchStream(self._feed, epochs, place, self._convert)
                batch = self._stream.take()
            else:
                if self._stream is not None:
                    self._stream.close()
                self._stream = None
                (batch,) = self._feed.read(Pass(epochs, place), self._convert, stride=epochs.steps)
            self._following = epochs, place.at_step(place.step + 1)
            return batch


class KerasEpoch:
    """The next `count` batches of a stream. In `fit`, the loader's cursor moves as Keras reaches them.

    On TensorFlow a prefetching thread takes the batches, while the caller's thread reaches them.
    """

    def __init__(self, stream: BatchStream, count: int, in_fit: bool) -> None:
        self.stream = stream
        self.count = count
        self.in_fit = in_fit
        self.taken = 0  # The batches that Keras has asked for.
        self.reached = 0  # The steps that Keras has begun.
        self._made = 0  # The batches that have come from the stream, which is the greater of those two.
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
        """Note that Keras is about to use the first `steps` batches.

        Keras is about to use the first `steps`. An error raised here keeps its type, unlike in tf.data.
        """
        steps = min(steps, self.count)
        self._make(steps)
        feed = self.stream.feed
        steps_to_count = steps - self.reached if self.in_fit else 0
        for _ in range(steps_to_count):
            if feed.cursor.current.over:  # With `steps_per_epoch`, the loader's epochs are laid end to end.
                feed.cursor.follow(feed.cursor.next_pass(self.stream.training))
            try:
                feed.count(feed.cursor.current)
            except BaseException:
                self.before_error()
                raise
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
        """Stop the threads if that needs no waiting.

        This is for the garbage collector, which may run on a thread that the lock's holder is waiting for.
        """
        self.over = True
        if self.stream.user() is self and self._lock.acquire(blocking=False):
            try:
                self.stream.close()
            finally:
                self._lock.release()


class StepCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """A callback that joins those of one call, to tell its epochs of each step and of the end.

    Keras reports no end after an error or Ctrl-C, but it then lets go of its callbacks.
    """

    def __init__(self, callbacks: Any, method: str, model: Any) -> None:
        super().__init__()
        self.current: KerasEpoch | None = None
        self._callbacks = weakref.ref(callbacks)
        self.method = method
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

    def _release(self, current: KerasEpoch) -> None:
        # TensorFlow keeps a generator's dataset for good, and so the loader.
        if self._on_tensorflow and current.in_fit:
            current.stream.feed.reader.release()

    on_train_batch_begin = functools.partialmethod(_step, "fit")
    on_test_batch_begin = functools.partialmethod(_step, "evaluate")
    on_predict_batch_begin = functools.partialmethod(_step, "predict")
    on_train_end = functools.partialmethod(_end, "fit")
    on_test_end = functools.partialmethod(_end, "evaluate")
    on_predict_end = functools.partialmethod(_end, "predict")
