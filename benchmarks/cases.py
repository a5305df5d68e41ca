"""Work beside a plain yardstick, in CPU time, which counts every thread and moves little on a busy machine."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# It may give a count of the records that it handled. Without one, both sides of a case do the same amount.
Work = Callable[[], object]

_ROUNDS, _ENOUGH_SECONDS = 3, 1.0


class Case(NamedTuple):
    name: str
    size: str
    make: Callable[[Path], tuple[Work, Work]]  # From a folder for its data: our work, and the yardstick's.


def ratio(ours: Work, yardstick: Work) -> float:
    """Of the best of a few rounds, taken in turn."""
    best, spent = {ours: float("inf"), yardstick: float("inf")}, 0.0
    for number in range(_ROUNDS):
        for work in best:
            start = time.process_time()
            records = work()
            seconds = time.process_time() - start
            best[work] = min(best[work], seconds / (records if type(records) is int else 1))
            spent += seconds
        if number and spent > _ENOUGH_SECONDS:
            break
    return best[ours] / best[yardstick]
