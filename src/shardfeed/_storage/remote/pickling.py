"""Keeps credentials out of pickles, which end up in checkpoints, logs and other people's hands.

who pickles                            what the pickle holds    who can then read the store
a library that feeds its own workers   the secret               that worker
anyone else, if a variable has it      the variable's name      any process with that variable
anyone else                            a random name            this process, and its later forks
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any, NamedTuple

from .secrets import is_secret, is_secret_name

# These hand a pickle straight to a running process of the same job, and keep no copy. If one is renamed, its
# workers get no secret, and say so.
_SENDERS = {
    "multiprocessing.reduction",  # And so DataLoader, ProcessPoolExecutor and torch.multiprocessing.
    "joblib.externals.loky.backend.reduction",
    "loky.backend.reduction",
    "shardfeed._base.processes",
    "torch.distributed.distributed_c10d",
    "ray._private.serialization",  # Arguments, results and `ray.put`.
    "ray._common.serialization",  # What a remote function or class refers to.
    "ray.util.client.client_pickler",
}
_PICKLERS = {"pickle", "cloudpickle", "cloudpickle_fast"}

_kept: dict[str, Any] = {}  # The secrets that this process has left out of pickles, by their random names.
_names: dict[object, str] = {}


class LeftOut(NamedTuple):
    """What a pickle holds in place of a secret."""

    option: str  # The option's name, for messages.
    kept_as: str = ""
    variable: str = ""  # The secret is `prefix`, and then the value of this environment variable.
    prefix: str = ""


def is_for_a_worker() -> bool:
    """Whether the pickle that is being made goes straight to a worker. Only `__getstate__` may call this.

    It looks at who called the pickler, since pickle has no way to tell.
    """
    frame: FrameType | None = sys._getframe(2)  # noqa: SLF001 (it is documented)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.rpartition(".")[2] not in _PICKLERS:
            return module in _SENDERS
        frame = frame.f_back
    return False


def without_secrets(options: Mapping[str, Any], above: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the options with a `LeftOut` for each secret. `above` names the options that these lie in."""
    safe = {}
    for name, value in options.items():
        names = (*above, str(name))
        if isinstance(value, Mapping):
            value = without_secrets(value, names)
        elif is_secret(names, value):
            value = _left_out(".".join(names), value)
        safe[name] = value
    return safe


def _left_out(option: str, secret: Any) -> LeftOut:
    if isinstance(secret, str):
        bare = secret.removeprefix("Bearer ")
        for variable, value in os.environ.items():
            if value == bare and is_secret_name(variable):
                return LeftOut(option, variable=variable, prefix=secret.removesuffix(bare))
    # One name for each secret, so that pickling at every step does not fill the memory.
    name = _names.setdefault(secret if isinstance(secret, str) else id(secret), os.urandom(16).hex())
    _kept[name] = secret
    return LeftOut(option, kept_as=name)


def with_secrets(options: Mapping[str, Any], missing: list[LeftOut]) -> dict[str, Any]:
    """Put the secrets back into options. One that this process does not have is added to `missing` instead."""
    found = {}
    for name, value in options.items():
        if not isinstance(value, LeftOut):
            found[name] = with_secrets(value, missing) if isinstance(value, dict) else value
        elif value.kept_as in _kept:
            found[name] = _kept[value.kept_as]
        elif value.variable and os.environ.get(value.variable):
            found[name] = value.prefix + os.environ[value.variable]
        else:
            missing.append(value)
    return found
