"""A seekable stream over a remote file, which reads further ahead the longer it is read in order."""

from __future__ import annotations

import io
import os
import threading
from collections import deque
from functools import partial
from typing import BinaryIO

from ..._base.threads import Task
from ..._base.units import KiB, MiB
from ..files import File, Stream

_SMALLEST_PIECE = 256 * KiB
_LARGEST_PIECE = 4 * MiB
_MOST_AHEAD = 16 * MiB


class DistantFile(File):
    def open(self) -> BinaryIO:
        return io.BufferedReader(_ReadAhead(self), 64 * KiB)


class _ReadAhead(Stream):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pieces: deque[tuple[int, int, Task[bytes]]] = deque()  # Each with its start and end.
        self._asked_to = self._run_start = self._position
        self._reads_in_run = 0
        self._process = os.getpid()

    def _read(self, length: int) -> bytes | memoryview:
        position, held_from = self._position, self._pieces[0][0] if self._pieces else self._asked_to
        # After a fork, the threads that were fetching are in the parent.
        if self._process != os.getpid() or not held_from <= position <= self._asked_to:
            self._start_afresh()
        if position >= self._file.size:
            return b""
        # The buffering above turns one large read into two, which is not yet a reason to read ahead.
        self._reads_in_run += 1
        ahead = 4 * (position - self._run_start) if self._reads_in_run > 2 else 0
        self._ask_up_to(min(position + min(length + ahead, _MOST_AHEAD), self._file.size))
        while self._pieces[0][1] <= position:
            self._pieces.popleft()
        start, _, task = self._pieces[0]
        try:
            return memoryview(task.result())[position - start :][:length]
        except BaseException:
            self._start_afresh()
            raise

    def _ask_up_to(self, goal: int) -> None:
        size = min(max((goal - self._position) // 4, _SMALLEST_PIECE), _LARGEST_PIECE)
        while self._asked_to < goal:
            start, end = self._asked_to, min(self._asked_to + size, goal)
            if end - start < size and goal < self._file.size and start > self._position:
                break  # A request for a sliver can wait until it has grown, or is needed.
            task = Task(partial(self._file.read, start, end - start))
            threading.Thread(target=task.run, args=(False,), name="shardfeed-stream", daemon=True).start()
            self._pieces.append((start, end, task))
            self._asked_to = end
