"""Keeping tf.data's defaults, made for its own readers and for slow generators, from slowing a model down."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

import tensorflow as tf

from ..._base.units import MiB
from . import frames_in, has_version

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def untuned_options() -> Any:
    options = tf.data.Options()
    # The loader reads ahead already, and would count what tf.data prefetched as handed out.
    options.experimental_optimization.inject_prefetch = False
    # The tuner has nothing to tune here, and stopping it can hold up the end of an epoch for seconds.
    options.autotune.enabled = False
    return options


def with_fixed_prefetch(batches: Any) -> Any:
    """The same pipeline, ending in a prefetch of two batches in place of the one that it has."""
    if "Prefetch" in type(batches).__name__:
        batches = getattr(batches, "_input_dataset", batches)
    return batches.prefetch(2).with_options(untuned_options())


def input_context() -> Any:
    """The one that `distribute_datasets_from_function` gave the function that is making a dataset, or None."""
    frames = frames_in("tensorflow.python.distribute") if has_version("tensorflow", (2,), (3,)) else ()
    values = (value for frame in frames for value in frame.f_locals.values())
    return next((value for value in values if isinstance(value, tf.distribute.InputContext)), None)


def restore_malloc() -> None:
    """Undo what the first iterator over a generator does to the whole process in TensorFlow 2.21.

    It has glibc map every block over 128 KiB afresh, so each step of a model faults all its tensors' pages in
    again, which can halve its speed on a CPU. glibc's own adjusting cannot be turned back on, so the limits
    are set to where that ends.
    """
    chosen = "MALLOC_MMAP_THRESHOLD_" in os.environ
    chosen = chosen or "mmap_threshold" in os.environ.get("GLIBC_TUNABLES", "")
    if sys.platform != "linux" or chosen or not has_version("tensorflow", (2, 21), (3,)):
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * MiB)
        mallopt(_M_TRIM_THRESHOLD, 64 * MiB)
