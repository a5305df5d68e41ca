"""Threads at exit, after a fork and in a stuck transform; and how many there are."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import shardfeed as sf
from shardfeed._base import threads

START = "import os, threading, time, numpy as np, shardfeed as sf\nds = sf.open('ds')\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    sf.convert({"id": np.arange(100_000)}, folder / "ds")
    return folder


def run(folder, code):
    done = subprocess.run(
        [sys.executable, "-c", START + code], cwd=folder, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("work", ["ds.read(np.arange(50_000))", "list(ds.loader(64))", "list(ds)"])
def test_daemon_threads_may_be_reading_at_exit(folder, work):
    code = f"""
started = threading.Semaphore(0)
def read():
    while True:
        {work}
        started.release()
for _ in range(3):
    threading.Thread(target=read, daemon=True).start()
started.acquire()
"""
    run(folder, code)


@pytest.mark.slow
def test_an_iterator_that_crosses_a_fork_says_so_and_the_loader_still_works(folder):
    code = """
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
loader = ds.loader(64, shuffle=True, buffer_bytes="1MiB", x="id")
batches = iter(loader)
first = len(next(batches))
if not os.fork():
    try:
        list(batches)
    except sf.ShardfeedError as error:
        print("forked" in error.problem, sum(map(len, loader)), flush=True)
    os._exit(0)
os.wait()
print(first + sum(map(len, batches)))
"""
    assert run(folder, code) == "True 100000\n100000\n"


@pytest.mark.slow
def test_a_stuck_transform_holds_up_neither_a_break_nor_the_exit(folder):
    code = """
stuck = threading.Event()
def transform(batch, rng):
    if batch["id"][0]:
        stuck.set()
        time.sleep(999)
    return batch
for batch in ds.loader(64, transform=transform):
    stuck.wait()
    break
print("left")
"""
    assert run(folder, code) == "left\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Twelve cores, with these files under /sys/fs/cgroup."""

    def make(own="0::/", **files):
        (tmp_path / "own").write_text(own)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(threads, "_CGROUPS", tmp_path)
    monkeypatch.setattr(threads, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(threads, "_quota", threads._quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    return make


V1 = {"cpu,cpuacct/job/cpu.cfs_quota_us": "200000\n", "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "variables", "wanted"),
    [
        ({"cpu.max": "max 100000\n"}, {}, 12),
        ({"cpu.max": "250000 100000\n"}, {}, 3),
        ({"own": "0::/pod/box", "pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, {}, 4),
        ({"own": "5:memory:/\n4:cpu,cpuacct:/job", **V1}, {}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 12),
        ({"cpu.max": "800000 100000"}, {"LOCAL_WORLD_SIZE": "4"}, 2),
        ({}, {"SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, 3),
        ({}, {"OMPI_COMM_WORLD_LOCAL_SIZE": "24"}, 1),
    ],
)
def test_a_loader_takes_its_part_of_the_cores(folder, machine, monkeypatch, files, variables, wanted):
    machine(**files)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    before = set(threading.enumerate())
    batches = iter(sf.open(folder / "ds").loader(4, transform=lambda batch, _: batch))
    next(batches)
    assert len(set(threading.enumerate()) - before) == wanted
