"""MultiWorkerMirroredStrategy."""

import functools
import json
import os

import numpy as np
import recipes
import tensorflow as tf

import shardfeed as sf

rank, ports = recipes.fork_ranks()
if len(ports) > 1:
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
strategy, ds = tf.distribute.MultiWorkerMirroredStrategy(), sf.open(os.path.abspath("ds"))


def own(batch):
    return np.concatenate(strategy.experimental_local_results(batch))


def train(loader, step, changes=()):
    names = {"tf": tf, "strategy": strategy, "step": lambda batch: step(own(batch))}
    recipes.run_recipe("tf.distribute", changes, loader=loader, **names)


found = {"tf.distribute": recipes.scenarios("by function", train, ds, x="id")}
split = [
    ("distribute_datasets_from_function(lambda _: loader.tf()", "experimental_distribute_dataset(loader.tf()")
]
found["tf.distribute, split"] = recipes.scenarios(
    "split", functools.partial(train, changes=split), ds, batch_size=2 * recipes.BATCH, x="id"
)
if len(ports) > 1:
    loader = ds[:28].loader(1, x="id")
    next(batches := iter(strategy.distribute_datasets_from_function(lambda _: loader.tf())))
    found["refused"] = recipes.refusal(loader.state_dict)
recipes.report(found)
