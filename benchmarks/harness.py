"""Running contenders in turn, each in a process of its own.

A contender is a function that sets up and returns a `run` function. Each call of `run` is one timed round,
and returns the records that it handled, or a dict with those under "records".
"""

from __future__ import annotations

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).parent.parent
WORK = Path(os.environ.get("BENCH_DIR", ROOT / "build/bench"))
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"

Round = dict[str, Any]


class Unavailable(Exception):
    """A contender could not start, as when a peer is not installed."""


class Contender:
    def __init__(self, function: str, python: str | Path = sys.executable, **arguments: Any) -> None:
        environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "SHARDFEED_CACHE": str(WORK / "cache")}
        WORK.mkdir(parents=True, exist_ok=True)
        self._log = WORK / f"{function}.log"
        with self._log.open("w") as log:
            command = [str(python), "-m", "benchmarks.harness", function, json.dumps(arguments, default=str)]
            self._process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=environment,
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._reply()

    def _reply(self) -> Round:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            self._process.wait()
            raise Unavailable(self._log.read_text()[-1500:])
        return json.loads(line)

    def run(self) -> Round:
        print(file=self._process.stdin, flush=True)
        return self._reply()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()


def once(function: str, python: str | Path = sys.executable, **arguments: Any) -> Round:
    with Contender(function, python, **arguments) as contender:
        return contender.run()


def in_turn(contenders: Mapping[str, Contender], rounds: int = 5) -> dict[str, list[Round]]:
    """Rounds alternate, so that a slow spell of the machine falls on all contenders alike."""
    results: dict[str, list[Round]] = {name: [] for name in contenders}
    try:
        for _ in range(rounds):
            for name, contender in contenders.items():
                results[name].append(contender.run())
    finally:
        for contender in contenders.values():
            contender.__exit__()
    return results


def records_within(batches: Iterator[Any], batch_size: int, seconds: float) -> int:
    """Take batches for so long, and count their records."""
    end, records = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        next(batches)
        records += batch_size
    return records


def rate(rounds: list[Round]) -> float:
    return statistics.median(one["records"] / one["seconds"] for one in rounds)


def rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}"


def summary(rounds: list[Round]) -> list[str]:
    """The median rate, its range, CPU time for each record, and peak memory."""
    rates = [one["records"] / one["seconds"] for one in rounds]
    cpu = statistics.median(one["cpu"] / one["records"] for one in rounds) * 1e6
    peak = max(one["peak"] for one in rounds) / 2**20
    return [
        rounded(rate(rounds)),
        f"{rounded(min(rates))} to {rounded(max(rates))}",
        f"{cpu:.3g}",
        f"{peak:,.0f}",
    ]


SUMMARY_HEADER = ["Records/s", "Range", "CPU µs/record", "Peak MiB"]


def print_row(cells: Iterable[Any]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, cells: list[str]) -> None:
    print(f"\n### {title}\n")
    print_row(cells)
    print("|" + "---|" * len(cells))


def evict(files: Iterable[str | Path], refill: bool = False) -> None:
    """Drop files from the page cache. A virtual machine's host may still have them."""
    for file in files:
        handle = os.open(file, os.O_RDONLY)
        # A host takes idle pages back, and is slow to return them. Filling the cache first gives every
        # contender pages that were just freed, rather than only the one that runs after another.
        while refill and os.read(handle, 1 << 20):
            pass
        os.fsync(handle)
        os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(handle)


def peak_bytes() -> int:
    """Linux's ru_maxrss starts at the parent's size, so the process's own figure is read where there is one."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _settle() -> None:
    """Wait while this process still reads ahead, which would take cores from the next contender's round."""
    for _ in range(60):
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.005:
            return


def _serve(function: str, arguments: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not look like a reply.
    module, _, name = function.partition(".")
    run = getattr(importlib.import_module(f"benchmarks.{module}"), name)(**json.loads(arguments))
    print("{}", file=replies, flush=True)
    for _ in sys.stdin:
        getattr(run, "prepare", lambda: None)()
        wall, cpu = time.perf_counter(), time.process_time()
        result = run()
        measured = {
            "seconds": time.perf_counter() - wall,
            "cpu": time.process_time() - cpu,
            "peak": peak_bytes(),
        }
        measured |= result if isinstance(result, dict) else {"records": result}
        _settle()
        print(json.dumps(measured), file=replies, flush=True)
    os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
