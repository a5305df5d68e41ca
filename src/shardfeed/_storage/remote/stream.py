"""A seekable stream over a remote file, which reads further ahead the longer it is read in order."""

from __future__ import annotations

import io
import os
import threading
from collections import deque
from functools import partial
from typing import Any, BinaryIO

from ..._base.threads import Task
from ..._base.units import KiB, MiB
from ..files import File

_SMALLEST_PIECE = 64 * KiB
_LARGEST_PIECE = 4 * MiB
_MOST_AHEAD = 16 * MiB


def open_stream(file: File) -> BinaryIO:
    return io.BufferedReader(_Stream(file), _SMALLEST_PIECE)


class _Stream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self.name = file.path
        self._file = file
        self._position = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pieces: deque[tuple[int, int, Task[bytes]]] = deque()  # Each with its start and end.
        self._asked_to = self._run_start = self._position
        self._reads_in_run = 0
        self._process = os.getpid()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError(f"Cannot seek to {position} in {self.name}.")
        self._position = position
        if not (self._pieces[0][0] if self._pieces else self._asked_to) <= position <= self._asked_to:
            self._start_afresh()
        return position

    def readall(self) -> bytes:
        content = bytearray(max(0, self._file.size - self._position))
        self.readinto(content)
        return bytes(content)

    def readinto(self, buffer: Any) -> int:
        if self._process != os.getpid():
            self._start_afresh()  # The threads that were fetching stayed in the parent.
        target = memoryview(buffer).cast("B")
        first, last = self._position, min(self._position + len(target), self._file.size)
        # The buffering above turns one large read into two, which is not yet a reason to read ahead.
        self._reads_in_run += 1
        ahead = 4 * (first - self._run_start) if self._reads_in_run > 2 else 0
        try:
            while self._position < last:
                self._ask_up_to(min(last + ahead, self._position + _MOST_AHEAD, self._file.size))
                start, end, task = self._pieces[0]
                if self._position < end:
                    data = memoryview(task.result())[self._position - start : last - start]
                    target[self._position - first :][: len(data)] = data
                    self._position += len(data)
                if self._position >= end:
                    self._pieces.popleft()
        except BaseException:
            self._position = first
            self._start_afresh()
            raise
        return self._position - first

    def _ask_up_to(self, goal: int) -> None:
        size = min(max((goal - self._position) // 4, 4 * _SMALLEST_PIECE), _LARGEST_PIECE)
        while self._asked_to < goal:
            start, end = self._asked_to, min(self._asked_to + size, goal)
            if end - start < size and goal < self._file.size and start > self._position:
                break  # A request for a sliver can wait until it has grown, or is needed.
            task = Task(partial(self._file.read, start, end - start))
            threading.Thread(target=task.run, args=(False,), name="shardfeed-stream", daemon=True).start()
            self._pieces.append((start, end, task))
            self._asked_to = end

    def close(self) -> None:
        self._pieces.clear()
        super().close()
