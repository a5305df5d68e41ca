"""`global_batch_size` beside `batch_size`: one rank's rate, and the bytes that it reads against its share."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path

from . import ours
from .harness import Contender, in_turn, print_header, print_row, rate
from .workloads import WORKLOADS, files_of


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def one_rank(workload: str, world_size: int, same_everywhere: bool) -> Callable[[], dict]:
    ds, size = ours.dataset(workload), WORKLOADS[workload].batch_size
    sizes = {"global_batch_size": size * world_size} if same_everywhere else {"batch_size": size}
    loader = ds.loader(shuffle=True, drop_last=True, rank=0, world_size=world_size, **sizes)
    share = sum(map(os.path.getsize, files_of(workload))) / world_size
    ours.drain(loader)

    def run() -> dict:
        end, before, epochs = time.perf_counter() + ours.ROUND_SECONDS / 2, bytes_read(), 0
        while time.perf_counter() < end:
            ours.drain(loader)
            epochs += 1
        return {"records": epochs * len(loader) * size, "read": (bytes_read() - before) / epochs / share}

    return run


def section(prepare: Callable[[str], None]) -> dict[str, float]:
    print_header("global_batch_size", ["Workload", "Ranks", "Of the usual rate", "Read, against its share"])
    for workload in ("dense", "sparse", "raw"):
        prepare(workload)
        for ranks in (1, 4):
            usual, same = in_turn(
                {
                    str(same): Contender(
                        "ranks.one_rank", workload=workload, world_size=ranks, same_everywhere=same
                    )
                    for same in (False, True)
                }
            ).values()
            print_row([workload, ranks, f"{rate(same) / rate(usual):.0%}", f"{same[0]['read']:.2f}x"])
    return {}
