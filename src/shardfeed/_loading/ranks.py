"""Finding out which of how many processes this is."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._base.errors import UsageError, warn, whole_number
from .._base.threads import own_cores, thread_count

Seat = tuple[int, int]  # A rank and a world size.

# These launchers start independent jobs too, so their variables do not prove that the data should be shared.
_LAUNCHERS = (
    ("LOCAL_RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
# These may bind each rank to cores of its own.
_BOUND_RANKS = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")


class Worker(NamedTuple):
    """One of a DataLoader's worker processes. Those of one DataLoader's iterator have the same `seed`."""

    id: int
    of: int
    seed: int


def current_worker() -> Worker | None:
    data = sys.modules.get("torch.utils.data")
    info = None if data is None else data.get_worker_info()
    return None if info is None else Worker(info.id, info.num_workers, info.seed - info.id)


class Ranks:
    """Asked again whenever an epoch starts, since a loader is often made before the process group."""

    def __init__(self, rank: int | None, world_size: int | None, group: Any = None) -> None:
        self.alone = world_size == 1  # The user wants every record here, and may share them out later.
        if group is not None:
            if (rank, world_size) != (None, None):
                raise UsageError("group says what rank and world_size are.", "Pass it or them, not both.")
            rank, world_size = _in_group(group)
        self._rank, self._world_size = 0 if rank is None and world_size == 1 else rank, world_size
        self.given = world_size is not None
        self.joined = 1  # The ranks whose batches this process serves as one, for a trainer to deal out.
        self._told: Seat | None = None
        self._found: Seat | None = None

    def tell(self, seat: Seat, joined: int = 1) -> None:
        """For an adapter, which knows better than the process does, but not better than the arguments."""
        self._told, self.joined = seat, 1 if self.given else joined

    def now(self) -> Seat:
        rank, world_size = self._rank, self._world_size
        if rank is None or world_size is None:
            # Remembered, since a spawned worker has no process group, and nor has the end of a program.
            self._found = self._told or _from_frameworks() or self._found
            found = self._found or _from_environment()
            if found is None and (world_size is not None or rank not in (None, 0)):
                raise UsageError(
                    "Pass both rank and world_size: nothing in this process says what the other is."
                )
            found = found or (0, 1)
            rank = found[0] if rank is None else rank
            world_size = found[1] if world_size is None else world_size
        rank, world_size = whole_number("rank", rank, 0), whole_number("world_size", world_size, 1)
        if rank >= world_size:
            raise UsageError(
                f"rank counts from 0, so it must be below world_size ({world_size}), not {rank}."
            )
        return rank, world_size

    def warn_if_unconfirmed(self) -> None:
        if self.given or self._found or _from_environment():
            return
        for rank, size in _LAUNCHERS:
            if rank in os.environ and _number(size) > 1:
                warn(
                    f"{size}={os.environ[size]} suggests several ranks, but no process group is set up, so this "
                    "process serves every record. Set up the group before the loop, or pass rank= and "
                    "world_size= to ds.loader. Pass world_size=1 if the processes are independent."
                )
                return


def threads_here(threads: int | None) -> int:
    """By default, this process's part of the cores that it shares with other ranks and workers."""
    worker = current_worker()
    return thread_count(threads, _ranks_on_these_cores() * (1 if worker is None else worker.of))


def _ranks_on_these_cores() -> int:
    """How many training processes compete for the cores that this one may use."""
    if local := _number("LOCAL_WORLD_SIZE"):
        return local
    if bound := max(map(_number, _BOUND_RANKS)):
        return max(bound * own_cores() // (os.cpu_count() or 1), 1)
    # Lightning and mp.spawn give no count, but ranks that meet on the loopback interface share a machine.
    torch = _from_torch()
    return torch[1] if torch and os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1") else 1


def in_mesh(mesh: Any, axes: Iterable[int]) -> Seat:
    """Along those axes of a `DeviceMesh`, taken as one."""
    rank, world_size = 0, 1
    for axis in axes:
        rank, world_size = rank * mesh.size(axis) + mesh.get_local_rank(axis), world_size * mesh.size(axis)
    return rank, world_size


def _in_group(group: Any) -> Seat:
    if hasattr(group, "get_local_rank"):
        return in_mesh(group, range(group.ndim))
    if not (callable(getattr(group, "rank", None)) and callable(getattr(group, "size", None))):
        raise UsageError(
            f"group must be a torch ProcessGroup that holds this process, or a DeviceMesh, not {group!r}.",
            "Pass the ranks that train on different records, as in group=mesh['dp'].",
        )
    return group.rank(), group.size()


def _number(variable: str) -> int:
    """The one that it starts with, as Slurm writes "4(x2)"; or 0."""
    digits = re.match(r"[0-9]{1,9}", os.environ.get(variable, ""))
    return int(digits[0]) if digits else 0


def _from_environment() -> Seat | None:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not world_size:
        return None
    try:
        return int(rank), int(world_size)
    except ValueError:
        raise UsageError(
            f"RANK and WORLD_SIZE must be whole numbers, not {rank!r} and {world_size!r}."
        ) from None


def keras_distribution() -> Any:
    """The one that is set, if it spans processes, or else None."""
    keras = sys.modules.get("keras.distribution")
    distribution = None if keras is None else keras.distribution()
    return distribution if getattr(distribution, "num_processes", 1) > 1 else None


def _from_frameworks() -> Seat | None:
    """Imports nothing."""
    distribution = keras_distribution()
    # First, since processes that hold parts of one model replica must be fed the same records.
    if hasattr(distribution, "num_data_shards"):
        return distribution.data_shard_id, distribution.num_data_shards
    if torch := _from_torch():
        return torch
    jax = sys.modules.get("jax")
    if jax is not None and getattr(getattr(jax, "distributed", None), "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    return None


def _from_torch() -> Seat | None:
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    return None
