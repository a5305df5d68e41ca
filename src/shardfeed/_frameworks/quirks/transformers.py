"""The Transformers Trainer: whether it trains or evaluates, and how it gathers an evaluation's results."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..._loading.caller import Caller
from . import frames_in, is_known, is_read_directly_by, module_of

_DATA_LOADERS = ("accelerate.data_loader", "torch.utils.data", "torchdata", "shardfeed")


def caller() -> Caller | None:
    """Return the Trainer, if it is fetching or measuring its data, and not running a model or a callback."""
    if not is_known("transformers"):
        return None
    calls = itertools.pairwise(frames_in())
    called = next((inner for inner, outer in calls if module_of(outer).startswith("transformers.")), None)
    loop = _loop()
    if called is None or loop is None or not module_of(called).startswith(_DATA_LOADERS):
        return None
    if loop.f_code.co_name == "evaluation_loop":
        return Caller("evaluate" if loop.f_locals.get("prediction_loss_only") else "predict")
    epoch = int(loop.f_locals["self"].state.epoch or 0) if is_read_directly_by("transformers") else 0
    return Caller("train", epoch=epoch)


def _loop() -> FrameType | None:
    frames = frames_in("transformers.trainer")
    return next((frame for frame in frames if frame.f_code.co_name in ("evaluation_loop", "train")), None)


def counts_samples() -> bool:
    """Return whether the Trainer is asking for a dataset's length, which it takes for the number of samples."""
    asking = next(frame for frame in frames_in() if not module_of(frame).startswith("shardfeed."))
    is_the_trainer = module_of(asking) in ("transformers.trainer", "transformers.trainer_utils")
    return is_the_trainer and is_known("transformers")


def gather_uneven_batches(data_loader: Callable[[], Any], rows_at: Callable[[int], int]) -> None:
    """Have the running evaluation count each record once. `rows_at(step)` is 0 where this rank has none.

    The Trainer expects batches of one size on all ranks, and weighs each batch's loss by `eval_batch_size`.
    It puts its own `gather_function` back when the evaluation ends.
    """
    loop = _loop()
    assert loop is not None
    trainer = loop.f_locals["self"]
    accelerator = trainer.accelerator
    usual = trainer.gather_function
    last_step = -1

    def gather(data: Any) -> Any:
        nonlocal last_step
        names = inspect.currentframe().f_back.f_locals  # type: ignore[union-attr]
        if names.get("dataloader") is not data_loader():  # An error has ended that evaluation.
            return usual(data)
        step = names["step"]
        rows = rows_at(step)
        if step != last_step and names["losses"] is not None:  # A step's loss is gathered first.
            data = names["losses"].mean().repeat(max(rows, 1))
        last_step = step
        if accelerator.num_processes == 1:
            return usual(data)
        if getattr(trainer.args, "eval_use_gather_object", False):
            return usual(data if rows else [])
        return _gathered(accelerator, data, counts=rows > 0)

    trainer.gather_function = gather


def _gathered(accelerator: Any, data: Any, counts: bool) -> Any:
    """Return all ranks' tensors joined, whatever their lengths. Those of a rank that does not count are left out."""
    import torch
    from accelerate.utils import recursively_apply

    def joined(tensor: Any) -> Any:
        tensor = torch.atleast_1d(tensor)
        lengths = accelerator.gather(torch.tensor([len(tensor) if counts else 0], device=tensor.device))
        parts = accelerator.gather(accelerator.pad_across_processes(tensor)).chunk(len(lengths))
        return torch.cat([part[:length] for part, length in zip(parts, lengths.tolist(), strict=True)])

    return recursively_apply(joined, data)
