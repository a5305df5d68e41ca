"""Who is reading a loader. Trainers tell a dataset nothing, so this is read from the call stack.

A trainer whose version is not known here is taken for a plain loop, and must be told whether to shuffle.
"""

from __future__ import annotations

import sys

from ..._loading.caller import Caller
from . import frames_in, is_known, keras, lightning, owner_of, transformers

_TRAINERS = ("keras", "lightning.pytorch", "pytorch_lightning", "transformers")


def find_caller() -> Caller:
    """Return who is reading on this thread. It imports no framework that the program has not."""
    caller = lightning.caller() or transformers.caller() or keras.caller_through_others() or _other_caller()
    if "torch" not in sys.modules:
        return caller
    wrapper = owner_of(frames_in("accelerate.data_loader"), "__iter__")
    shares_out = wrapper is not None and type(wrapper).__name__ != "SkipDataLoader"
    # Ray Train's `prepare_data_loader` sends the next batch to the device while the loop has this one.
    owners = (frame.f_locals.get("self") for frame in frames_in("ray.train.torch"))
    by_ray = any(hasattr(type(owner), "_prefetch_next_batch") for owner in owners)
    return caller._replace(shares_out=shares_out, holds_back=int(by_ray))


def _other_caller() -> Caller:
    for name in _TRAINERS:
        if name in sys.modules and not is_known(name) and any(frames_in(name)):
            return Caller(unknown_trainer=f"{name} {sys.modules[name].__version__}")
    return Caller()
