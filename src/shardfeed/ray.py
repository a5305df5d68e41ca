"""Read and write TFRecords with Ray Data, in Arrow blocks and without TensorFlow."""

from __future__ import annotations

import typing as _typing

from ._base import errors as _errors
from ._catalog import destination as _destination
from ._catalog.discover import discover as _discover
from ._catalog.opening import Opener as _Opener
from ._dataset import opening as _open
from ._dataset.dataset import Dataset as _Dataset
from ._dataset.dataset import rows_of as _rows_of
from ._ray import executor as _ray_engine
from ._tfrecord import sink as _sink

if _typing.TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Literal

    import ray.data

    from ._schema.rows import Rows
    from ._schema.specs import Spec
    from ._storage.files import PathLike, StorageOptions

__all__ = ["read", "write"]


def read(
    source: _Dataset | PathLike | Iterable[PathLike],
    features: Mapping[str, Spec] | None = None,
    *,
    on_damage: Literal["raise", "skip"] = "raise",
    split: str | None = None,
    storage_options: StorageOptions = None,
    index_dir: PathLike | None = None,
    override_num_blocks: int | None = None,
) -> ray.data.Dataset:
    """Give a Ray dataset with a column for each feature and a row for each record, in order.

        import shardfeed.ray

        rows = shardfeed.ray.read("data/")
        rows.filter(lambda row: row["label"] == 1).count()

    `source` is a Dataset, or paths, which are opened as `sf.open` opens them with these options, except
    that any indexes are built on the cluster. `override_num_blocks` is the number of read tasks.
    """
    if override_num_blocks is not None:
        _errors.whole_number("override_num_blocks", override_num_blocks, 1)
    if not isinstance(source, _Dataset):
        opener = _Opener.of(on_damage, index_dir, storage_options).on(_ray_engine.RayExecutor())
        records: Rows = _open.open_records(_discover(source, split, storage_options), opener, features)
    elif features or on_damage != "raise" or split or storage_options or index_dir:
        raise _errors.UsageError("That Dataset is open already. Pass these options to sf.open instead.")
    else:
        records = _rows_of(source)
    runtime = _ray_engine.connected_ray()
    from ._ray.source import ShardfeedDatasource

    datasource = ShardfeedDatasource(records)
    dataset = runtime.data.read_datasource(
        datasource, override_num_blocks=override_num_blocks or datasource.worthwhile_tasks()
    )
    dataset.context.execution_options.preserve_order = True
    return dataset


def write(
    dataset: ray.data.Dataset,
    dest: PathLike,
    *,
    shard_bytes: int | str = _sink.DEFAULT_SHARD_BYTES,
    compression: str | None = None,
    overwrite: bool = False,
    append: bool = False,
    storage_options: StorageOptions = None,
) -> _Dataset:
    """Run a Ray dataset, write its rows in order to the folder `dest`, and open that.

        import ray, shardfeed.ray

        ds = shardfeed.ray.write(ray.data.range(1000), "numbers/")

    Each of Ray's write tasks makes its own shards, of at most `shard_bytes`.
    """
    target = _destination.Target.of(dest, storage_options, shard_bytes, compression, overwrite, append)
    if not hasattr(dataset, "write_datasink"):
        raise _errors.UsageError(
            f"Expected a ray.data.Dataset, not a {type(dataset).__name__}. sf.convert takes other sources."
        )
    from ._ray.sink import write_dataset

    with target.locked(), _destination.Destination(target, None) as destination:
        write_dataset(dataset, destination)
    return _open.open_dataset(target.folder, storage_options)
