"""All that an open Writer holds. It outlives a Writer that the program drops."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from .._base.errors import UsageError
from .._base.threads import Pool
from .._catalog.destination import Destination, Target
from .._sources.declared import Declared
from .parts import PartDestination
from .records import RecordWriter

# Every record is checked against this, and asking the system each time can cost as much as the record does.
_this_process = os.getpid()


def _note_fork() -> None:
    global _this_process
    _this_process = os.getpid()


os.register_at_fork(after_in_child=_note_fork)


class WriterSession:
    """The lock, threads and pending records of one Writer. Only the process that opened it can end it.

    open --+-- commit ---------------------------------> closed
           '-- abandon, or an error while writing -----> failed
    """

    def __init__(self, target: Target, declared: Declared, part: Any, run: Any, threads: int) -> None:
        if run is not None and part is None:
            raise UsageError("run names the run that a part belongs to.", "Pass part=(k, n) too.")
        self.name, self.part = target.name, part
        self.folder = target.store.absolute(target.folder)
        self._place: Destination | PartDestination
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(Pool(threads))
            if part is None:
                target.refuse_existing()
                stack.enter_context(target.locked())
                self._place = stack.enter_context(Destination(target, None, declared.stated))
            else:
                self._place = stack.enter_context(PartDestination(target, part, run, declared.stated))
            place = self._place
            self._records = stack.enter_context(RecordWriter(place.shard_folder, pool, declared, place.base))
            self._exit = stack.pop_all()
        self._state = "open"
        self._process = _this_process
        self.has_records = False

    @property
    def is_open(self) -> bool:
        return self._state == "open"

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the session."""
        return _this_process != self._process

    def write(self, record: Any) -> None:
        self._expect_open()
        is_full = self._records.accept(record)
        self.has_records = True
        if is_full:
            self._run_or_abandon(self._records.flush)

    def write_batch(self, batch: Any) -> None:
        self._expect_open()
        if self._records.has_pending_records:
            self._run_or_abandon(self._records.flush)
        self._records.accept_batch(batch)
        self.has_records = True
        self._run_or_abandon(self._records.write_batch)

    def commit(self) -> None:
        if self._state == "closed":
            return
        save: Callable[..., None] = self._place.commit
        if isinstance(self._place, PartDestination):
            save = functools.partial(self._place.commit, untyped=self._records.builder.untyped())
        self._expect_open()
        self._run_or_abandon(functools.partial(self._records.commit, save))
        self._state = "closed"
        self._exit.close()

    def abandon(self, error: BaseException) -> None:
        if self.is_open and not self.is_inherited:
            self._state = "failed"
            self._exit.__exit__(type(error), error, None)

    def _expect_open(self) -> None:
        # Every record passes here, so it does without the properties.
        if self._state != "open":
            raise UsageError(f"The Writer for {self.name} has {self._state}.", "Start another.")
        if _this_process != self._process:
            problem = f"The Writer for {self.name} was opened before this process forked."
            raise UsageError(problem, "Give each process a Writer of its own, with part=(k, n).")

    def _run_or_abandon(self, work: Callable[[], None]) -> None:
        """Do some writing. An error in it may lose accepted records, so the dataset must not be finished after one."""
        try:
            work()
        except BaseException as error:
            self.abandon(error)
            raise
