"""Where a loader stands, and that as a saved state. docs/format.md describes the state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base.errors import UsageError
from .._base.stored import stored_count
from .order import Layout
from .schedule import Stint

_STATE_VERSION = 3
_LAST_VERSION_OF_0_1 = 2
MOST_RANKS = 1 << 20  # In all the stints of one state together.
MOST_STINTS = 1000


class Place(NamedTuple):
    """`stints` are what has been served of the epoch. The last has the loader's own settings."""

    epoch: int
    layout: Layout
    stints: tuple[Stint, ...]
    appends: int = 0  # Which of `Rows.earlier`, counted from 1, this epoch began with. 0 is today's rows.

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
    batching: str = ""  # The arguments that make another kind of order, if any.


def to_state(identity: Identity, place: Place) -> dict[str, Any]:
    return {
        "format_version": _STATE_VERSION,
        **identity._asdict(),
        "epoch": place.epoch,
        "layout": [int(value) for value in place.layout],
        "stints": [[int(value) for value in stint] for stint in place.stints if stint.steps],
    }


def is_from_release_0_1(state: Mapping[str, Any]) -> bool:
    """Whether a state that `read_state` took was saved before splits and mixes were corrected."""
    return bool(state["format_version"] <= _LAST_VERSION_OF_0_1)


def not_a_state(reason: object) -> UsageError:
    return UsageError(f"This is not a loader's state ({reason!r:.200}).", "Pass what state_dict() returned.")


def read_state(state: Mapping[str, Any]) -> tuple[Identity, Place]:
    """Its place has only the stints that were served, which may be none."""
    try:
        if (version := _count("format_version", state["format_version"])) > _STATE_VERSION:
            raise UsageError(f"This loader state has format version {version}.", "Upgrade shardfeed.")
        batching = state["batching"] if version > 1 else ""
        saved = Identity(state["data"], state["records"], state["shuffle"], state["seed"], batching)
        size = max(_count("records", saved.records), 1)
        windows, stretches, in_sequence = (_count("layout", value) for value in state["layout"])
        if len(state["stints"]) > MOST_STINTS:
            raise ValueError(f"it has over {MOST_STINTS:,} changes of world or batch size in one epoch")
        stints = []
        for ranks, batch, drop_last, steps in state["stints"]:
            sizes = _count("ranks", ranks), _count("batch", batch, 2**40)
            stints.append(Stint(*sizes, bool(drop_last), _count("steps", steps, size)))
        positive = [
            version,
            windows,
            stretches,
            *(min(one.world_size, one.batch_size, one.steps) for one in stints),
        ]
        if 0 in positive or windows * stretches > size or sum(one.world_size for one in stints) > MOST_RANKS:
            raise ValueError("its numbers are out of range")
        layout = Layout(windows, stretches, bool(in_sequence))
        return saved, Place(_count("epoch", state["epoch"]), layout, tuple(stints))
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise not_a_state(error) from None


def _count(name: str, value: Any, most: int = 2**62) -> int:
    """A checkpoint may have turned it into a float, or into a NumPy or torch scalar."""
    return stored_count(name, int(value) if int(value) == value else value, most)


def expect_same(saved: Identity, own: Identity, in_mid_epoch: bool) -> None:
    if (saved.data, saved.records) != (own.data, own.records):
        raise UsageError(
            f"This state comes from other data ({saved.records:,} records, against {own.records:,} here), or "
            "from another split, slice or view of it.",
            "Open the same records, or start afresh without the state.",
        )
    if (saved.shuffle, saved.seed) != (own.shuffle, own.seed):
        raise UsageError(
            f"This state was saved with shuffle={saved.shuffle} and seed={saved.seed}, and this loader has "
            f"shuffle={own.shuffle} and seed={own.seed}.",
            "Make the loader with the saved ones.",
        )
    if in_mid_epoch and saved.batching != own.batching:
        raise UsageError(
            f"This state was saved in mid-epoch with {saved.batching or 'batch_size'!s:.100}, and this loader has "
            f"{own.batching or 'batch_size'}, which makes another order.",
            "Finish the epoch with the saved arguments: they can change between epochs.",
        )
