"""Who is reading a loader. Trainers tell a dataset nothing, so this is read from the call stack.

With a version that is not known here, the reader is taken for a plain loop.
"""

from __future__ import annotations

import sys

from ..._loading.caller import Caller
from . import frames_in, has_version, lightning, owner_of, transformers


def find_caller() -> Caller:
    """It imports no framework that the program has not."""
    caller = lightning.caller() or transformers.caller() or _keras_caller() or Caller()
    if "torch" not in sys.modules:
        return caller
    wrapper = owner_of(frames_in("accelerate.data_loader"), "__iter__")
    shares_out = wrapper is not None and type(wrapper).__name__ != "SkipDataLoader"
    # Ray Train's `prepare_data_loader` sends the next batch to the device while the loop has this one.
    owners = (frame.f_locals.get("self") for frame in frames_in("ray.train.torch"))
    by_ray = any(hasattr(type(owner), "_prefetch_next_batch") for owner in owners)
    return caller._replace(shares_out=shares_out, holds_back=int(by_ray))


def _keras_caller() -> Caller | None:
    if not has_version("keras", (3,), (4,)):
        return None
    from . import keras

    return keras.caller_through_others()
