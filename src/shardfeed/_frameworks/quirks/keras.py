"""Which Keras method is asking for data.

Keras tells a PyDataset nothing: a peek looks like an epoch, `fit` like `predict`, and `initial_epoch` never
arrives. But its hooks run on the caller's thread, so the method and its arguments are on the stack.
If they are not as expected, no method is found, and the dataset raises an error.

Keras 2, which is also installed as tf_keras, has the same methods. It reads a loader through `tf()`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from ..._loading.caller import Caller
from . import all_threads, frames_in, is_known, module_of
from .jobs import keras_distribution

# The variables that are read from each.
_METHODS = {
    "fit": {"self", "callbacks", "steps_per_epoch", "epoch", "initial_epoch"},
    "evaluate": {"self"},
    "predict": {"self"},
}


class Call(NamedTuple):
    """A running call of `fit`, `evaluate` or `predict`.

    `epoch` is None until `fit` has reached its loop, and `callbacks` until the method has gathered them.

    `opening` says that Keras is only now wrapping the data, for this method or for its validation. `data` is
    the method's own `x`, and `shuffle` is false for `fit(shuffle=False)`.
    """

    method: str
    model: Any
    data: Any
    shuffle: bool
    steps: int | None
    epoch: int | None
    initial_epoch: int
    callbacks: Any
    opening: bool


def current_call() -> Call | None:
    """Return the innermost `fit`, `evaluate` or `predict` on this thread."""
    return next(_calls(), None)


def caller_of(call: Call) -> Caller:
    """Return the Caller that a Keras method is.

    Keras gives each process the result for all the data, so there each evaluates every record.

    Under `keras.distribution` the processes' batches make one, and each keeps to its share.
    """
    if call.method == "fit":
        return Caller("train" if call.shuffle else "loop")
    ranks = (0, 1) if keras_distribution() is None else None
    if call.method == "predict":
        return Caller("predict", ranks=ranks)
    # The first few batches of sorted data would be no fair sample.
    return Caller("evaluate" if call.steps is None else "sample", ranks=ranks)


def caller_through_others(reads_loader: Callable[[Any], bool] | None = None) -> Caller | None:
    """Return Keras's Caller, if Keras reads the loader through a generator, a DataLoader or another kind of dataset.

    `reads_loader` tells that of a method's data. On TensorFlow, the method waits on another thread.
    """
    threads = all_threads() if _known_packages() else ()
    for call in (call for thread in threads for call in _calls(thread)):
        if (reads_loader or _is_running_here)(call.data):
            return caller_of(call)._replace(knows_length=True)
    return None


def _is_running_here(data: Any) -> bool:
    """Return whether this thread is inside that generator, a method of that dataset, or that DataLoader's iterator."""
    for frame in frames_in():
        if frame is getattr(data, "gi_frame", None):
            return True
        owner = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames[:1] else None
        if owner is not None and owner is data:
            return True
        is_iterator = module_of(frame).startswith("torch") and hasattr(owner, "_dataset")
        if is_iterator and owner._dataset is getattr(data, "dataset", None):  # type: ignore[union-attr]
            return True
    return False


def is_training() -> bool:
    """Return whether this thread is inside a `fit` that has not been told to stop."""
    return any(call.method == "fit" and not call.model.stop_training for call in _calls())


def keras_is_asking() -> bool:
    """Return whether the caller is Keras's own wrapper of the data, rather than a callback or someone's PyDataset."""
    modules = map(module_of, frames_in())
    caller = next((module for module in modules if not module.startswith("shardfeed.")), "")
    return caller.startswith("keras.") and "adapter" in caller


def learning_shapes() -> bool:
    """Return whether Keras, on TensorFlow, wants a batch only for its types and shapes."""
    return any(frame.f_code.co_name == "get_tf_dataset" for frame in _frames())


def fix_prefetch(batches: Any) -> None:
    """Replace the autotuned prefetch that ends Keras's pipeline on TensorFlow, which may take half of all memory."""
    owners = (frame.f_locals.get("self") for frame in _frames() if frame.f_code.co_name == "num_batches")
    adapter: Any = next((owner for owner in owners if getattr(owner, "py_dataset", None) is batches), None)
    if sys.modules["keras"].backend.backend() == "tensorflow" and hasattr(adapter, "get_tf_dataset"):
        from .tensorflow import with_fixed_prefetch

        adapter.get_tf_dataset = lambda: with_fixed_prefetch(type(adapter).get_tf_dataset(adapter))


def weight_keeper(model: Any) -> Callable[[], None]:
    """Return a function that gives a model its weights back.

    On JAX a step holds the weights, and an error would leave the model without.
    """
    return getattr(model, "state_sync", None) or getattr(model, "jax_state_sync", None) or (lambda: None)


def has_several_workers(model: Any) -> bool:
    """Return whether the model's tf.distribute strategy spans processes."""
    strategy = getattr(getattr(model, "distribute_strategy", None), "extended", None)
    return bool(getattr(strategy, "_in_multi_worker_mode", bool)())


def _calls(thread: FrameType | None = None) -> Iterator[Call]:
    """Yield the running calls of `fit`, `evaluate` and `predict`, the innermost first."""
    opening = False
    for frame in _frames(thread):
        method = frame.f_code.co_name
        opening = opening or method == "__init__"
        if method in _METHODS:
            names, code = frame.f_locals, frame.f_code
            if not _METHODS[method] <= {*code.co_varnames, *code.co_cellvars}:
                return
            if hasattr(names.get("self"), "train_step"):
                callbacks = names.get("callbacks")
                yield Call(
                    method,
                    names["self"],
                    names.get("x"),
                    bool(names.get("shuffle", True)),
                    names.get("steps_per_epoch" if method == "fit" else "steps"),
                    names.get("epoch"),
                    names.get("initial_epoch", 0),
                    callbacks if hasattr(callbacks, "on_train_begin") else None,
                    opening,
                )


def _frames(thread: FrameType | None = None) -> Iterator[FrameType]:
    packages = _known_packages()
    return frames_in(*packages, innermost=thread) if packages else iter(())


def _known_packages() -> list[str]:
    return [name for name in ("keras", "tf_keras") if is_known(name)]
