"""Which cache pages this process is fetching now, so that neighbouring reads do not each fetch them."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from typing import Self

_lock = threading.Lock()
_held: set[Claim] = set()


class Claim:
    """One thread's pages. It waits for other claims only after it has given up its own."""

    def __init__(self) -> None:
        self.pages: defaultdict[str, set[int]] = defaultdict(set)
        self.done = threading.Event()
        self._in_the_way: set[Claim] = set()

    def take(self, file: str, pages: range) -> bool:
        """False if some of them are already on their way."""
        with _lock:
            for claim in _held:
                if file in claim.pages and not claim.pages[file].isdisjoint(pages):
                    self._in_the_way.add(claim)
                    return False
            self.pages[file].update(pages)
            return True

    def __enter__(self) -> Self:
        with _lock:
            _held.add(self)
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        with _lock:
            _held.discard(self)
        self.done.set()
        in_the_way, self._in_the_way = self._in_the_way, set()
        if kind is None:
            for claim in in_the_way:
                claim.done.wait()


def _forget_parents_claims() -> None:
    global _lock, _held
    _lock, _held = threading.Lock(), set()


os.register_at_fork(after_in_child=_forget_parents_claims)
