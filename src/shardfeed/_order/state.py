"""Writing a loader's place as a saved state, and reading it back. docs/format.md describes the formats.

A state's `stints` are what has been served of its epoch: each is some steps with one world size and batch size.

A state holds only whole numbers, in lists whose lengths do not change. So checkpointers that restore into a
fresh state, as Orbax and torch.distributed.checkpoint do, can take it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base.errors import UsageError
from .._base.stored import stored_count
from .order import Layout
from .place import Arrangement, Place
from .schedule import Stint

State = dict[str, Any]

_STATE_VERSION = 3
_LAST_VERSION_OF_0_1 = 2
MOST_RANKS = 1 << 20  # In all the stints of one state together.
MOST_STINTS = 1000
MOST_BATCH_SIZE = 1 << 40
_STINT_SLOTS = 8  # The list of stints is padded with zeros to this length, and grows only beyond it.
_DROP_LAST, _UNEQUAL_STEPS = 1, 2  # The bits of a stint's flags.
_SHUFFLE_OPTIONS = (False, True, None)  # By their stored numbers.


class Batching(NamedTuple):
    """The arguments that make another kind of order. Each is 0 where it is not used."""

    global_batch_size: int = 0
    buckets: int = 0  # A checksum of the unit of the batch size, and of each row's bucket.

    def __str__(self) -> str:
        if self.buckets:
            return f"bucket_by (buckets {self.buckets:06x})"
        return f"global_batch_size={self.global_batch_size}" if self.global_batch_size else "batch_size"


class Identity(NamedTuple):
    """What a state must agree on with the loader that takes it."""

    data: tuple[int, ...]  # The `digest` of the rows' fingerprint.
    records: int
    shuffle: bool | None
    seed: int
    batching: Batching


def digest(text: str) -> tuple[int, ...]:
    """Hash text into four numbers of 24 bits, which survive a checkpointer that narrows them to int32 or float32."""
    hashed = hashlib.sha256(text.encode()).digest()
    return tuple(int.from_bytes(hashed[start : start + 3]) for start in range(0, 12, 3))


def bucket_batching(description: str) -> Batching:
    return Batching(buckets=digest(description)[0] or 1)


def stored_seed(seed: int) -> int:
    """Return a seed of any size as the 63 bits that a checkpointer holds."""
    return seed % 2**63


def to_state(identity: Identity, place: Place) -> State:
    stints = [_stored_stint(stint) for stint in place.stints if stint.steps]
    return {
        "format_version": _STATE_VERSION,
        "data": list(identity.data),
        "records": identity.records,
        "shuffle": _SHUFFLE_OPTIONS.index(identity.shuffle),
        "seed": identity.seed,
        "batching": list(identity.batching),
        "epoch": place.epoch,
        "arrangement": int(place.arrangement),
        "layout": [int(value) for value in place.layout],
        "stints": stints + [[0, 0, 0, 0] for _ in range(_STINT_SLOTS - len(stints))],
    }


def _stored_stint(stint: Stint) -> list[int]:
    flags = (_DROP_LAST if stint.drop_last else 0) | (0 if stint.equal_steps else _UNEQUAL_STEPS)
    return [int(stint.world_size), int(stint.batch_size), flags, int(stint.steps)]


def is_from_release_0_1(state: Mapping[str, Any]) -> bool:
    """Return whether a state that `read_state` took was saved before splits and mixes were corrected."""
    return bool(state["format_version"] <= _LAST_VERSION_OF_0_1)


def not_a_state(reason: object) -> UsageError:
    return UsageError(f"This is not a loader's state ({reason!r:.200}).", "Pass what state_dict() returned.")


def read_state(state: Mapping[str, Any]) -> tuple[Identity, Place]:
    """Return a state's identity and place, checked.

    The place has only the stints that were served, which may be none.
    """
    try:
        version = _count("format_version", state["format_version"])
        if version > _STATE_VERSION:
            raise UsageError(f"This loader state has format version {version}.", "Upgrade shardfeed.")
        if not version:
            raise ValueError("its format version is 0")
        state = _in_format_3(state) if is_from_release_0_1(state) else state
        identity = Identity(
            tuple(_count("data", value) for value in state["data"]),
            _count("records", state["records"]),
            _SHUFFLE_OPTIONS[_count("shuffle", state["shuffle"], len(_SHUFFLE_OPTIONS) - 1)],
            _count("seed", state["seed"], 2**63),
            Batching(*(_count("batching", value) for value in state["batching"])),
        )
        return identity, _read_place(state, max(identity.records, 1))
    except UsageError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise not_a_state(error) from None


def _in_format_3(state: Mapping[str, Any]) -> State:
    """Return a state of format 1 or 2, which held the fingerprint and the batching as text, in today's form."""
    text = state["batching"] if state["format_version"] > 1 else ""
    if text.startswith("global_batch_size="):
        batching = Batching(global_batch_size=int(text.partition("=")[2]))
    else:
        batching = bucket_batching(text) if text else Batching()
    return {
        **state,
        "data": digest(state["data"]),
        "seed": stored_seed(int(state["seed"])),
        "batching": batching,
        "arrangement": Arrangement.SHUFFLED if state["shuffle"] else Arrangement.IN_SHARES,
    }


def _read_place(state: Mapping[str, Any], records: int) -> Place:
    windows, stretches, in_sequence = (_count("layout", value) for value in state["layout"])
    if len(state["stints"]) > MOST_STINTS:
        raise ValueError(f"it has over {MOST_STINTS:,} changes of world or batch size in one epoch")
    stints = tuple(_read_stint(stored, records) for stored in state["stints"] if any(stored))
    if not 0 < windows * stretches <= records or sum(stint.world_size for stint in stints) > MOST_RANKS:
        raise ValueError("its numbers are out of range")
    arrangement = Arrangement(_count("arrangement", state["arrangement"]))
    layout = Layout(windows, stretches, bool(in_sequence))
    return Place(_count("epoch", state["epoch"]), arrangement, layout, stints)


def _read_stint(stored: Any, records: int) -> Stint:
    ranks, batch_size, flags, steps = stored
    flags = _count("flags", flags, _DROP_LAST | _UNEQUAL_STEPS)
    stint = Stint(
        _count("ranks", ranks),
        _count("batch", batch_size, MOST_BATCH_SIZE),
        bool(flags & _DROP_LAST),
        _count("steps", steps, records),
        not flags & _UNEQUAL_STEPS,
    )
    if 0 in (stint.world_size, stint.batch_size, stint.steps):
        raise ValueError("its numbers are out of range")
    return stint


def _count(name: str, value: Any, most: int = 2**62) -> int:
    """Return a stored whole number, which a checkpoint may have made a float, or a NumPy, JAX or torch scalar."""
    return stored_count(name, int(value) if int(value) == value else value, most)


def expect_same(saved: Identity, own: Identity, place: Place) -> None:
    """Refuse a state, saved at `place`, that would not go on as its run began."""
    if (saved.data, saved.records) != (own.data, own.records):
        raise UsageError(
            f"This state comes from other data ({saved.records:,} records, against {own.records:,} here), or "
            "from another split, slice or view of it.",
            "Open the same records, or start afresh without the state.",
        )
    if saved.seed != own.seed or not _shuffles_alike(saved.shuffle, own.shuffle, place):
        raise UsageError(
            f"This state was saved with shuffle={saved.shuffle} and seed={saved.seed}, and this loader has "
            f"shuffle={own.shuffle} and seed={own.seed}.",
            "Make the loader with the saved ones.",
        )
    if not place.is_epoch_start and saved.batching != own.batching:
        raise UsageError(
            f"This state was saved in mid-epoch with {saved.batching}, and this loader has {own.batching}, "
            "which makes another order.",
            "Finish the epoch with the saved arguments: they can change between epochs.",
        )


def _shuffles_alike(saved: bool | None, own: bool | None, place: Place) -> bool:
    if own is None:
        return not saved  # Formats 1 and 2 say False for a loader that left `shuffle` out.
    return own == (place.shuffled if saved is None else saved)
