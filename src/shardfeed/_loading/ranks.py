"""Finding out which of how many processes this is."""

from __future__ import annotations

import os
import sys

from .._base.errors import UsageError, whole_number


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """From the arguments, else from torchrun's variables, else from a framework that is already set up."""
    if world_size == 1 and rank is None:
        rank = 0
    if rank is None or world_size is None:
        found = _from_environment() or _from_frameworks()
        if found is None and (world_size is not None or rank not in (None, 0)):
            raise UsageError("Pass both rank and world_size: nothing in this process says what the other is.")
        found = found or (0, 1)
        rank, world_size = found[0] if rank is None else rank, found[1] if world_size is None else world_size
    rank, world_size = whole_number("rank", rank, 0), whole_number("world_size", world_size, 1)
    if rank >= world_size:
        raise UsageError(f"rank counts from 0, so it must be below world_size ({world_size}), not {rank}.")
    return rank, world_size


def _from_environment() -> tuple[int, int] | None:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not world_size:
        return None
    try:
        return int(rank), int(world_size)
    except ValueError:
        raise UsageError(
            f"RANK and WORLD_SIZE must be whole numbers, not {rank!r} and {world_size!r}."
        ) from None


def _from_frameworks() -> tuple[int, int] | None:
    """Imports nothing, and starts no backend."""
    keras = sys.modules.get("keras.distribution")
    distribution = None if keras is None else keras.distribution()
    # First, since processes that hold parts of one model replica must be fed the same records.
    if (
        distribution is not None
        and hasattr(distribution, "num_data_shards")
        and distribution.num_processes > 1
    ):
        return distribution.data_shard_id, distribution.num_data_shards
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax is not None and getattr(getattr(jax, "distributed", None), "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    return None
