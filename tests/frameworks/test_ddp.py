"""Two real processes train one model with DistributedDataParallel, over gloo on the loopback interface."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import shardfeed as sf

pytestmark = pytest.mark.slow

# One rank has 25 records and the other 24, so with batches of 8 a plain split would give 4 steps against 3.
RECORDS = 49

TRAINER = """
import datetime, json, os, sys
import torch, torch.distributed as dist
import shardfeed as sf

rank, folder = int(sys.argv[1]), sys.argv[2]
timeout = datetime.timedelta(seconds=120)
dist.init_process_group("gloo", f"file://{folder}/rendezvous", timeout, world_size=2, rank=rank)
ds = sf.open(f"{folder}/ds")
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

def train(batches, after_step=lambda step: None):
    seen = []
    for batch in batches:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch["x"])[:, 0], batch["y"]).backward()
        optimizer.step()
        seen.append(batch["id"].tolist())
        after_step(len(seen))
    return seen

loader, states = ds.loader(8, shuffle=True), {}
found = {"epochs": [train(loader.torch()) for _ in range(5)]}
found["epochs"].append(train(loader.torch(), lambda step: states.setdefault(step, loader.state_dict())))
found["state"] = states[2]

shared = [states[2] if rank == 0 else None]
dist.broadcast_object_list(shared)
os.environ.update(RANK=str(rank), WORLD_SIZE="2")
resumed = ds.loader(8, shuffle=True)
resumed.load_state_dict(shared[0])
found["resumed"] = train(resumed.torch())
workers = torch.utils.data.DataLoader(resumed.torch(), batch_size=None, num_workers=2)
found["epochs"] += [train(workers), train(workers)]
found["weights"] = model.module.weight[0].tolist()
dist.destroy_process_group()
print(json.dumps(found))
"""


def flat(batches):
    return [i for batch in batches for i in batch]


def test_two_ranks_see_every_record_once_in_equally_many_steps_and_resume(tmp_path):
    x = np.random.default_rng(0).normal(size=(RECORDS, 2)).astype("float32")
    columns = {"id": np.arange(RECORDS), "x": x, "y": x @ np.array([2, -1], "float32")}
    ds = sf.convert(columns, tmp_path / "ds")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", TRAINER, str(rank), tmp_path],
            env={**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        first, second = (json.loads(p.communicate(timeout=200)[0].splitlines()[-1]) for p in processes)
    finally:
        for process in processes:
            process.kill()

    for mine, theirs in zip(first["epochs"], second["epochs"], strict=True):
        assert len(mine) == len(theirs) == 4
        assert sorted(flat(mine) + flat(theirs)) == list(range(RECORDS))
    assert len({tuple(flat(epoch)) for epoch in first["epochs"]}) == 8
    assert first["weights"] == second["weights"] == pytest.approx([2, -1], abs=0.01)

    assert first["state"] == second["state"]
    for found in (first, second):
        assert found["resumed"] == found["epochs"][5][2:]
    alone = ds.loader(5, shuffle=True)
    alone.load_state_dict(first["state"])
    rest = flat(batch["id"].tolist() for batch in alone)
    assert sorted(rest) == sorted(flat(first["resumed"] + second["resumed"]))
