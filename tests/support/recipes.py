"""Runs the recipes of docs/resuming.md on real processes, which meet on the loopback interface."""

import contextlib
import ctypes
import json
import os
import platform
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shardfeed as sf

MANUAL = Path(__file__).parents[2] / "docs/resuming.md"
EPOCHS, BATCH, STEPS = 3, 4, 4
# How many steps each run takes before it crashes: the first in mid-epoch, and the second at that epoch's end.
STOPS = STEPS + 1, STEPS - 1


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
    code = re.search(rf"(?sm)^### {title}\n.*?```python\n(.*?)```", MANUAL.read_text())[1]
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    exec(code, {"os": os, "json": json, "Path": Path, "EPOCHS": EPOCHS, "EVERY": 1, **names})


def scenarios(
    name, train, ds, barrier=lambda: None, own_folder=True, batch_size=BATCH, stops=None, **options
):
    """What `train(loader, step)` saw in each run, or only in those with these `stops`.

    On one process, it only resumes what two left unfinished.
    """
    rank, alone = int(os.environ["TEST_RANK"]), os.environ["TEST_RANKS"] == "1"

    def run(folder, stop=None, **size):
        folder = Path(name, folder, str(rank) if own_folder else "").absolute()
        folder.mkdir(parents=True, exist_ok=True)
        step = Steps(stop)
        with contextlib.chdir(folder), contextlib.suppress(Crash):
            train(ds.loader(**size or {"batch_size": batch_size}, **{"shuffle": True} | options), step)
        barrier()
        return step.seen

    if stops is not None:
        return [] if alone else [run("parts", stop) for stop in (*stops, None)]
    found = {"resized": run("resized", None if alone else STOPS[0], global_batch_size=2 * BATCH)}
    if alone:
        return found
    return found | {"whole": run("whole"), "parts": [run("parts", stop) for stop in (*STOPS, None)]}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def launch(program, folder):
    """What a program passed to `report` as each of two ranks, and then alone. It must call `fork_ranks`."""
    variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]),
        "GLOO_SOCKET_IFNAME": next(name for _, name in socket.if_nameindex() if name.startswith("lo")),
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HOME": str(folder / "hub"),
        "KERAS_HOME": str(folder / "keras"),
    }
    with (folder / "log").open("w") as log:
        options = {"cwd": folder, "env": variables, "stdout": log, "stderr": log}
        process = subprocess.Popen([sys.executable, program], start_new_session=True, **options)
    try:
        assert process.wait() == 0, (folder / "log").read_text()[-10_000:]
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # A rank whose partner has failed would wait for it.
        process.wait()
    return [json.loads((folder / f"{seat}.json").read_text()) for seat in ("0 of 2", "1 of 2", "0 of 1")]


def fork_ranks():
    """Returns a rank and all the ranks' ports in each of two processes, and later in a lone one.

    They are forked, so that they share the program's imports, which take longer than its work.
    """
    for ranks in (2, 1):
        ports = free_ports(ranks)
        for rank in range(ranks):
            if not os.fork():
                os.environ.update(TEST_RANK=str(rank), TEST_RANKS=str(ranks))
                return rank, ports
        for _ in range(ranks):
            assert os.wait()[1] == 0, "A rank failed."
    os._exit(0)


def report(found):
    Path(f"{os.environ['TEST_RANK']} of {os.environ['TEST_RANKS']}.json").write_text(json.dumps(found))


def mapped_blocks():
    """How many of some large blocks `malloc` maps afresh. The size before each has a bit that says so."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("it is about glibc's malloc")
    blocks = [np.empty(24 << 20, np.uint8) for _ in range(40)]  # More than the heap has room for.
    return sum(bool(ctypes.c_size_t.from_address(block.ctypes.data - 8).value & 2) for block in blocks)


def refusal(action):
    """The message of the error that it must raise."""
    try:
        action()
    except sf.ShardfeedError as error:
        return str(error)
    raise AssertionError("Nothing was raised.")
