"""Iterators that are left to the garbage collector, which may run on a thread that their jobs are waiting for."""

import gc
import threading

import numpy as np
import pytest

import shardfeed as sf
from shardfeed._base.executor import Executor
from shardfeed._base.threads import run_in_order
from shardfeed._dataset.records import Records


class Gate:
    """Holds up whoever passes, once it is shut, until the test ends."""

    def __init__(self):
        self.is_shut = False
        self.has_someone = threading.Event()
        self.opened = threading.Event()

    def pass_through(self):
        if self.is_shut:
            self.has_someone.set()
            self.opened.wait()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()


def collecting_ends(holder):
    """Leave the only item of `holder` in a cycle, and say whether a collection comes to an end."""

    def collect():
        cycle = [holder.pop()]
        cycle.append(cycle)
        del cycle
        gc.collect()

    collector = threading.Thread(target=collect, daemon=True)
    collector.start()
    collector.join(30)
    return not collector.is_alive()


def test_the_collector_does_not_wait_forever_for_jobs(gate):
    gate.is_shut = True
    holder = [run_in_order([lambda: None, gate.pass_through], 2)]
    next(holder[0])
    gate.has_someone.wait()
    assert collecting_ends(holder)


def test_the_collector_does_not_wait_forever_for_a_loaders_slow_reads(gate, tmp_path, monkeypatch):
    sf.convert({"id": np.arange(1000)}, tmp_path / "ds")
    fetch = Records.fetch

    def slow_fetch(self, ids, *arguments, **options):
        if ids[0] > 0:
            gate.pass_through()
        return fetch(self, ids, *arguments, **options)

    monkeypatch.setattr("shardfeed._base.cost.ReadCost.waits", True)
    monkeypatch.setattr(Records, "fetch", slow_fetch)
    loader = sf.open(tmp_path / "ds").loader(1, shuffle=False)
    gate.is_shut = True
    holder = [iter(loader)]
    next(holder[0])
    gate.has_someone.wait()
    assert collecting_ends(holder)


def test_closing_an_executors_run_waits_for_its_tasks_since_they_write(gate, monkeypatch):
    monkeypatch.setattr("shardfeed._base.threads.PATIENCE_SECONDS", 0)
    finished = []
    gate.is_shut = True
    results = Executor(2).run([lambda: None, lambda: finished.append(gate.pass_through())])
    next(results)
    gate.has_someone.wait()
    threading.Timer(0.2, gate.opened.set).start()
    results.close()
    assert finished
