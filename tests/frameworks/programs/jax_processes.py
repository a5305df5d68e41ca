"""JAX on processes that have two devices each, by itself and under keras.distribution."""

import importlib
import os

import jax
import numpy as np
import recipes
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardfeed as sf
from shardfeed import transforms as T

os.environ.update(XLA_FLAGS="--xla_force_host_platform_device_count=2", KERAS_BACKEND="jax")
keras = importlib.import_module("keras")
RANK, PORTS = recipes.fork_ranks()
RANKS = len(PORTS)
ds = sf.open(os.path.abspath("ds"))
early = ds[:16].loader(4, x="id")
if RANKS > 1:
    address = f"127.0.0.1:{PORTS[0]}"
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
    one_each = NamedSharding(Mesh(devices[::2], "data"), PartitionSpec("data"))
    found["uneven"] = recipes.refusal(lambda: ds[:-1].loader(4, x="id").jax(one_each))
    listed = ds[:8].loader(
        2, x="rows", transform=lambda batch, _: {"rows": [np.ones(2), np.ones(4 + 2 * RANK)]}
    )
    found["listed"] = recipes.refusal(lambda: list(listed.jax(by_rows)))
    own_seed = ds.loader(4, shuffle=True, seed=RANK)
    for turn in range(RANKS):
        if turn == RANK:
            found["seeds"] = recipes.refusal(lambda: list(own_seed)) if RANK else len(list(own_seed))
        multihost_utils.sync_global_devices("turn")

    def squares(batch, rng):
        return {"x": np.ones((len(batch["id"]), 1), "float32"), "y": batch["id"] ** 2}

    keras.distribution.set_distribution(keras.distribution.DataParallel())
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    options = {"x": "x", "y": "y", "transform": squares}
    loader = ds.loader(4, shuffle=True, **options)
    history = model.fit(loader.keras(), epochs=2, verbose=0)
    found["keras"] = {
        "steps": history.params["steps"],
        "epoch": loader.epoch,
        "losses": [*history.history["loss"], model.evaluate(loader.keras(), verbose=0)],
        "unshared": recipes.refusal(
            lambda: model.fit(ds.loader(4, world_size=1, **options).keras(), verbose=0)
        ),
    }
    keras.distribution.set_distribution(keras.distribution.DataParallel(devices=list(devices[::2])))
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    found["keras"]["short last batch"] = model.evaluate(ds[:-1].loader(4, **options).keras(), verbose=0)
recipes.report(found)
