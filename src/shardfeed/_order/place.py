"""Where a loader stands, and that as a saved state. docs/format.md describes the state."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base.errors import UsageError
from .order import Layout
from .schedule import Stint

_STATE_VERSION = 1


class Place(NamedTuple):
    """`stints` are what has been served of the epoch. The last has the loader's own settings."""

    epoch: int
    layout: Layout
    stints: tuple[Stint, ...]

    @property
    def step(self) -> int:
        return self.stints[-1].steps

    def at_step(self, step: int) -> Place:
        return self._replace(stints=(*self.stints[:-1], self.stints[-1]._replace(steps=step)))


class Identity(NamedTuple):
    """What a state must agree on with the loader that takes it."""

    data: str
    records: int
    shuffle: bool
    seed: int


def to_state(identity: Identity, place: Place) -> dict[str, Any]:
    return {
        "format_version": _STATE_VERSION,
        **identity._asdict(),
        "epoch": place.epoch,
        "layout": [int(value) for value in place.layout],
        "stints": [[int(value) for value in stint] for stint in place.stints if stint.steps],
    }


def from_state(state: Mapping[str, Any], identity: Identity, start: Place) -> Place:
    """`start` is where an epoch of this loader starts."""
    try:
        if state["format_version"] > _STATE_VERSION:
            raise UsageError(
                f"This loader state has format version {state['format_version']}. Upgrade shardfeed."
            )
        saved = Identity(*(state[name] for name in Identity._fields))
        windows, stretches, in_sequence = map(int, state["layout"])
        stints = [
            Stint(int(ranks), int(batch), bool(drop), int(steps))
            for ranks, batch, drop, steps in state["stints"]
        ]
        epoch = int(state["epoch"])
        sizes = [
            windows,
            stretches,
            epoch + 1,
            *(size for stint in stints for size in (*stint[:2], stint.steps)),
        ]
        if min(sizes) < 1 or windows * stretches > max(saved.records, 1):
            raise ValueError("its numbers are out of range")
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"This is not a loader's state ({error!r}). Pass what state_dict() returned."
        ) from None
    if saved.data != identity.data:
        raise UsageError(
            f"This state comes from other data ({saved.records:,} records, against {identity.records:,} here), or "
            "from another split or slice of it. Open the same records, or start afresh without the state."
        )
    if saved != identity:
        raise UsageError(
            f"This state was saved with shuffle={saved.shuffle} and seed={saved.seed}, and this loader has "
            f"shuffle={identity.shuffle} and seed={identity.seed}. Make the loader with the saved ones."
        )
    if not stints:
        return start._replace(epoch=epoch)
    if stints[-1]._replace(steps=0) != start.stints[0]:
        stints = [*_compacted(stints), *start.stints]
    return Place(epoch, Layout(windows, stretches, bool(in_sequence)), tuple(stints))


def _compacted(stints: list[Stint]) -> list[Stint]:
    """One rank serves from the front, whatever its batches, so its stints in a row are as good as one."""
    compact = []
    for alone, group in itertools.groupby(stints, lambda stint: stint.world_size == 1):
        run = list(group)
        compact += [Stint(1, 1, False, sum(one.batch_size * one.steps for one in run))] if alone else run
    return compact
