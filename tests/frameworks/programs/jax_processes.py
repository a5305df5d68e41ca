"""JAX on processes that have two devices each."""

import os

import jax
import numpy as np
import recipes
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardfeed as sf
from shardfeed import transforms as T

RANK, RANKS = int(os.environ["TEST_RANK"]), int(os.environ["TEST_RANKS"])
ds = sf.open(os.path.abspath("ds"))
early = ds[:16].loader(4, x="id")
if RANKS > 1:
    address = os.environ["TEST_ADDRESS"]
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address, RANKS, RANK, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
devices = np.array(jax.devices())
by_rows = NamedSharding(Mesh(devices, "data"), PartitionSpec("data"))


def own(batch):
    return np.concatenate([shard.data for shard in batch.addressable_shards])


def train(loader, step):
    changes = [("loader.torch()", "loader.jax(sharding)")]
    recipes.run_recipe(
        "A loop", changes, loader=loader, sharding=by_rows, step=lambda batch: step(own(batch))
    )


found = {"JAX": recipes.scenarios("jax", train, ds, x="id")}
if RANKS > 1:
    replicas = NamedSharding(Mesh(devices.reshape(2, 2), ("model", "data")), PartitionSpec("data"))
    cases = {
        "replicas": ds[:16].loader(4, x="id").jax(replicas),
        "made early": early.jax(by_rows),
        "whole batches": ds[:16].loader(4, x="id", world_size=1).jax(by_rows),
    }
    found["arrays"] = {name: [[len(b), own(b).tolist()] for b in batches] for name, batches in cases.items()}
    found["ranks"] = recipes.refusal(lambda: ds.loader(4, x="id", rank=RANK, world_size=2).jax(replicas))
    widths = ds[:8].loader(2, x="tokens", transform=T.Pad("tokens")).jax(by_rows)
    found["widths"] = recipes.refusal(lambda: list(widths))
    found["padded"] = [
        b.shape for b in ds[:8].loader(2, x="tokens", transform=T.Pad("tokens", 7)).jax(by_rows)
    ]
recipes.report(found)
