"""tf.data: what its iterators have handed to the loop, and its defaults, which are made for slow generators."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any, Protocol

import tensorflow as tf

from ..._base.units import MiB
from . import all_threads, frames_in, is_known, mix_in, original, owner_of, version_of

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The stages that give each of their input's elements once, in order.
_ONE_FOR_ONE = ("Options", "Prefetch", "Map", "ParallelMap", "Repeat", "Take", "AssertCardinality")


def untuned_options() -> Any:
    options = tf.data.Options()
    # The loader reads ahead already, and would count what tf.data prefetched as handed out.
    options.experimental_optimization.inject_prefetch = False
    # An iterator that is never read must not start to read.
    options.experimental_warm_start = False
    # The tuner has nothing to tune here, and stopping it can hold up the end of an epoch for seconds.
    options.autotune.enabled = False
    return options


def with_fixed_prefetch(batches: Any) -> Any:
    """Return the same pipeline, ending in a prefetch of two batches in place of the one that it has."""
    if "Prefetch" in type(batches).__name__:
        batches = getattr(batches, "_input_dataset", batches)
    return batches.prefetch(2).with_options(untuned_options())


def input_context() -> Any:
    """Return the one that `distribute_datasets_from_function` gave the function that is making a dataset, or None."""
    frames = frames_in("tensorflow.python.distribute") if is_known("tensorflow") else ()
    values = (value for frame in frames for value in frame.f_locals.values())
    return next((value for value in values if isinstance(value, tf.distribute.InputContext)), None)


def is_built_on(outer: Any, inner: Any) -> bool:
    if not isinstance(outer, tf.data.Dataset):
        return False
    return outer is inner or any(is_built_on(source, inner) for source in outer._inputs())


def waiting_iterator(batches: Any) -> Any:
    """Return the Python iterator, over these batches or a dataset made from them, that some thread is waiting for.

    It is None if they are read inside a graph, or by a strategy.
    """
    if not is_known("tensorflow"):
        return None
    calls = (
        frames_in("tensorflow.python.data.ops.iterator_ops", innermost=thread) for thread in all_threads()
    )
    iterators = (owner_of(frames, "_next_internal") for frames in calls)
    return next((one for one in iterators if is_built_on(getattr(one, "_dataset", None), batches)), None)


def stages_after(iterator: Any, batches: Any) -> list[str] | None:
    """Return the names of the stages between the batches and an iterator, the last first.

    The result is None unless the loop gets one element for each batch, in order.
    """
    dataset, names = iterator._dataset, []
    if dataset.options().deterministic is False:
        return None
    while dataset is not batches:
        name = type(dataset).__name__.strip("_").removesuffix("Dataset")
        # A `take` that is repeated throws away what was read ahead, again and again.
        drops_some = name == "Take" and "Repeat" in names
        if name not in _ONE_FOR_ONE or drops_some or getattr(dataset, "_deterministic", "") == "false":
            return None
        names.append(name)
        (dataset,) = dataset._inputs()
    return names


class Listener(Protocol):
    """What `watch` tells of an iterator's calls."""

    def got_element(self) -> None: ...
    def ran_out(self) -> None: ...
    def lose_count(self) -> None: ...


def watch(iterator: Any, listener: Listener) -> None:
    """Tell the listener what the iterator gives, from its next call on. The iterator keeps the listener alive."""
    iterator._shardfeed_listener = listener
    mix_in(iterator, _WatchedIterator)


def listener_of(iterator: Any) -> Any:
    return getattr(iterator, "_shardfeed_listener", None)


class _WatchedIterator:
    """Methods for a tf.data iterator. Once it is used in a graph, it is read without them."""

    def _next_internal(self: Any) -> Any:
        try:
            element = original(self)._next_internal()
        except tf.errors.OutOfRangeError:
            self._shardfeed_listener.ran_out()
            raise
        if tf.executing_eagerly():
            self._shardfeed_listener.got_element()
        else:
            self._shardfeed_listener.lose_count()
        return element

    @property
    def _type_spec(self: Any) -> Any:
        """Stop counting, since a `tf.function` asks for this when it is given the iterator."""
        self._shardfeed_listener.lose_count()
        return original(self)._type_spec


def restore_malloc() -> None:
    """Undo what the first iterator over a generator does to the whole process in TensorFlow 2.21.

    It has glibc map every block over 128 KiB afresh, so each step of a model faults all its tensors' pages in
    again, which can halve its speed on a CPU. glibc's own adjusting cannot be turned back on, so the limits
    are set to where that ends.
    """
    chosen = "MALLOC_MMAP_THRESHOLD_" in os.environ
    chosen = chosen or "mmap_threshold" in os.environ.get("GLIBC_TUNABLES", "")
    if sys.platform != "linux" or chosen or version_of("tensorflow") < (2, 21):
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * MiB)
        mallopt(_M_TRIM_THRESHOLD, 64 * MiB)
