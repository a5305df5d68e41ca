"""Lightning's Trainer: which of its loops is reading, and how its count of steps is kept in line with a state.

With a version that is not known here, a loader keeps to its own count of epochs, and Lightning itself warns
of a DataLoader that cannot resume.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..._base.errors import UsageError
from ..._loading.caller import Caller
from ..._loading.feed import Feed
from . import frames_in, is_known, is_read_directly_by, module_of, owner_of

_PACKAGES = {"lightning.pytorch": "lightning.fabric", "pytorch_lightning": "lightning_fabric"}
_TOP_PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric")
_FETCHING = (".loops.fetchers", ".loops.fit_loop", ".utilities.combined_loader", ".utilities.data")
_CALLERS = {
    "fit_loop": Caller("train"),
    "training_epoch_loop": Caller("train"),
    "evaluation_loop": Caller("sample"),
    "prediction_loop": Caller("predict", resumable=True),
}


def _fetching_loop() -> tuple[str, Any] | None:
    """Return the loop's name and the Trainer, if a loop is fetching, measuring or restoring its data.

    It is None in a step or a hook, where the user may read a loader for reasons of their own.
    """
    packages = [name for pair in _PACKAGES.items() if is_known(pair[0]) for name in pair]
    frames = list(frames_in(*packages)) if packages else []
    if not frames or not module_of(frames[0]).endswith(_FETCHING):
        return None
    for frame in frames:
        if (name := module_of(frame).rpartition(".loops.")[2]) in _CALLERS:
            return name, frame.f_locals["self"].trainer
    return None


def _fitting_trainer() -> Any:
    """Return the Trainer, if it is reading training data with no dataset of the user's in between, or else None."""
    name, trainer = _fetching_loop() or ("", None)
    trains = name in _CALLERS and _CALLERS[name].purpose == "train"
    return trainer if trains and is_read_directly_by(*_TOP_PACKAGES) else None


def caller() -> Caller | None:
    found = _fetching_loop()
    return None if found is None else _CALLERS[found[0]]


def prepare(owner: object, feed: Feed, load_state: Callable[[Mapping[str, Any]], None]) -> None:
    """Settle the loader's ranks and epoch, and let Lightning keep its state.

    Lightning asks for the length after its process group is made, and before it starts any workers.
    """
    _, trainer = _fetching_loop() or ("", None)
    if trainer is None:
        return
    if shares := trainer.distributed_sampler_kwargs:  # Under model parallelism, these are not the group's.
        feed.ranks.tell((shares["rank"], shares["num_replicas"]))
    if _fitting_trainer() is None:
        return
    feed.cursor.settle()
    # `estimated_stepping_batches` sets the data up before the checkpoint is read, and `reset` comes after.
    early = owner_of(frames_in(*_PACKAGES), "estimated_stepping_batches") is not None
    if (early and trainer.ckpt_path) or getattr(trainer.fit_loop, "_combined_loader_states_to_load", None):
        _load_states_before(trainer.fit_loop, "reset" if early else "_load_combined_loader_states")
    if feed.cursor.place() == feed.cursor.epochs.start:  # It may have been made anew for this epoch.
        feed.cursor.catch_up(trainer.fit_loop.epoch_progress.current.processed)
    data_loader = owner_of(frames_in("torch.utils.data.dataloader"), "__len__")
    if getattr(data_loader, "dataset", None) is not owner:
        return
    if early and trainer.ckpt_path and data_loader.num_workers:
        raise UsageError(
            "estimated_stepping_batches has Lightning start the DataLoader's workers before it reads the "
            "checkpoint, so they would begin at epoch 0.",
            "Give Lightning loader.torch() itself, without a DataLoader.",
        )

    def load(state: Mapping[str, Any]) -> None:
        if "format_version" in state:
            load_state(state)
        else:
            type(data_loader).load_state_dict(data_loader, state)  # A StatefulDataLoader's own.

    # Lightning keeps the state of whatever has these two.
    data_loader.state_dict, data_loader.load_state_dict = feed.cursor.state_dict, load


def _load_states(fit_loop: Any) -> None:
    """Load the loaders' states, which Lightning does not if it thinks that the checkpoint's epoch was over."""
    if not fit_loop._combined_loader_states_to_load:
        return
    steps = fit_loop.epoch_loop.batch_progress.current
    saved_in_a_step = steps.completed < steps.started
    if saved_in_a_step and not fit_loop.restarting:
        # A run that was resumed from an epoch's last step forgets to count the next epoch as started.
        fit_loop.epoch_progress.increment_ready()
        fit_loop.epoch_progress.increment_started()
        fit_loop.restarting = True
    type(fit_loop)._load_combined_loader_states(fit_loop)
    states, fit_loop._combined_loader_states_to_load = fit_loop._combined_loader_states_to_load, []
    stateful = [one for one in fit_loop._combined_loader.flattened if hasattr(one, "load_state_dict")]
    for loader, state in zip(stateful, states, strict=False):
        if len(stateful) == len(states) and "stints" in state:
            loader.load_state_dict(state)


def _load_states_before(fit_loop: Any, method: str) -> None:
    """Have the next call of that method load the states first."""

    def call() -> None:
        delattr(fit_loop, method)
        _load_states(fit_loop)
        getattr(fit_loop, method)()

    if hasattr(fit_loop, "_load_combined_loader_states"):
        setattr(fit_loop, method, call)


def align_with_checkpoint(feed: Feed) -> None:
    """Bring the loader and Lightning's count of steps into line.

    Lightning has just loaded a state. Its epoch is a count of steps, which need not end with the loader's.
    """
    if (trainer := _fitting_trainer()) is None:
        return
    cursor, combined = feed.cursor, trainer.fit_loop._combined_loader
    place, epochs, progress = cursor.place(), cursor.epochs, trainer.fit_loop.epoch_loop.batch_progress
    epoch_steps = min(combined.limits) if combined._mode == "min_size" else max(combined.limits)
    taken = progress.current.ready
    if progress.is_last_batch or not (trainer.fit_loop.restarting and (taken or place.was_resized)):
        # Lightning's epoch is over. What a limit or another loader has cut off is not served after all.
        if not place.is_epoch_start:
            cursor.move(epochs.at(place.epoch + 1), resumed=True)
        if taken:
            _count_as_taken(trainer, epoch_steps)
    elif place.is_epoch_start:
        # This loader has run out in mid-epoch. In this mode it does not start again, but waits for the longest.
        if combined._mode == "max_size" and place.epoch:
            cursor.move(epochs.at(place.epoch - 1, epochs.steps), resumed=True)
    elif place.was_resized and epochs.steps == epoch_steps:
        _count_as_taken(trainer, epoch_steps - cursor.current.left)


def _count_as_taken(trainer: Any, steps: int) -> None:
    """Restate the steps that Lightning has taken of its epoch, in batches of today's size."""
    counts = trainer.fit_loop.epoch_loop.batch_progress.current
    shift = steps - counts.ready
    for name in ("ready", "started", "processed", "completed"):
        setattr(counts, name, getattr(counts, name) + shift)
