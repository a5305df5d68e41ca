"""Hints from the call stack, for trainers that tell a dataset nothing. This imports none of them.

Without the hints a loader keeps to its own count of epochs, and Lightning itself warns of a DataLoader that
cannot resume.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ..._base.errors import UsageError, warn
from ..._loading.cursor import Batches, Cursor
from ..._loading.ranks import current_worker
from ..._loading.stages import Finish
from . import frames_in, has_version, owner_of

_LIGHTNINGS = ("lightning.pytorch", "pytorch_lightning")
_GO_BETWEENS = ("shardfeed", "torch", "torchdata", "accelerate", "multiprocessing")


def plain_batches(cursor: Cursor) -> Batches:
    """Inside someone's IterableDataset, workers take turns, unless that shares out the work itself."""
    worker = current_worker()
    if worker is not None and not _splits_by_itself():
        if cursor.maker != os.getpid():
            before_epoch(cursor)
            return cursor.worker_batches(worker)
        if worker.of > 1 and not cursor.ranks.given:
            warn(
                f"This loader was made inside a DataLoader's worker, so each of the {worker.of} workers serves all "
                "of it. Make it in the dataset's __init__. If each worker has other data, pass world_size=1."
            )
    return own_batches(cursor)


def own_batches(cursor: Cursor, finish: Finish | None = None) -> Batches:
    before_epoch(cursor)
    yield from cursor.serve(finish)


def before_length(owner: object, cursor: Cursor) -> None:
    """Lightning asks for the length after its process group is made, and before it starts any workers."""
    trainer = _lightning("loops.fit_loop", "setup_data") or _lightning("loops.evaluation_loop", "setup_data")
    if trainer is None:
        return
    if shares := trainer.distributed_sampler_kwargs:  # Under model parallelism, these are not the group's.
        cursor.ranks.tell((shares["rank"], shares["num_replicas"]))
    if _lightning("loops.fit_loop", "setup_data") is None:
        return
    cursor.settle()
    _catch_up(cursor, trainer.fit_loop.epoch_progress.current.processed, 0)
    data_loader = owner_of(frames_in("torch.utils.data.dataloader"), "__len__")
    if getattr(data_loader, "dataset", None) is not owner:
        return
    early = owner_of(frames_in(*_LIGHTNINGS), "estimated_stepping_batches") is not None
    if early and trainer.ckpt_path and data_loader.num_workers:
        raise UsageError(
            "estimated_stepping_batches has Lightning start the DataLoader's workers before it reads the "
            "checkpoint, so they would begin at epoch 0.",
            "Give Lightning loader.torch() itself, without a DataLoader.",
        )

    def load(state: Mapping[str, Any]) -> None:
        if "format_version" in state:
            cursor.load_state_dict(state)
        else:
            type(data_loader).load_state_dict(data_loader, state)  # A StatefulDataLoader's own.

    # Lightning keeps the state of whatever has these two.
    data_loader.state_dict, data_loader.load_state_dict = cursor.state_dict, load


def before_epoch(cursor: Cursor) -> None:
    """For a run that was resumed without the loader's state, and for one that would lose records."""
    wrapper = owner_of(frames_in("accelerate.data_loader"), "__iter__")
    if wrapper is not None and type(wrapper).__name__ != "SkipDataLoader":
        taken_over = any(frames_in(f"{__package__}.accelerate"))
        if cursor.settle().world_size > 1 and not taken_over:
            raise UsageError(
                "Accelerate shares out this IterableDataset itself, and the loader in it has only one rank's "
                "share, so records would be missed.",
                "Pass world_size=1 to ds.loader, or give Accelerate or the Trainer loader.torch() itself.",
            )
    # Only a loader that the trainer itself reads follows its count, not one in a callback or in someone's dataset.
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames_in())
    reader = next((package for package in packages if package not in _GO_BETWEENS), "")
    if reader != "transformers" and "lightning" not in reader:
        return
    trainer = _lightning("loops.training_epoch_loop", "advance")
    if trainer is not None and current_worker() is None and not _lightning("loops.evaluation_loop", "run"):
        steps, taken = cursor.settle().steps, trainer.fit_loop.epoch_loop.batch_progress.current.ready
        _catch_up(cursor, trainer.fit_loop.epoch_progress.current.processed, taken)
        progress = cursor.progress
        resized = not progress.claimed and len(progress.place.stints) > 1
        if resized and (missed := progress.steps - progress.step - (steps - taken)) > 0:
            warn(
                f"Lightning counts steps as before the resize, and will end this epoch {missed:,} batches early. "
                "With global_batch_size, steps stay the same on any world size."
            )
    elif transformers_task() == "training":
        _catch_up(cursor, int(owner_of(frames_in("transformers.trainer"), "train").state.epoch or 0), 0)


def transformers_task() -> str | None:
    """What the Transformers Trainer is doing: "training", "evaluating" or nothing."""
    methods = {frame.f_code.co_name for frame in frames_in("transformers.trainer")}
    if not has_version("transformers", (4,), (6,)):
        return None
    return "evaluating" if "evaluation_loop" in methods else "training" if "train" in methods else None


def _splits_by_itself() -> bool:
    """Whether the dataset that is reading a loader in a DataLoader's worker asks which worker it is in."""
    for frame in frames_in():
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(("torch.utils.data._utils", "torchdata.stateful_dataloader")):
            break
        if "get_worker_info" in frame.f_code.co_names and not module.startswith("shardfeed."):
            return True
    return False


def _catch_up(cursor: Cursor, epoch: int, step: int) -> None:
    progress, place = cursor.progress, cursor.epochs.at(epoch, min(step, cursor.epochs.steps))
    # Only once, since workers may have begun that epoch meanwhile.
    if (epoch or step) and not (progress.claimed or progress.loaded or progress.place == place):
        cursor.move(place)


def _lightning(module: str, method: str) -> Any:
    """The Trainer, if that method of one of its loops is running."""
    modules = [f"{name}.{module}" for name in _LIGHTNINGS if has_version(name, (2,), (3,))]
    return getattr(owner_of(frames_in(*modules), method), "trainer", None) if modules else None
