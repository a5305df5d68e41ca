"""JAX fixes its devices when it starts, and does not survive a fork, so it runs in processes of its own."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shardfeed as sf

pytestmark = pytest.mark.slow

TWO_PROCESSES = """
import json, sys
import jax, numpy as np
rank, port, path = int(sys.argv[1]), sys.argv[2], sys.argv[3]
jax.config.update("jax_cpu_collectives_implementation", "gloo")
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
import keras, shardfeed as sf

ds, found = sf.open(path), {}
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.sharding.PartitionSpec("data"))
batches = list(ds.loader(4, shuffle=True, x="id").jax(sharding))
found["shapes"] = [batch.shape for batch in batches]
found["ids"] = [i for batch in batches for i in batch.addressable_data(0).tolist()]
try:
    ds[:-1].loader(4, x="id").jax(sharding)
except sf.ShardfeedError as error:
    found["uneven"] = str(error)

keras.distribution.set_distribution(keras.distribution.DataParallel())
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(0.0), "mae")
loader = ds.loader(4, shuffle=True, x="x", y="id")
history = model.fit(loader.keras(), epochs=2, verbose=0)
found.update(steps=history.params["steps"], losses=history.history["loss"], epoch=loader.epoch)
found["evaluated"] = model.evaluate(loader.keras(), verbose=0)
try:
    model.fit(ds.loader(4, x="x", y="id", world_size=1).keras(), verbose=0)
except sf.ShardfeedError as error:
    found["unshared"] = str(error)
print(json.dumps(found))
"""


def test_jax_on_four_devices():
    checks = Path(__file__).with_name("jax_checks.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", checks],
        env={**os.environ, "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_two_processes_share_the_records_once_in_jax_and_under_keras_distribution(tmp_path):
    ids = np.arange(24) ** 2
    sf.convert({"id": ids, "x": np.ones((24, 1), "float32")}, tmp_path / "ds")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", TWO_PROCESSES, str(rank), str(port), tmp_path / "ds"],
            env={**environment, "KERAS_BACKEND": "jax", "KERAS_HOME": str(tmp_path)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        results = [json.loads(process.communicate(timeout=200)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert sorted(results[0]["ids"] + results[1]["ids"]) == ids.tolist()
    for rank, found in enumerate(results):
        assert found["shapes"] == [[8]] * 3
        assert "drop_last=True" in found["uneven"]
        assert (found["steps"], found["epoch"]) == (3, 2)
        np.testing.assert_allclose([*found["losses"], found["evaluated"]], ids.mean(), 1e-5)
        assert f"rank={rank} and world_size=2" in found["unshared"]
