"""A dataset folder as a Ray Data sink. Only the attempts that Ray reports as finished are moved into place."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from ray.data import Datasink
from ray.data.block import BlockAccessor
from ray.exceptions import RayTaskError

from .._base.errors import ShardfeedError, SourceError
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest
from .._sources.tables import arrow_rows
from .._storage.files import is_url, join
from .._tfrecord.sink import ShardFolder
from .._writing.staging import Staged, assemble, stage
from .executor import RayExecutor


@dataclasses.dataclass(frozen=True)
class _TaskResult:
    """The shards that one write task made. It is not a tuple, which Ray would take apart on its way through pandas."""

    task: int
    shards: list[Staged]


class ShardfeedDatasink(Datasink):  # type: ignore[misc]
    """A sink whose tasks write shards into a staging folder. `staged` lists those in order, once all are done."""

    def __init__(self, staging: ShardFolder) -> None:
        self._staging = staging
        self.staged: list[Staged] = []

    def write(self, blocks: Iterable[Any], ctx: Any) -> _TaskResult:
        work = os.path.dirname(self._staging.path)
        if not is_url(work) and not os.path.isdir(work):
            problem = f"A Ray worker cannot see {os.path.dirname(work)}."
            raise SourceError(problem, "Write to a URL or a shared folder.")
        tables = (BlockAccessor.for_block(block).to_arrow() for block in blocks)
        return _TaskResult(ctx.task_idx, stage(self._staging, map(arrow_rows, filter(len, tables))))

    def on_write_complete(self, write_result: Any) -> None:
        in_order = sorted(write_result.write_returns, key=lambda written: written.task)
        self.staged = [shard for written in in_order for shard in written.shards]


def write_dataset(dataset: Any, destination: Destination) -> None:
    """Run a Ray dataset into staged shards, and commit those as one dataset."""
    sink = ShardfeedDatasink(
        dataclasses.replace(destination.shard_folder, path=join(destination.work, "attempts"))
    )
    options = dataset.context.execution_options
    before = options.preserve_order
    options.preserve_order = True
    try:
        dataset.write_datasink(sink)
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, ShardfeedError) else error from None
    finally:
        options.preserve_order = before
    assemble(destination, sink.staged, Manifest({}), RayExecutor(), "blocks")
