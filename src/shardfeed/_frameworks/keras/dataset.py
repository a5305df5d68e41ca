"""A loader as a PyDataset."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import keras

from ..._base.errors import UsageError, warn
from ..._loading.cursor import Cursor
from ..quirks import keras as quirks
from ..quirks.keras import Call, current_call, keras_is_asking
from ..quirks.keras_backup import steps_restored
from .inputs import Inputs
from .passes import Follower, Indexer, Pass, Stream


class KerasBatches(keras.utils.PyDataset):  # type: ignore[misc]
    """A loader's batches for `fit`, `evaluate` and `predict`.

    `fit` gets the loader's epochs, whatever indices it asks for. The others get the records in their own
    order, and leave the loader where it is. Anyone else who indexes gets that batch of the present epoch.
    """

    def __init__(self, cursor: Cursor) -> None:
        super().__init__()
        if not cursor.settle().steps:
            raise UsageError(f"Keras needs at least one batch, and {cursor.epochs!r} has none.")
        self._cursor, self._inputs = cursor, Inputs(cursor.pipeline)
        self._pass: Pass | None = None
        self._method: str | None = None
        self._training: Stream | None = None
        self._indexer = Indexer(self._inputs)
        self._begun: Cursor | None = None  # At the epoch that hooks called by anyone but Keras began.
        self._shards = 1

    def __len__(self) -> int:
        return self._cursor.settle().steps

    def __iter__(self) -> Iterator[Any]:
        return self._cursor.serve(self._inputs)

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
        """With `steps_per_epoch`, each Keras epoch is that many of an endless stream, so none runs short."""
        call = current_call()
        if keras_is_asking():
            self._shards = _data_shards(self._cursor)
        if call is not None and call.opening:
            self._end_pass(call)  # An error may have left one behind.
            self._inputs.expect_fit_for(call)
            _expect_one_split(self._cursor, call)
            quirks.fix_prefetch(self)
        if self._pass is not None:
            return self._pass.count * self._shards
        steps = call.steps if call is not None and call.method == "fit" and call.epoch is None else None
        return (steps or len(self)) * self._shards

    def on_epoch_begin(self) -> None:
        call = current_call()
        self._end_pass(call)
        if not keras_is_asking():
            if call is not None and call.method != "fit":
                self._begun = self._cursor.twin(self._cursor.epochs.start, shuffle=False)
            elif call is None or call.epoch is not None:
                self._begun = self._cursor.twin(self._cursor.claim().place)
            return
        if call is None:
            warn(
                f"shardfeed cannot tell which method of Keras {keras.__version__} is running, so each pass is the "
                "loader's next epoch, from its start. predict() follows the loader's order, initial_epoch and "
                "steps_per_epoch do not move it, and its state may be some batches ahead."
            )
            current = self._training_pass(None)
        elif call.method != "fit":
            # The first few batches of sorted data would be no fair sample.
            sampled = call.method == "evaluate" and call.steps is not None and call.steps < len(self)
            twin = self._cursor.twin(self._cursor.epochs.start, shuffle=sampled)
            current = Pass(Stream(twin, self._inputs), len(self), None)
        elif call.epoch is not None:
            current = self._training_pass(call)
        else:
            return
        self._pass, self._method = current, None
        if call is not None and call.callbacks is not None:
            self._method, current.before_error = call.method, quirks.weight_keeper(call.model)
            _follower(call).current = current

    def on_epoch_end(self) -> None:
        self._end_pass(current_call())

    def _end_pass(self, call: Call | None) -> None:
        current, self._begun = self._pass, None
        if current is None:
            return
        nested = call is not None and call.method != "fit" and quirks.is_training()
        if call is not None and nested and self._method == "fit" and current.reached < current.count:
            raise UsageError(
                "fit() is in the middle of an epoch of these batches.",
                f"Give {call.method}() its own, from another call to loader.keras().",
            )
        self._pass = None
        if current.stream is not self._training:
            current.stop_threads()

    def _training_pass(self, call: Call | None) -> Pass:
        cursor, steps = self._cursor, None if call is None else call.steps
        placed = not cursor.progress.claimed and cursor.place() != cursor.epochs.start
        if call is not None and call.epoch == call.initial_epoch > 0 and not placed:
            epoch, step = divmod(call.initial_epoch * (steps or len(self)), len(self))
            cursor.move(cursor.epochs.at(epoch, step))
        if call is not None and steps:
            cursor.move(cursor.place())
            steps -= steps_restored(call, cursor) % steps
        progress = cursor.claim()
        stream = self._training
        if stream is None or stream.twin.place() != progress.place:
            if stream is not None and (stale := stream.user()) is not None:
                stale.stop_threads()
            self._training = stream = Stream(cursor.twin(progress.place), self._inputs)
        return Pass(stream, steps or progress.steps - progress.step, cursor)

    def __getitem__(self, index: int) -> Any:
        index, current, begun, cursor = operator.index(index), self._pass, self._begun, self._cursor
        if keras_is_asking():
            return self._for_keras(index, current)
        steps = len(self)
        if not -steps <= index < steps:
            raise IndexError(f"There is no batch {index}: an epoch has {steps:,}.")
        if begun is None:
            # An epoch's last step has been counted before its batch is asked for.
            training = current is not None and current.cursor is not None
            epoch = (cursor.progress.place if training else cursor.place()).epoch
            return self._indexer.batch(cursor, cursor.epochs.at(epoch, index % steps))
        if begun.pipeline is cursor.pipeline:
            cursor.progress.step = min(cursor.progress.step + 1, cursor.progress.steps)
        return self._indexer.batch(begun, begun.epochs.at(begun.progress.place.epoch, index % steps))

    def _for_keras(self, index: int, current: Pass | None) -> Any:
        cursor, step = self._cursor, index // self._shards
        if current is None and quirks.learning_shapes():
            return self._inputs.peek(index)
        if current is None or current.taken >= current.count:
            place = cursor.epochs.at(cursor.place().epoch, step % len(self))
            return self._indexer.batch(cursor, place, alone=True)
        if current.cursor is None and step != current.taken:
            return self._indexer.batch(current.stream.twin, cursor.epochs.at(0, step), alone=True)
        batch = current.take()
        if self._method is None:
            current.reach(current.taken)
        return batch


def _follower(call: Call) -> Follower:
    for callback in call.callbacks.callbacks:
        if isinstance(callback, Follower) and callback.method == call.method:
            return callback
    return Follower(call.callbacks, call.method, call.model)


def _refuse_workers(wanted: bool) -> None:
    if wanted:
        raise UsageError(
            "The loader reads ahead on threads of its own.", "Pass threads= to ds.loader instead."
        )


def _expect_one_split(cursor: Cursor, call: Call) -> None:
    if cursor.epochs.world_size > 1 and quirks.has_several_workers(call.model):
        raise UsageError(
            "tf.distribute splits each batch among its workers, and this loader has only one rank's share, "
            "so records would be dropped.",
            "Pass world_size=1 to ds.loader.",
        )


def _data_shards(cursor: Cursor) -> int:
    """Keras's auto-sharding asks for only every nth index, so it is offered n times this rank's batches."""
    distribution = keras.distribution.distribution()
    shards: int = getattr(distribution, "num_data_shards", 1)
    if shards == 1 or not getattr(distribution, "auto_shard_dataset", False):
        return 1
    rank, world_size = cursor.settle().rank, cursor.epochs.world_size
    if (rank, world_size) != (distribution.data_shard_id, shards):
        raise UsageError(
            f"keras.distribution makes this process data shard {distribution.data_shard_id} of {shards}, "
            f"but the loader is rank {rank} of {world_size}.",
            "Leave rank and world_size out of ds.loader, "
            f"or pass rank={distribution.data_shard_id} and world_size={shards}.",
        )
    return shards
