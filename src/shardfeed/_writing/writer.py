"""The Writer: a dataset from records or batches, as they come."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from .._base.errors import UsageError, warn
from .._base.threads import Pool, thread_count
from .._catalog.destination import Destination, Target
from .._schema.specs import Spec
from .._sources.declared import Declared
from .._storage.files import PathLike, StorageOptions
from .._tfrecord.sink import DEFAULT_SHARD_BYTES
from .parts import Part
from .records import RecordWriter


class Writer:
    """Writes a dataset to the folder `dest`, learning its schema from what is written.

    The dataset exists once the `with` block ends without an exception, or `close` is called. A feature may
    vary in shape, or be absent or None; it then reads back ragged. `features` declares specs that values must
    fit, `cast` maps features to the types to store them as, and `class_names` names the classes of labels.
    `append` adds to a dataset. With `part=(k, n)` this is the k-th of n Writers, in any processes, that make
    one dataset. One thread at a time may use it.
    """

    __module__ = "shardfeed"

    def __init__(
        self,
        dest: PathLike,
        *,
        shard_bytes: int | str = DEFAULT_SHARD_BYTES,
        compression: str | None = None,
        overwrite: bool = False,
        append: bool = False,
        part: tuple[int, int] | None = None,
        features: Mapping[str, Spec] | None = None,
        class_names: Mapping[str, Sequence[str]] | None = None,
        cast: Mapping[str, Any] | None = None,
        threads: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        target = Target.of(dest, storage_options, shard_bytes, compression, overwrite, append)
        declared = Declared.of(cast, features, class_names).for_writing()
        place = (
            Destination(target, None, declared.stated)
            if part is None
            else Part(target, part, declared.stated)
        )
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(Pool(thread_count(threads)))
            stack.enter_context(place)
            self._records = stack.enter_context(RecordWriter(place.shard_folder, pool, declared, place.base))
            self._exit = stack.pop_all()
        self._place, self._name, self._state = place, target.name, "open"
        self._forgotten = weakref.finalize(self, _never_closed, self._exit, target.name, os.getpid())

    def write(self, record: Mapping[str, Any] | bytes) -> None:
        """Add one record: a dict of numbers, strings and arrays, or a payload of bytes to store as it is."""
        self._expect_open()
        self._records.accept(record)
        if self._records.is_full:
            self._flush()

    def write_batch(self, batch: Mapping[str, Any]) -> None:
        """Add many records: a dict of arrays of one length. Far faster than `write`."""
        self._flush()
        self._records.accept_batch(batch)
        self._flush()

    def close(self) -> None:
        """Finish the dataset."""
        if self._state == "closed":
            return
        save: Callable[..., None] = self._place.commit
        if isinstance(self._place, Part):
            save = functools.partial(self._place.commit, untyped=self._records.builder.untyped())
        with self._failing_for_good():
            self._records.commit(save)
        self._state = "closed"
        self._forgotten.detach()
        self._exit.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon(error)

    def _expect_open(self) -> None:
        if self._state != "open":
            raise UsageError(f"The Writer for {self._name} has {self._state}.", "Start another.")

    def _abandon(self, error: BaseException) -> None:
        if self._state == "open":
            self._state = "failed"
            self._forgotten.detach()
            self._exit.__exit__(type(error), error, None)

    @contextlib.contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """Accepted records may be lost by an error in here, so the dataset must not be finished after one."""
        self._expect_open()
        try:
            yield
        except BaseException as error:
            self._abandon(error)
            raise

    def _flush(self) -> None:
        with self._failing_for_good():
            self._records.flush()


def _never_closed(stack: contextlib.ExitStack, name: str, process: int) -> None:
    """It cannot know whether all records came, so it finishes nothing."""
    if process == os.getpid():
        stack.__exit__(UsageError, UsageError(), None)
        warn(
            f"The Writer for {name} was never closed, so its records are not saved. Call close(), or use `with`."
        )
