"""Runs the recipes of docs/training.md on real processes, which meet on the loopback interface."""

import contextlib
import functools
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

import shardfeed as sf

MANUAL = Path(__file__).parents[2] / "docs/training.md"
EPOCHS, BATCH, STEPS = 3, 4, 4
# How many steps a run takes before it crashes.
STOPS = {"mid-epoch": STEPS + 1, "epoch's end": 2 * STEPS}


class Crash(Exception):
    pass


class Steps:
    """A training step that notes the ids that it gets."""

    def __init__(self, stop=None):
        self.seen, self.stop = [], stop

    def __call__(self, ids):
        if len(self.seen) == self.stop:
            raise Crash
        self.seen.append(np.ravel(ids).astype(int).tolist())


def run_recipe(title, changes=(), **names):
    code = re.search(rf"^### {title}\n.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)[
        1
    ]
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    exec(code, {"os": os, "json": json, "Path": Path, "EPOCHS": EPOCHS, "EVERY": 1, **names})


def scenarios(name, train, ds, barrier=lambda: None, own_folder=True, batch_size=BATCH, **options):
    """What `train(loader, step)` saw in each run. On one process, it only resumes what two left unfinished."""
    rank, alone = int(os.environ["TEST_RANK"]), os.environ["TEST_RANKS"] == "1"

    def run(folder, stop=None, **size):
        folder = Path(name, folder, str(rank) if own_folder else "").absolute()
        folder.mkdir(parents=True, exist_ok=True)
        step = Steps(stop)
        with contextlib.chdir(folder), contextlib.suppress(Crash):
            train(ds.loader(**size or {"batch_size": batch_size}, shuffle=True, **options), step)
        barrier()
        return step.seen

    resized = functools.partial(run, "resized", global_batch_size=2 * BATCH)
    if alone:
        return {"resized": resized()}
    found = {"whole": run("whole"), "resized": resized(STOPS["mid-epoch"])}
    return found | {when: [run(when, stop), run(when)] for when, stop in STOPS.items()}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def launch(program, folder, ranks, environment=lambda rank, ports: {}):
    """What each rank of a program passed to `report`."""
    ports = free_ports(ranks)
    common = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]),
        "GLOO_SOCKET_IFNAME": next(name for _, name in socket.if_nameindex() if name.startswith("lo")),
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HOME": str(folder / "hub"),
        "KERAS_HOME": str(folder / "keras"),
        "TEST_RANKS": str(ranks),
    }
    logs, processes = [folder / f"{rank}.log" for rank in range(ranks)], []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as output:
                variables = common | environment(rank, ports) | {"TEST_RANK": str(rank)}
                command = [sys.executable, program]
                processes.append(
                    subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output)
                )
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            with contextlib.suppress(subprocess.TimeoutExpired):
                processes[codes.index(None)].wait(1)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert not any(codes), "\n".join(log.read_text()[-5000:] for log in logs)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


def report(found):
    Path(f"{os.environ['TEST_RANK']}.json").write_text(json.dumps(found))


def refusal(action):
    """The message of the error that it must raise."""
    try:
        action()
    except sf.ShardfeedError as error:
        return str(error)
    raise AssertionError("Nothing was raised.")
