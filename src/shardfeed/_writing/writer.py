"""The Writer: a dataset from records or batches, as they come."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Protocol, Self

from numpy.typing import DTypeLike

from .._base.threads import thread_count
from .._catalog.destination import Target
from .._schema.specs import Spec
from .._sources.declared import Declared
from .._storage.files import PathLike, StorageOptions
from .._tfrecord.sink import DEFAULT_SHARD_BYTES
from .session import WriterSession
from .unclosed import free_folder, note_caller, stop_watching, watch_over


class SupportsSerializing(Protocol):
    """A protobuf message, such as a `tf.train.Example`."""

    def SerializeToString(self) -> bytes: ...


class Writer:
    """A writer of records into the folder `dest`, which learns their schema as they come.

        with sf.Writer("data/") as writer:
            for text, label in pairs:
                writer.write({"text": text, "label": label})

    The dataset exists once the `with` block ends without an exception, or `close` is called, or failing those
    when the program ends well. A feature may vary in shape, or be absent or None; it then reads back ragged.
    One thread at a time may use a Writer.

    Args:
        shard_bytes: The most that a shard may hold, as a number or as text such as "256MB".
        compression: "gzip", or None for plain shards.
        overwrite: Whether to replace a dataset that is in `dest`.
        append: Whether to add to a dataset that is in `dest`.
        part: `(k, n)` makes this the k-th of n Writers, counting from 0 and in any processes, that make one dataset.
        run: A name that those Writers share, and that no other attempt has.
        features: The spec that a feature must fit, by its name.
        class_names: The classes of a label, by its name.
        cast: The type to store a feature as, by its name.
        threads: How many threads encode and write.
        storage_options: Credentials and other settings for a URL's store, as fsspec takes them.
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
        cast: Mapping[str, DTypeLike] | None = None,
        threads: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        target = Target.of(dest, storage_options, shard_bytes, compression, overwrite, append)
        declared = Declared.of(cast, features, class_names).for_writing()
        free_folder(target.store.absolute(target.folder), part)
        self._session = WriterSession(target, declared, part, run, thread_count(threads))
        watch_over(self._session, self)

    def write(self, record: Mapping[str, object] | bytes | SupportsSerializing) -> None:
        """Add one record: a dict of numbers, strings and arrays, or bytes or a protobuf to store as they are.

            writer.write({"tokens": [5, 8, 2], "label": 1})

        A record that is refused raises `SchemaError` and changes nothing, so the program may go on.
        """
        note_caller(self._session)
        self._session.write(record)

    def write_batch(self, batch: Mapping[str, object]) -> None:
        """Add many records, from a dict of arrays of one length. It is faster than `write`.

            writer.write_batch({"x": np.zeros((100, 3)), "label": np.arange(100)})

        The arrays may be reused as soon as it returns.
        """
        note_caller(self._session)
        self._session.write_batch(batch)

    def close(self) -> None:
        """Finish the dataset, so that `sf.open` can read it. A `with` block does this by itself.

            writer = sf.Writer("data/")
            writer.write({"id": 1})
            writer.close()

        Calling it again does nothing.
        """
        stop_watching(self._session)
        self._session.commit()

    def __enter__(self) -> Self:
        stop_watching(self._session)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            self._session.abandon(error)
        elif not self._session.is_inherited:
            self.close()
