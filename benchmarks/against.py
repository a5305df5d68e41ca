"""This checkout beside another version, in one run: `python -m benchmarks.against OTHER_VENV/bin/python [NAME ...]`."""

from __future__ import annotations

import os
import sys

from .harness import WORK, Contender, in_turn, print_header, print_row, rate, rounded
from .run import conversion, prepare
from .workloads import WORKLOADS


def main(other: str, *names: str) -> None:
    os.environ["SHARDFEED_CACHE"] = str(WORK / "cache")
    WORK.mkdir(parents=True, exist_ok=True)
    print_header("Records a second", ["Workload", "The other", "This", "Ratio"])
    for name in names or [*WORKLOADS, "small-batches", "write", "csv", "images"]:
        if name in ("write", "csv", "images"):
            function, arguments = "ours.convert", conversion(name)
        else:
            workload, size = ("dense", 32) if name == "small-batches" else (name, 0)
            function, arguments = "ours.read", {"workload": workload, "batch_size": size}
            prepare(workload)
        pythons = {"other": other, "this": sys.executable}
        contenders = {key: Contender(function, python, **arguments) for key, python in pythons.items()}
        # A round of writing is short, and takes twice as long whenever the page cache needs fresh pages.
        results = in_turn(contenders, 21 if name == "write" else 5)
        before, now = map(rate, results.values())
        print_row([name, rounded(before), rounded(now), f"{now / before:.2f}x"])


if __name__ == "__main__":
    main(*sys.argv[1:])
