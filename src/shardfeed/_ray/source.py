"""A Dataset as a Ray Data source."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from .._base.units import MiB
from .._schema.budget import row_runs
from .._schema.rows import Rows
from .blocks import read_block

_BLOCK_BYTES = 32 * MiB
# Ray would cut even a small dataset into hundreds of tasks, each costing more than its reading.
_FEWEST_TASK_BYTES, _MOST_TASK_BYTES = 8 * MiB, 128 * MiB
_TASKS_FOR_EACH_CORE = 2
_SAMPLE_RECORDS = 8


class ShardfeedDatasource(Datasource):  # type: ignore[misc]
    """A source whose tasks are ranges of rows, so that one large file spreads over a cluster as many small ones do."""

    def __init__(self, records: Rows) -> None:
        super().__init__()
        self._records = ray.put(records)  # All tasks share one copy, since it lists every shard.
        self._count = len(records)
        spots = np.linspace(0, len(records) - 1, min(len(records), _SAMPLE_RECORDS)).astype(np.int64)
        sample = read_block(records, spots)
        self._schema = sample.schema
        self._row_bytes = max(sample.nbytes // max(len(spots), 1), 1)  # Images grow when they are decoded.
        self._work_bytes = max(self._row_bytes, records.footprint.row_bytes)

    def worthwhile_tasks(self) -> int:
        """Say how many tasks keep the cluster busy, without any being too small to be worth its cost."""
        size = self._count * self._work_bytes
        cores = int(ray.cluster_resources().get("CPU", 1))
        spread = min(_TASKS_FOR_EACH_CORE * cores, size // _FEWEST_TASK_BYTES)
        return int(max(size // _MOST_TASK_BYTES, spread, 1))

    def estimate_inmemory_data_size(self) -> int:
        return int(self._count * self._row_bytes)

    def get_read_tasks(self, parallelism: int, per_task_row_limit: int | None = None, **_: Any) -> list[Any]:
        count = max(min(parallelism, self._count), 1)
        tasks = []
        for start, stop in itertools.pairwise(self._count * n // count for n in range(count + 1)):
            if per_task_row_limit is not None:
                stop = min(stop, start + per_task_row_limit)
            size = int((stop - start) * self._row_bytes)
            metadata = BlockMetadata(
                num_rows=stop - start, size_bytes=size, exec_stats=None, input_files=None
            )
            read = functools.partial(_blocks, self._records, start, stop, self._row_bytes)
            tasks.append(ReadTask(read, metadata, schema=self._schema))
        return tasks


def _blocks(reference: Any, start: int, stop: int, row_bytes: int) -> Iterator[Any]:
    records = ray.get(reference)
    most_rows = max(_BLOCK_BYTES // max(row_bytes, 1), 1)
    for run in row_runs(records, _BLOCK_BYTES, most_rows, range(start, stop)):
        yield read_block(records, np.arange(run.start, run.stop))
