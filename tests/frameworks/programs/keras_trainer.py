"""Keras on the backend that KERAS_BACKEND names, as each of two ranks and then alone.

These ranks share nothing but their checkpoints, so they take turns in one process. test_jax.py has a real pair.
"""

import os

import keras
import recipes
from keras import ops

import shardfeed as sf


class Seen(keras.callbacks.Callback):
    """Passes on the ids that each step left in a weight. It comes before the backup, which a crash forestalls."""

    def __init__(self, step):
        super().__init__()
        self.step = step

    def on_train_batch_end(self, batch, logs=None):
        self.step([i for i in self.model.layers[0].last.numpy() if i >= 0])


class Remember(keras.layers.Layer):
    def build(self, shape):
        self.last = self.add_weight(shape=(2 * recipes.BATCH,), trainable=False)
        self.idle = self.add_weight(shape=())

    def call(self, ids):
        filled = ops.concatenate([ids, -ops.ones(2 * recipes.BATCH)])
        self.last.assign(filled[: 2 * recipes.BATCH])
        return ids + 0 * self.idle


model = keras.Sequential([keras.Input(()), Remember()])
model.compile("sgd", "mae", run_eagerly=keras.backend.backend() == "tensorflow")


def train(loader, step):
    model._initial_epoch = None  # A restored backup leaves it set.
    changes = [("[backup]", "[seen, backup], verbose=0")]
    recipes.run_recipe("Keras backups", changes, loader=loader, model=model, seen=Seen(step))


name, ds, reports = f"Keras on {keras.backend.backend()}", sf.open(os.path.abspath("ds")), []
for rank, ranks in ("02", "12", "01"):
    os.environ.update(RANK=rank, WORLD_SIZE=ranks, TEST_RANK=rank, TEST_RANKS=ranks)
    reports.append({name: recipes.scenarios(name, train, ds, x="id", y="id")})
recipes.report(reports)
