"""All that an open Writer holds. It outlives a Writer that the program drops."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from .._base.errors import UsageError
from .._base.threads import Pool
from .._catalog.destination import Destination, Target
from .._sources.declared import Declared
from .parts import Part
from .records import RecordWriter


class Session:
    """It is open until it has been committed or abandoned. Only the process that opened it can do either."""

    def __init__(self, target: Target, declared: Declared, part: Any, run: Any, threads: int) -> None:
        if run is not None and part is None:
            raise UsageError("run names the run that a part belongs to.", "Pass part=(k, n) too.")
        self.name, self.folder, self.part = target.name, target.store.absolute(target.folder), part
        self._place: Destination | Part
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(Pool(threads))
            if part is None:
                target.refuse_existing()
                stack.enter_context(target.locked())
                self._place = stack.enter_context(Destination(target, None, declared.stated))
            else:
                self._place = stack.enter_context(Part(target, part, run, declared.stated))
            place = self._place
            self._records = stack.enter_context(RecordWriter(place.shard_folder, pool, declared, place.base))
            self._exit = stack.pop_all()
        self._state, self._process = "open", os.getpid()
        self.has_records = False

    @property
    def is_open(self) -> bool:
        return self._state == "open"

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def write(self, record: Any) -> None:
        self._expect_open()
        self._records.accept(record)
        self.has_records = True
        if self._records.is_full:
            self._flush()

    def write_batch(self, batch: Any) -> None:
        self._flush()
        self._records.accept_batch(batch)
        self.has_records = True
        self._flush()

    def commit(self) -> None:
        if self._state == "closed":
            return
        save: Callable[..., None] = self._place.commit
        if isinstance(self._place, Part):
            save = functools.partial(self._place.commit, untyped=self._records.builder.untyped())
        with self._failing_for_good():
            self._records.commit(save)
        self._state = "closed"
        self._exit.close()

    def abandon(self, error: BaseException) -> None:
        if self.is_open and not self.is_inherited:
            self._state = "failed"
            self._exit.__exit__(type(error), error, None)

    def _expect_open(self) -> None:
        if not self.is_open:
            raise UsageError(f"The Writer for {self.name} has {self._state}.", "Start another.")
        if self.is_inherited:
            problem = f"The Writer for {self.name} was opened before this process forked."
            raise UsageError(problem, "Give each process a Writer of its own, with part=(k, n).")

    @contextlib.contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """Accepted records may be lost by an error in here, so the dataset must not be finished after one."""
        self._expect_open()
        try:
            yield
        except BaseException as error:
            self.abandon(error)
            raise

    def _flush(self) -> None:
        with self._failing_for_good():
            self._records.flush()
