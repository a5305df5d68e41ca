"""Ranks confirm that they share one epoch of one dataset, and nobody waits for anybody.

A collective would hang a rank that only peeks at a batch. So each rank leaves a note in its job's store at the
1st, 2nd, 4th, 8th... and last batch of a pass, and reads the notes that its two neighbours have left so far.
Of two neighbours that differ, whichever comes later finds out.

The loaders of different ranks are taken for the same one if the same line of code made them, reached by the
same calls. So a loader that only one rank makes is never compared with another.
"""

from __future__ import annotations

import collections
import inspect
import json
import math
import os
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base.errors import UsageError
from .cursor import Pass
from .epochs import Epochs
from .ranks import Job, Ranks

_PASSES_KEPT = 32
_loaders_by_origin: collections.Counter[int] = collections.Counter()


class Visit(NamedTuple):
    """One of a rank's passes: where it started, and the batches that it took, which are infinite if it ended."""

    epoch: int
    step: int
    batches: float


class RankNote(NamedTuple):
    """What a rank leaves in the job's store for its neighbours to compare."""

    settings: dict[str, str]  # By the arguments that decide them.
    visits: list[Visit]  # The last is the pass that is going on.
    last_collective: int  # The number of the job's latest, if that came during this pass, or else 0.

    def has_been_through(self, visit: Visit) -> bool:
        """Return whether this rank has served as much from that place, or is serving from it now."""
        forgotten = len(self.visits) == _PASSES_KEPT and visit.epoch < self.visits[0].epoch
        as_far = any(own[:2] == visit[:2] and own.batches >= visit.batches for own in self.visits)
        return forgotten or as_far or self.visits[-1][:2] == visit[:2]


class Agreement:
    """One loader's side of the comparison."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._origin = _origin()
        self._name = ""
        self._visits: list[Visit] = []
        self._current: Pass | None = None
        self._peers: tuple[Job, Sequence[int]] | None = None
        self._collectives_before = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_current": None, "_peers": None}

    def is_needed(self) -> bool:
        return self._ranks.peers() is not None

    def confirm(self, epochs: Epochs, current: Pass) -> None:
        """Compare with the neighbours, if it is time to. `epochs` are the loader's own.

        Call it for each batch of a pass that is about to reach the loop.
        """
        if current is not self._current:
            self._begin(current)
        if self._peers is None:
            return
        is_power_of_two = (current.step - current.start.step).bit_count() == 1
        if current.over or is_power_of_two:
            self._note_batches(current)
            self._compare(*self._peers, _settings(epochs, current))

    def _note_batches(self, current: Pass) -> None:
        batches = math.inf if current.over else current.step - current.start.step
        self._visits[-1] = self._visits[-1]._replace(batches=batches)

    def _begin(self, current: Pass) -> None:
        if self._current is not None and self._peers is not None:
            self._note_batches(self._current)
        self._current = current
        self._peers = self._ranks.peers()
        if self._peers is None:
            return
        if not self._name:
            _loaders_by_origin[self._origin] += 1
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # The store may outlive a restart.
            self._name = f"shardfeed/{attempt}/{self._origin}/{_loaders_by_origin[self._origin]}"
        start = current.start
        epochs_differ = start.shuffled or current.epochs.rows.redraws
        visit = Visit(start.epoch if epochs_differ else 0, sum(stint.steps for stint in start.stints), 0)
        self._visits = [*self._visits, visit][-_PASSES_KEPT:]
        self._collectives_before = self._peers[0].collectives()

    def _compare(self, job: Job, members: Sequence[int], settings: dict[str, str]) -> None:
        collectives = job.collectives()
        own = RankNote(settings, self._visits, collectives if collectives > self._collectives_before else 0)
        job.write_note(f"{self._name}/{job.process}", json.dumps(own))
        index = members.index(job.process)
        for neighbour in {members[index - 1], members[(index + 1) % len(members)]}:
            if (text := job.read_note(f"{self._name}/{neighbour}")) is not None:
                settings, visits, last_collective = json.loads(text)
                other = RankNote(settings, [Visit(*visit) for visit in visits], last_collective)
                _expect_same_settings(own, other, job.process, neighbour)
                _expect_same_place(own, other, job.process, neighbour)


def _origin() -> int:
    """Return a number for the calls that are making a loader."""
    calls = []
    frame = inspect.currentframe()
    while frame is not None:
        calls.append((frame.f_code.co_name, frame.f_lineno))
        frame = frame.f_back
    return zlib.crc32(repr(calls).encode())


def _settings(epochs: Epochs, current: Pass) -> dict[str, str]:
    options = epochs.options
    rows = epochs.rows
    settings = {
        "data": f"{len(rows):,} records with the fingerprint {rows.fingerprint}",
        "shuffle": str(options.shuffle),
        "batch size": f"{options.unit}={options.batch_size}",
        "drop_last": str(options.drop_last),
        "equal_steps": str(options.equal_steps),
        "bucket_by": f"buckets {epochs.batching.buckets:06x}",
    }
    if current.start.shuffled:
        settings["seed"] = str(options.seed)
        windows, stretches, _ = epochs.start.layout
        settings["buffer_bytes or store"] = f"{windows} windows of {stretches} blocks"
    return settings


def _expect_same_settings(own: RankNote, other: RankNote, process: int, neighbour: int) -> None:
    for name, value in own.settings.items():
        if other.settings.get(name, value) != value:
            raise UsageError(
                f"The ranks' loaders differ in their {name} ({value} on rank {process}, and "
                f"{other.settings[name]} on rank {neighbour}), so records would be missed or repeated.",
                "Make the loader alike on every rank: each gets its own share and its own random draws. "
                "If a rank is meant to read data of its own, pass world_size=1.",
            )


def _expect_same_place(own: RankNote, other: RankNote, process: int, neighbour: int) -> None:
    """Raise if two ranks are in passes that do not belong together.

    Ranks that never wait for each other may be epochs apart. That is fine if both take the same path.
    """
    mine, theirs = own.visits[-1], other.visits[-1]
    if mine[:2] == theirs[:2] or min(mine.batches, theirs.batches) < 2:  # One batch may be only a peek.
        return
    side_by_side = own.last_collective == other.last_collective > 0
    if side_by_side or not (own.has_been_through(theirs) or other.has_been_through(mine)):
        raise UsageError(
            f"Rank {process} began its loop at epoch {mine.epoch}, step {mine.step}, and rank {neighbour} at epoch "
            f"{theirs.epoch}, step {theirs.step}, so records would be missed or repeated. A loop, a peek or a state "
            "has moved the loader on only some ranks.",
            "Load a state on every rank, and call loader.set_epoch(epoch) after looking at batches on one.",
        )
