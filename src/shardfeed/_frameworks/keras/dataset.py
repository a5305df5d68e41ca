"""A loader as a PyDataset.

Keras makes the same few calls whatever it is doing, so `quirks/keras.py` reads the rest from the call stack:

                        on_epoch_begin, from Keras
        NO EPOCH  ------------------------------------->  IN AN EPOCH (`_epoch`)
                  <-------------------------------------
                   on_epoch_end, or Keras opens it anew

        Keras indexes to look at shapes,                  Keras gets the next batch, whatever index it asks for,
        and nothing moves                                 and in `fit` the loader moves as Keras reaches each step

Anyone else who indexes gets that very batch, from the `Indexer`. That moves the loader only if they have called
`on_epoch_begin` themselves (`_hooked`).
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import keras

from ..._base.errors import UsageError
from ..._loading.caller import Caller
from ..._loading.cursor import Pass
from ..._loading.epochs import Epochs
from ..._loading.feed import Feed
from ..._order.place import Place
from ..quirks import keras as quirks
from ..quirks.callers import find_caller
from ..quirks.jobs import keras_distribution
from ..quirks.keras import Call, current_call, keras_is_asking
from ..quirks.keras_backup import steps_restored
from .inputs import Inputs
from .passes import BatchStream, Indexer, KerasEpoch, StepCallback


class KerasBatches(keras.utils.PyDataset):  # type: ignore[misc]
    """A loader's batches for `fit`, `evaluate` and `predict`.

    `fit` gets the loader's epochs, whatever indices it asks for. The others get all the records in their own
    order, and leave the loader where it is. Anyone else who indexes gets that batch of the present epoch.
    """

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed = feed
        self._cursor = feed.cursor
        self._inputs = Inputs(feed.cursor.epochs)
        self._epoch: KerasEpoch | None = None  # The one that Keras is in.
        self._method: str | None = None  # The Keras method of that epoch, if a callback tells of its steps.
        self._training: BatchStream | None = None
        self._indexer = Indexer(feed, self._inputs)
        self._hooked: Pass | None = None  # The one that someone other than Keras began, by calling the hooks.
        self._steps = self._shards = 1

    def __len__(self) -> int:
        return self._cursor.settle().steps

    def __iter__(self) -> Iterator[Any]:
        yield from self._feed.serve(find_caller(), self._inputs)

    def __repr__(self) -> str:
        return f"<Keras batches of {self._cursor.epochs!r}>"

    @property
    def workers(self) -> int:
        return 1

    @workers.setter
    def workers(self, value: int) -> None:
        _refuse_workers(value > 1)

    @property
    def use_multiprocessing(self) -> bool:
        return False

    @use_multiprocessing.setter
    def use_multiprocessing(self, value: bool) -> None:
        _refuse_workers(value)

    @property
    def num_batches(self) -> int:
        """Return how many batches Keras is to ask for in an epoch.

        With `steps_per_epoch`, each Keras epoch is that many of an endless stream, so none runs short.
        """
        if not keras_is_asking():
            return len(self)
        call = current_call()
        if call is not None and call.opening:
            self._end_epoch(call)  # An error may have left one behind.
            self._inputs.expect_fit_for(call)
            quirks.fix_prefetch(self)
        self._steps = self._steps_for(call)
        self._shards = _data_shards(self._feed)
        return self._steps * self._shards

    def _steps_for(self, call: Call | None) -> int:
        if self._epoch is not None:
            return self._epoch.count
        if call is None:  # A prefetching thread may ask late, and then gets the last answer again.
            return self._steps if self._method else len(self)
        if call.method == "fit" and call.data is self:
            _expect_one_split(self._cursor.settle(), call)
            return call.steps if call.steps and call.epoch is None else len(self)
        return self._evaluation(call).steps

    def _evaluation(self, call: Call) -> Epochs:
        """Return the epochs for `evaluate` or `predict`.

        While `fit` is opening its validation data, the call is `fit`.
        """
        if call.method == "fit":
            call = call._replace(method="evaluate", steps=None)
        caller = quirks.caller_of(call)
        if caller.ranks is None and not self._shares_are_alike(caller):
            if call.method == "predict" and keras.backend.backend() == "jax":
                raise UsageError(
                    "Under keras.distribution the ranks' batches make one array, and their last ones differ in size.",
                    "Predict the last records apart, from ds[n:], or pass drop_last=True.",
                )
            caller = caller._replace(ranks=(0, 1))  # Each record then counts as often as every other.
        return self._feed.epochs_for(caller)

    def _shares_are_alike(self, caller: Caller) -> bool:
        """Return whether the ranks can each keep to their share, and still give the result for all the records."""
        if caller.purpose == "predict" and keras.backend.backend() != "jax":
            return False  # Only JAX joins the ranks' predictions.
        options = self._feed.options
        _, world_size = self._feed.ranks.now()
        if options.by_tokens or not options.equal_steps:
            return world_size == 1
        return options.drop_last or not len(self._cursor.epochs.rows) % world_size

    def on_epoch_begin(self) -> None:
        call = current_call()
        self._end_epoch(call)
        if not keras_is_asking():
            if call is None or call.method != "fit" or call.epoch is not None:
                self._hooked = self._begin_for_others(call)
            return
        if call is None:
            raise UsageError(
                f"shardfeed cannot tell whether Keras {keras.__version__} is training, evaluating or predicting "
                "here, and each needs another order.",
                "Use the fit, evaluate and predict of Keras 3, or loop over loader.keras() yourself.",
            )
        if call.method != "fit" or call.epoch is not None:
            self._epoch = self._training_epoch(call) if call.method == "fit" else self._evaluation_epoch(call)
            self._method = None if call.callbacks is None else call.method
            if call.callbacks is not None:
                self._epoch.before_error = quirks.weight_keeper(call.model)
                _step_callback(call).current = self._epoch

    def on_epoch_end(self) -> None:
        self._end_epoch(current_call())

    def _end_epoch(self, call: Call | None) -> None:
        current = self._epoch
        self._hooked = None
        if current is None:
            return
        nested = call is not None and call.method != "fit" and quirks.is_training()
        if call is not None and nested and self._method == "fit" and current.reached < current.count:
            raise UsageError(
                "fit() is in the middle of an epoch of these batches.",
                f"Give {call.method}() its own, from another call to loader.keras().",
            )
        self._epoch = None
        if current.stream is not self._training:
            current.stop_threads()

    def _evaluation_epoch(self, call: Call) -> KerasEpoch:
        epochs = self._evaluation(call)
        start = epochs.arranged(epochs.start, training=False)
        return KerasEpoch(BatchStream(self._feed, epochs, start, self._inputs), epochs.steps, in_fit=False)

    def _training_epoch(self, call: Call) -> KerasEpoch:
        """Put the loader where this epoch of `fit` starts, and return its batches."""
        cursor = self._cursor
        steps = call.steps
        epochs = cursor.settle()
        was_placed = not cursor.current.begun and cursor.place() != epochs.start
        if call.epoch == call.initial_epoch > 0 and not was_placed:
            steps_before = call.initial_epoch * (steps or epochs.steps)
            cursor.move(epochs.at(*divmod(steps_before, epochs.steps)))
        # With `steps_per_epoch` it goes on in mid-epoch, unless a peek has begun that epoch in another order.
        if steps and cursor.current.start.shuffled == epochs.arranged(epochs.start, call.shuffle).shuffled:
            cursor.move(cursor.place(), resumed=cursor.resumed_at is not None)
        if steps:
            steps -= steps_restored(call, cursor) % steps
        return self._next_steps(steps, training=call.shuffle)

    def _next_steps(self, steps: int | None, training: bool) -> KerasEpoch:
        """Return an epoch of so many of the loader's steps, or else of the rest of its epoch."""
        cursor = self._cursor
        stream = self._training
        current = cursor.follow(cursor.next_pass(training))
        if current.over:  # A state has left nothing of this epoch.
            current.ran_out = True
            current = cursor.follow(cursor.next_pass(training))
        wanted = current.epochs, current.start, training
        if stream is None or (stream.epochs, stream.place(), stream.training) != wanted:
            if stream is not None and (stale := stream.user()) is not None:
                stale.stop_threads()
            self._training = stream = BatchStream(
                self._feed, current.epochs, current.start, self._inputs, training
            )
        return KerasEpoch(stream, steps or current.left, in_fit=True)

    def _begin_for_others(self, call: Call | None) -> Pass:
        """Begin a pass for someone other than Keras.

        Someone's PyDataset around this one has passed a hook on, or someone's own loop has called it.
        """
        caller = Caller() if call is None else quirks.caller_of(call)._replace(knows_length=True)
        current = self._feed.next_pass(caller)
        if not caller.evaluates:
            self._cursor.follow(current)
        return current

    def __getitem__(self, index: int) -> Any:
        index = operator.index(index)
        if keras_is_asking():
            return self._for_keras(index)
        steps = len(self)
        hooked = self._hooked
        if not -steps <= index < steps:
            raise IndexError(f"There is no batch {index}: an epoch has {steps:,}.")
        if hooked is None:
            epochs, start = self._present_epoch()
        else:
            epochs = hooked.epochs
            start = epochs.arranged(epochs.at(hooked.start.epoch), training=hooked.start.shuffled)
            hooked.step = min(hooked.step + 1, hooked.end)
        return self._indexer.batch(epochs, start.at_step(index % steps))

    def _present_epoch(self) -> tuple[Epochs, Place]:
        """Return the epoch for someone who only indexes: a callback, the user, or a dataset that Keras is reading."""
        if self._epoch is not None and self._epoch.in_fit:
            # An epoch's last step has been counted before its batch is asked for.
            epochs, start = self._cursor.epochs, self._cursor.current.start
            return epochs, epochs.arranged(epochs.at(start.epoch), training=start.shuffled)
        caller = find_caller()
        epochs = self._feed.epochs_for(caller)
        number = 0 if caller.evaluates else self._cursor.place().epoch
        return epochs, epochs.arranged(epochs.at(number), training=caller.purpose == "train")

    def _for_keras(self, index: int) -> Any:
        """Return the next batch, although Keras asks for shuffled indices. Outside an epoch it only looks at some."""
        current = self._epoch
        step = index // self._shards
        if current is None and quirks.learning_shapes():
            return self._inputs.peek(index)
        in_step = current is not None and current.taken < current.count
        if current is not None and in_step and (current.in_fit or step == current.taken):
            batch = current.take()
            if self._method is None:  # No callback tells of the steps.
                current.reach(current.taken)
            return batch
        epochs = self._cursor.epochs if current is None else current.stream.epochs
        start = epochs.arranged(epochs.start, training=False)
        return self._indexer.batch(epochs, start.at_step(step % epochs.steps), alone=True)


def _step_callback(call: Call) -> StepCallback:
    """Return the callback that follows this call's steps, and add one if there is none."""
    for callback in call.callbacks.callbacks:
        if isinstance(callback, StepCallback) and callback.method == call.method:
            return callback
    return StepCallback(call.callbacks, call.method, call.model)


def _refuse_workers(wanted: bool) -> None:
    if wanted:
        raise UsageError(
            "The loader reads ahead on threads of its own.", "Pass threads= to ds.loader instead."
        )


def _expect_one_split(epochs: Epochs, call: Call) -> None:
    if epochs.world_size > 1 and quirks.has_several_workers(call.model):
        raise UsageError(
            "tf.distribute splits each batch among its workers, and this loader has only one rank's share, "
            "so records would be dropped.",
            "Pass world_size=1 to ds.loader.",
        )


def _data_shards(feed: Feed) -> int:
    """Return how many times its batches this rank offers to Keras.

    Keras's auto-sharding asks for only every nth index, so it is offered n times this rank's batches.
    """
    distribution = keras_distribution()
    shards: int = getattr(distribution, "num_data_shards", 1)
    if shards == 1 or not getattr(distribution, "auto_shard_dataset", False):
        return 1
    rank, world_size = feed.ranks.now()
    if (rank, world_size) != (distribution.data_shard_id, shards):
        raise UsageError(
            f"keras.distribution makes this process data shard {distribution.data_shard_id} of {shards}, "
            f"but the loader is rank {rank} of {world_size}.",
            "Leave rank and world_size out of ds.loader, "
            f"or pass rank={distribution.data_shard_id} and world_size={shards}.",
        )
    return shards
