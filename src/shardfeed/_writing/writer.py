"""The Writer: a dataset from records or batches, as they come."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from .._base.threads import thread_count
from .._catalog.destination import Target
from .._schema.specs import Spec
from .._sources.declared import Declared
from .._storage.files import PathLike, StorageOptions
from .._tfrecord.sink import DEFAULT_SHARD_BYTES
from .session import Session
from .unclosed import free_folder, note_caller, stop_watching, watch_over


class Writer:
    """Writes a dataset to the folder `dest`, learning its schema from what is written.

    The dataset exists once the `with` block ends without an exception, or `close` is called, or failing those
    when the program ends well. A feature may vary in shape, or be absent or None; it then reads back ragged.
    `features` declares specs that values must fit, `cast` maps features to the types to store them as, and
    `class_names` names the classes of labels.
    `append` adds to a dataset. With `part=(k, n)` this is the k-th of n Writers, in any processes, that make
    one dataset; `run` is a name that they share, and no other attempt has. One thread at a time may use it.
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
        run: str | int | None = None,
        features: Mapping[str, Spec] | None = None,
        class_names: Mapping[str, Sequence[str]] | None = None,
        cast: Mapping[str, Any] | None = None,
        threads: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        target = Target.of(dest, storage_options, shard_bytes, compression, overwrite, append)
        declared = Declared.of(cast, features, class_names).for_writing()
        free_folder(target.store.absolute(target.folder), part)
        self._session = Session(target, declared, part, run, thread_count(threads))
        watch_over(self._session, self)

    def write(self, record: Mapping[str, Any] | bytes) -> None:
        """Add one record: a dict of numbers, strings and arrays, or a payload of bytes to store as it is."""
        note_caller(self._session)
        self._session.write(record)

    def write_batch(self, batch: Mapping[str, Any]) -> None:
        """Add many records: a dict of arrays of one length. It is faster than `write`."""
        note_caller(self._session)
        self._session.write_batch(batch)

    def close(self) -> None:
        """Finish the dataset."""
        stop_watching(self._session)
        self._session.commit()

    def __enter__(self) -> Self:
        stop_watching(self._session)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is not None:
            self._session.abandon(error)
        elif not self._session.is_inherited:
            self.close()
