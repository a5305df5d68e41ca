"""Finding out which of how many processes this is."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from .._base.errors import UsageError, whole_number
from .._base.threads import own_cores, thread_count

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from torch.distributed.device_mesh import DeviceMesh

RankAndSize = tuple[int, int]
Group: TypeAlias = "ProcessGroup | DeviceMesh"

# These launchers start independent jobs too, so their variables do not prove that the data should be shared.
_LAUNCHERS = (
    ("LOCAL_RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LIGHTNINGS = ("lightning", "pytorch_lightning")
# These may bind each rank to cores of its own.
_BOUND_RANKS = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")


class Worker(NamedTuple):
    """One of a DataLoader's worker processes."""

    id: int
    of: int


def current_worker() -> Worker | None:
    data = sys.modules.get("torch.utils.data")
    info = None if data is None else data.get_worker_info()
    return None if info is None else Worker(info.id, info.num_workers)


class Job(Protocol):
    """The processes that a framework has joined up. They share a store of notes, and no call here waits."""

    process: int
    processes: int

    def data_rank(self) -> RankAndSize:
        """Return this process's rank and the world size.

        Processes that hold parts of one model replica are one rank.
        """

    def write_note(self, key: str, text: str) -> None: ...
    def read_note(self, key: str) -> str | None: ...

    def collectives(self) -> int:
        """Return how many collectives this process has taken part in, or 0 if the framework does not say."""


class Ranks:
    """The source of a loader's rank and world size: its arguments, else an adapter, the job, or the environment.

    It is asked again whenever an epoch starts, since a loader is often made before the process group.
    """

    def __init__(
        self, rank: int | None, world_size: int | None, group: Any, find_job: Callable[[], Job | None]
    ) -> None:
        self.alone = world_size == 1  # The user wants every record here, and may share them out later.
        self._members: Sequence[int] | None = None
        if group is not None:
            if (rank, world_size) != (None, None):
                raise UsageError("group says what rank and world_size are.", "Pass it or them, not both.")
            rank, world_size, self._members = _in_group(group)
        self._rank = 0 if rank is None and world_size == 1 else rank
        self._world_size = world_size
        self._find_job = find_job
        self._told: RankAndSize | None = None
        self._found: RankAndSize | None = None

    def __getstate__(self) -> dict[str, Any]:
        self.now()  # The copy may go to a process that has no group.
        return vars(self)

    @property
    def given(self) -> bool:
        return self._world_size is not None

    def tell(self, rank_and_size: RankAndSize) -> None:
        """Take the ranks from an adapter, which knows better than the process does, but yields to the arguments."""
        self._told = rank_and_size

    def overrule(self, rank_and_size: RankAndSize) -> None:
        """Take the ranks from an adapter that shares out the records of a loader with `world_size=1`."""
        self._rank = self._world_size = None
        self.tell(rank_and_size)

    def now(self) -> RankAndSize:
        rank, world_size = self._rank, self._world_size
        if rank is None or world_size is None:
            found = self._discover()
            if found is None and (world_size is not None or rank not in (None, 0)):
                raise UsageError(
                    "Pass both rank and world_size: nothing in this process says what the other is."
                )
            found = found or (0, 1)
            rank = found[0] if rank is None else rank
            world_size = found[1] if world_size is None else world_size
        rank = whole_number("rank", rank, 0)
        world_size = whole_number("world_size", world_size, 1)
        if rank >= world_size:
            raise UsageError(
                f"rank counts from 0, so it must be below world_size ({world_size}), not {rank}."
            )
        return rank, world_size

    def _discover(self) -> RankAndSize | None:
        # It is remembered, since a spawned worker has no process group, and nor has the end of a program.
        if self._told is not None:
            self._found = self._told
        elif (job := self._find_job()) is not None:
            self._found = job.data_rank()
        return self._found or _from_environment()

    def peers(self) -> tuple[Job, Sequence[int]] | None:
        """Return the job, and those of its processes that must have the same loader as this one, if there are any."""
        job = None if current_worker() is not None else self._find_job()
        if job is None:
            return None
        members = self._members
        # A world size of the user's own that is not the job's says nothing of who shares the records.
        if members is None and self._world_size in (None, job.processes):
            members = range(job.processes)
        return (job, members) if members and len(members) > 1 and job.process in members else None

    def expect_confirmed(self) -> None:
        """Stop where a launcher has started several processes, and each would serve every record."""
        if self.given or self._discover():
            return
        for rank, size in _LAUNCHERS:
            # Lightning runs the script again for each further rank, and joins them up only in `fit`.
            joins_later = rank == "LOCAL_RANK" and any(name in sys.modules for name in _LIGHTNINGS)
            if rank in os.environ and _number(size) > 1 and not joins_later:
                raise UsageError(
                    f"{size}={os.environ[size]} says that there are several processes, but no process group is "
                    "set up, so each would serve every record.",
                    f'Set up the group first, or pass rank=int(os.environ["{rank}"]) and world_size='
                    f"{_number(size)} to ds.loader. Pass world_size=1 if the processes are independent.",
                )


def threads_here(threads: int | None) -> int:
    """Return how many threads to use. The default is this process's part of the cores that ranks and workers share."""
    worker = current_worker()
    return thread_count(threads, _ranks_on_these_cores() * (1 if worker is None else worker.of))


def _ranks_on_these_cores() -> int:
    """Return how many training processes compete for the cores that this one may use."""
    if local := _number("LOCAL_WORLD_SIZE"):
        return local
    if bound := max(map(_number, _BOUND_RANKS)):
        return max(bound * own_cores() // (os.cpu_count() or 1), 1)
    # Lightning and mp.spawn give no count, but ranks that meet on the loopback interface share a machine.
    torch = joined_torch()
    on_loopback = os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1")
    return torch.get_world_size() if torch is not None and on_loopback else 1


def joined_torch() -> Any:
    """Return `torch.distributed` if this process has joined a group, or else None. It imports nothing."""
    torch = sys.modules.get("torch.distributed")
    return torch if torch is not None and torch.is_available() and torch.is_initialized() else None


def in_mesh(mesh: Any, axes: Iterable[int]) -> RankAndSize:
    """Return the rank and the size along those axes of a `DeviceMesh`, taken as one."""
    rank, world_size = 0, 1
    for axis in axes:
        rank = rank * mesh.size(axis) + mesh.get_local_rank(axis)
        world_size *= mesh.size(axis)
    return rank, world_size


def _in_group(group: Any) -> tuple[int, int, Sequence[int]]:
    """Return the rank, the world size, and the job's numbers for the group's processes."""
    if hasattr(group, "get_local_rank"):
        return *in_mesh(group, range(group.ndim)), group.mesh.flatten().tolist()
    if not (callable(getattr(group, "rank", None)) and callable(getattr(group, "size", None))):
        raise UsageError(
            f"group must be a torch ProcessGroup that holds this process, or a DeviceMesh, not {group!r}.",
            "Pass the ranks that train on different records, as in group=mesh['dp'].",
        )
    members: Sequence[int] = ()
    if (torch := joined_torch()) is not None:
        with contextlib.suppress(KeyError):  # The group was made without torch.distributed's knowledge.
            members = torch.get_process_group_ranks(group)
    return group.rank(), group.size(), members


def _number(variable: str) -> int:
    """Return the number that an environment variable starts with, as Slurm writes "4(x2)", or else 0."""
    digits = re.match(r"[0-9]{1,9}", os.environ.get(variable, ""))
    return int(digits[0]) if digits else 0


def _from_environment() -> RankAndSize | None:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not world_size:
        return None
    try:
        return int(rank), int(world_size)
    except ValueError:
        raise UsageError(
            f"RANK and WORLD_SIZE must be whole numbers, not {rank!r} and {world_size!r}."
        ) from None
