"""What a conversion needs from a source."""

from __future__ import annotations

import contextlib
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Array, Batch, Column
from .._base.errors import ShardfeedError, SourceError
from .._base.units import GiB, MiB
from .._schema.budget import ROW_OVERHEAD_BYTES, row_runs, runs_within
from .._schema.dtypes import DType
from .._schema.rows import Rows
from .._schema.specs import Schema
from .._storage.files import File, StorageOptions
from .._storage.placed import PlacedArray

if TYPE_CHECKING:
    from .._core import Frames

# This is enough that a job's Python costs little beside its native work, and so little that all threads can hold one.
JOB_BYTES = 4 * MiB
# This limits what another library can only read whole, such as a record batch or the sheets of a workbook.
MOST_HELD_BYTES = GiB


@dataclass
class SourceRows:
    """Consecutive rows of a source.

    `columns` has an entry for each feature of the schema, of the type that a batch has (see `encode`).
    `present` has a bool mask for each feature with nulls; a null's key is left out of its record.
    `skipped` names each row that the user agreed to lose, with the reason; those are not in `columns`.
    A source whose rows are records already gives `frames` instead of `columns`.
    """

    columns: Batch = field(default_factory=dict)
    present: dict[str, Array] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    frames: Frames | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())) if self.frames is None else self.frames)

    def put(self, name: str, column: Column, present: Array | None) -> None:
        self.columns[name] = column
        if present is not None:
            self.present[name] = present

    def __getitem__(self, rows: slice) -> SourceRows:
        """Give a slice of the rows. It works only for columns, and where no row was skipped."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return SourceRows(columns, {name: mask[rows] for name, mask in self.present.items()})


@dataclass(frozen=True)
class SourceContext:
    """The options of a conversion that a source may need while it surveys its input."""

    storage_options: StorageOptions = None
    threads: int = 1
    progress: bool | None = None
    # The conversion itself selects and casts. A source may use `select` to leave columns unread.
    select: tuple[str, ...] | None = None
    split: str | None = None
    json_names: frozenset[str] = frozenset()  # Features that are kept whole, as the text of their JSON.
    # The types in the dataset that is appended to. A source that works its types out takes these instead.
    stored_types: Mapping[str, DType] = field(default_factory=dict)
    destination: str = ""  # If it lies inside the source's folder, it is no part of the source.
    # A source adds a line for each thing that is no data and that a rule leaves out, such as a row of totals.
    left_out: list[str] = field(default_factory=list)


class Source(ABC):
    """A known number of rows with a known schema, any range of which can be read.

    It must survive pickling, since a cluster's tasks read it too.
    """

    name: str  # What messages call it.
    rows: int
    schema: Schema
    class_names: Mapping[str, tuple[str, ...]] = {}
    # This changes whenever the rows might. It is None if that cannot be known, and a rerun then starts from the top.
    fingerprint: str | None = None
    # This is False if reaching a row means reading all before it. Such a source should keep its place between
    # calls of `jobs` that follow on from each other.
    seekable: bool = True
    # These three are as in the manifest, for a source whose rows are records already.
    opaque: str | None = None
    sampled: bool = False
    foreign: bool = False
    # Whether it has read each of its pictures and sounds, or takes them from a dataset.
    checks_files: bool = False
    naming_feature: str | None = None  # Text that tells a person which row is meant, such as a file's path.

    @abstractmethod
    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        """Give jobs of about `JOB_BYTES` that read the rows from `start` to `stop`, in order.

        One thread advances the iterator, so reading that must be sequential belongs there. The jobs run on
        several threads at once, and may outlive the iterator. How rows are cut into jobs never shows in
        the output.
        """

    def check(self) -> None:  # noqa: B027 (most sources have nothing left to check)
        """Raise if the input was damaged. It is called once all rows are written, before the dataset is finished."""

    def record_bytes(self) -> float | None:
        """Give the mean size of a record, if that is cheaper to estimate than by encoding some."""
        return None


class ArraySegment(ABC):
    """One named array, or one of several that are put end to end as a feature, such as `x-0.npy` and `x-1.npy`.

    A structured or sparse one may give several features or keys.
    """

    where: str  # Where messages say that it lies.
    rows: int
    row_bytes: int  # The mean.
    schema: Schema
    seekable = True
    thread_safe = True

    @abstractmethod
    def fetch(self, start: int, stop: int) -> Any:
        """Do the reading. Unless it is `thread_safe`, one thread calls this, in order."""

    @abstractmethod
    def columns(self, fetched: Any) -> SourceRows:
        """Turn what `fetch` gave into columns. Any thread may call this."""

    def size(self, start: int, stop: int) -> int:
        return self.row_bytes * (stop - start)

    def check(self) -> None:  # noqa: B027 (as for a Source)
        """Raise if the array was damaged. It is called once all rows are written."""

    def placed(self) -> PlacedArray | None:
        """Say where its rows lie, if they can be read there one by one."""
        return None


class SourceOptions(ABC):
    """A source as the user describes it. Making one reads nothing."""

    path: Any  # What it was made with: paths, as a rule.

    @abstractmethod
    def to_source(self, context: SourceContext) -> Source: ...


def job_spans(
    start: int, stop: int, row_bytes: int, size: Callable[[int, int], int]
) -> Iterator[tuple[int, int]]:
    """Cut rows into the (start, stop) of each job.

    A job has about `JOB_BYTES` at the mean `row_bytes`, and fewer rows where `size(start, stop)` finds them larger.
    """
    longest = max(JOB_BYTES // (row_bytes + ROW_OVERHEAD_BYTES), 1)
    return ((run.start, run.stop) for run in runs_within(range(start, stop), 2 * JOB_BYTES, size, longest))


def row_spans(rows: Rows, start: int, stop: int) -> Iterator[Array]:
    """Give the ids of each job's rows, for a dataset or a view that will be parsed."""
    return (np.arange(run.start, run.stop) for run in row_runs(rows, JOB_BYTES, among=range(start, stop)))


def fingerprint_of(files: Iterable[File], *options: Any) -> str:
    """Give a digest of the files' versions and of the options' `repr`s."""
    digest = hashlib.sha256(repr(options).encode())
    for file in files:
        digest.update(file.identity.encode(errors="surrogateescape") + b"\0")
    return digest.hexdigest()


def unreadable(name: str, problem: object) -> SourceError:
    return SourceError(f"Cannot read {name}: {str(problem).rstrip('.')}.", "Fetch or save it again.")


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn any failure of another library's reader into a `SourceError`. On damaged bytes, they raise a dozen kinds."""
    try:
        yield
    except ShardfeedError:
        raise
    except Exception as error:
        raise unreadable(name, str(error) or "it is damaged or cut short") from error
