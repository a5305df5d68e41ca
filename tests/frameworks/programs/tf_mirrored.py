"""MirroredStrategy on two devices, which TensorFlow can be given only before it starts."""

import contextlib
from pathlib import Path

import numpy as np
import recipes
import tensorflow as tf

import shardfeed as sf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
ds = sf.convert({"id": np.arange(25)}, Path("ds").absolute())  # The last step has a row for only one device.


def run(options, stop):
    steps, sizes = recipes.Steps(stop), set()

    def step(batch):
        parts = strategy.experimental_local_results(batch)
        steps(np.concatenate(parts))
        sizes.update(map(len, parts))

    with contextlib.suppress(recipes.Crash):
        loader = ds.loader(shuffle=True, x="id", **options)
        recipes.run_recipe("tf.distribute", loader=loader, step=step, tf=tf, strategy=strategy)
    assert max(sizes) == 4
    return steps.seen


for number, (options, alone) in enumerate(
    [
        ({"batch_size": 4}, {"batch_size": 8}),
        ({"global_batch_size": 8, "drop_last": True}, {"global_batch_size": 8, "drop_last": True}),
    ]
):
    Path(str(number)).mkdir()
    with contextlib.chdir(str(number)):
        served = [step for stop in (*recipes.STOPS, None) for step in run(options, stop)]
    loader = ds.loader(shuffle=True, x="id", **alone)
    assert served == [batch.tolist() for _ in range(recipes.EPOCHS) for batch in loader]
