"""A loader as a `tf.data.Dataset`."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from ..._arrays import Array
from ..._base.errors import UsageError
from ..._loading.caller import Caller
from ..._loading.cursor import Pass
from ..._loading.feed import Feed
from ..quirks import tensorflow as quirks
from ..quirks.jobs import keras_distribution, keras_shards_tf_data
from ..quirks.keras import caller_through_others
from .bundles import LARGEST_BUNDLED_BYTES, bundled
from .counting import Counters
from .signature import Signature


def dataset(feed: Feed) -> Any:
    """Return the loader as a `tf.data.Dataset`.

    It has a generator for the start and end of each epoch, and one bare call for each batch or bundle.

    A generator for the batches too would check and convert each one again, in Python.
    """
    parts = _take_ranks(feed)
    epochs = feed.cursor.settle()
    if epochs.world_size > 1 and keras_shards_tf_data(keras_distribution()):
        raise UsageError(
            "keras.distribution shards a tf.data.Dataset, and this one is a rank's share already, so a model "
            "would miss records.",
            "Use loader.keras(), or make the distribution with auto_shard_dataset=False.",
        )
    signature = Signature(epochs, parts)
    counters = Counters(feed)
    in_bundles = signature.plain_bytes() <= LARGEST_BUNDLED_BYTES
    running: dict[int, Iterator[list[Array]]] = {}
    numbers = itertools.count()

    def one_epoch() -> Iterator[tuple[int, int]]:
        quirks.restore_malloc()
        now = feed.cursor.settle()
        if (now.world_size, now.options.parts) != (epochs.world_size, epochs.options.parts):
            raise UsageError(
                "The number of ranks or replicas has changed since this tf.data.Dataset was made.",
                "Call loader.tf() after setting up the processes, and use a loader with one strategy only.",
            )
        number = next(numbers)
        counter = counters.for_reader_of(made(), countable=parts == 1)
        current, batches = counter.begin(_caller_of(made()), signature.take_apart, parts)
        count = _elements(current, parts)
        with contextlib.closing(batches):
            running[number] = bundled(itertools.islice(batches, count)) if in_bundles else batches
            try:
                yield number, count
            finally:
                del running[number]

    def next_parts(number: Any) -> list[Array]:
        return next(running[int(number)])

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def fetch(number: Any) -> Any:
        tensors = tf.numpy_function(next_parts, [number], signature.dtypes)
        element = signature.put_together(tensors, in_bundles)
        # `unbatch` would crash the process on a bundle of empty batches.
        return tf.data.Dataset.from_tensor_slices(element) if in_bundles else element

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def steps(number: Any, count: Any) -> Any:
        calls = tf.data.Dataset.from_tensors(number).repeat()
        return (calls.flat_map(fetch) if in_bundles else calls.map(fetch)).take(count)

    scalar = tf.TensorSpec((), tf.int64)
    starts = tf.data.Dataset.from_generator(one_epoch, output_signature=(scalar, scalar))
    # TensorFlow keeps every Python function that it was given for good, and so the loader.
    weakref.finalize(starts, feed.reader.release)
    options = quirks.untuned_options()
    # Ranks have their shares already. Otherwise tf.distribute takes each worker's part of every batch.
    policies = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = (
        policies.OFF if epochs.world_size > 1 else policies.DATA
    )
    result = _of_length(starts.flat_map(steps), epochs.steps * parts).with_options(options)
    made = weakref.ref(result)
    return result


def _take_ranks(feed: Feed) -> int:
    """Tell the loader a strategy's ranks, and return how many batches make a step.

    Under `distribute_datasets_from_function`, a step takes a batch for each local replica.
    """
    context = quirks.input_context()
    if context is None:
        return feed.cursor.options.parts
    if context.num_input_pipelines > 1:
        feed.ranks.tell((context.input_pipeline_id, context.num_input_pipelines))
    replicas: int = context.num_replicas_in_sync // context.num_input_pipelines
    feed.cursor.adjust(parts=replicas)
    return replicas


def _caller_of(batches: Any) -> Caller:
    return caller_through_others(lambda data: quirks.is_built_on(data, batches)) or Caller()


def _elements(current: Pass, parts: int) -> int:
    """Return the batches that a pass gives. A step with fewer rows than parts gives fewer."""
    if parts == 1:
        return current.left
    run = current.epochs.plan(current.start).run
    return int(run.spans(run.steps)[1].clip(max=parts).sum())


def _of_length(batches: Any, length: int) -> Any:
    """Declare the cardinality. `assert_cardinality` would refuse the shorter rest of a resumed epoch.

    Repeating nothing for ever counts as infinite, yet ends at once, and `take` makes that a number.
    """
    nothing = batches.take(0).filter(tf.autograph.experimental.do_not_convert(lambda *_: False))
    return batches.concatenate(nothing.repeat()).take(length)
