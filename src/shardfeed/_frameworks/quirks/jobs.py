"""The processes that PyTorch or JAX has joined up: which of them read different records, and their shared store.

This imports no framework. Where a store is not as expected, notes are lost, and the ranks go unconfirmed.
"""

from __future__ import annotations

import contextlib
import math
import sys
from typing import Any

from ..._loading.ranks import Job, RankAndSize, in_mesh, joined_torch
from . import is_known

# The axes of Accelerate's meshes along which processes hold parts of one model, or of one sequence.
_REPLICA_AXES = ("tp", "cp")


def find_job() -> Job | None:
    if (torch := joined_torch()) is not None:
        return _TorchJob(torch)
    return _JaxJob() if _has_jax_processes() else None


def rank_in_accelerates_mesh(mesh: Any, process: int, processes: int) -> RankAndSize:
    names = mesh.mesh_dim_names or ()
    if mesh.size() == processes:
        return in_mesh(mesh, (axis for axis, name in enumerate(names) if name not in _REPLICA_AXES))
    # DeepSpeed's mesh has only the replica's own axes, and neighbouring processes make a replica.
    replica = math.prod(mesh.size(axis) for axis, name in enumerate(names) if name in _REPLICA_AXES)
    return process // replica, processes // replica


def keras_distribution() -> Any:
    """Return Keras's distribution, if one is set and spans processes, or else None."""
    keras = sys.modules.get("keras.distribution")
    distribution = None if keras is None else keras.distribution()
    return distribution if _keras_processes(distribution) > 1 else None


def keras_shards_tf_data(distribution: Any) -> bool:
    """Return whether this distribution shards a `tf.data.Dataset` itself.

    Keras 3.10 has no public option for it, and for a model-parallel distribution none at all.
    """
    shards = getattr(distribution, "auto_shard_dataset", getattr(distribution, "_auto_shard_dataset", True))
    return distribution is not None and bool(shards)


def _keras_processes(distribution: Any) -> int:
    return int(getattr(distribution, "num_processes", None) or getattr(distribution, "_num_process", 1))


def _keras_data_rank(process: int) -> RankAndSize | None:
    """Return the data shard that Keras's distribution gives this process, and how many there are.

    Keras says this itself from 3.16 on. Before, it is worked out from the mesh in the same way.
    """
    if (distribution := keras_distribution()) is None:
        return None
    if hasattr(distribution, "num_data_shards"):
        return distribution.data_shard_id, distribution.num_data_shards
    mesh, processes = distribution.device_mesh, _keras_processes(distribution)
    shards = min(mesh.shape[mesh.axis_names.index(distribution.batch_dim_name)], processes)
    return process // (processes // shards), shards


class _TorchJob:
    """The `Job` of a `torch.distributed` process group."""

    def __init__(self, distributed: Any) -> None:
        self._distributed = distributed
        self.process, self.processes = distributed.get_rank(), distributed.get_world_size()

    def data_rank(self) -> RankAndSize:
        found = _keras_data_rank(self.process) or self._accelerates_rank() or self._fabrics_rank()
        return found or (self.process, self.processes)

    def _accelerates_rank(self) -> RankAndSize | None:
        if not is_known("accelerate"):
            return None
        state = sys.modules["accelerate.state"].AcceleratorState._shared_state
        for name in ("ds_device_mesh", "device_mesh"):
            if state.get(name) is not None:
                return rank_in_accelerates_mesh(state[name], self.process, self.processes)
        return None

    def _fabrics_rank(self) -> RankAndSize | None:
        """Return the rank in Lightning Fabric's data-parallel group, if there is one.

        Fabric tells a dataset nothing, but PyTorch names a mesh's groups after its axes.
        """
        if not any(is_known(name) for name in ("lightning.fabric", "lightning_fabric")):
            return None
        try:
            groups = self._distributed.distributed_c10d._world.pg_map
        except AttributeError:
            return None
        named = [group for group in groups if getattr(group, "group_desc", "") == "mesh_data_parallel"]
        return (named[-1].rank(), named[-1].size()) if named else None

    def write_note(self, key: str, text: str) -> None:
        # The rank that holds the store may have ended.
        with contextlib.suppress(AttributeError, RuntimeError):
            self._distributed.distributed_c10d._get_default_store().set(key, text)

    def read_note(self, key: str) -> str | None:
        with contextlib.suppress(AttributeError, RuntimeError, ValueError):
            store = self._distributed.distributed_c10d._get_default_store()
            return store.get(key).decode() if store.check([key]) else None
        return None

    def collectives(self) -> int:
        with contextlib.suppress(AttributeError, RuntimeError):
            return int(self._distributed.group.WORLD._get_sequence_number_for_group())
        return 0


def _jax_client() -> Any:
    return getattr(getattr(sys.modules.get("jax._src.distributed"), "global_state", None), "client", None)


def _has_jax_processes() -> bool:
    """Return whether JAX has joined up with other processes.

    JAX 0.4 has no `is_initialized`, and a TPU pod needs no `initialize`. Asking must not start a backend.
    """
    if _jax_client() is not None:
        return True
    has_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", bool)
    return bool(has_started() and sys.modules["jax"].process_count() > 1)


class _JaxJob:
    """The `Job` of JAX's processes."""

    def __init__(self) -> None:
        self.process, self.processes = sys.modules["jax"].process_index(), sys.modules["jax"].process_count()

    def data_rank(self) -> RankAndSize:
        return _keras_data_rank(self.process) or (self.process, self.processes)

    def write_note(self, key: str, text: str) -> None:
        with contextlib.suppress(AttributeError, RuntimeError, TypeError):
            _jax_client().key_value_set(f"{key}/note", text, allow_overwrite=True)

    def read_note(self, key: str) -> str | None:
        """Read a note by listing its folder, which is the one way that does not wait, in every version."""
        with contextlib.suppress(AttributeError, RuntimeError):
            return next((str(text) for _, text in _jax_client().key_value_dir_get(f"{key}/")), None)
        return None

    def collectives(self) -> int:
        return 0
