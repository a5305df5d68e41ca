"""From the paths given to `convert` to the files that hold its rows."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .._base.errors import SourceError
from .._storage.choosing import choose_files, without_backups
from .._storage.files import File, PathLike, Store, join
from .._storage.hub_layout import without_stale_files
from .._storage.listing import Listing, list_path
from .._storage.lists import each_once, without_named_litter
from .._storage.paths import places
from .._storage.splits import choose_listed, refuse_joined_splits, refuse_split
from .base import SourceContext

_KEEPS_OLD_ROWS = "whose folder keeps rows that were deleted or replaced"
# These folders mean nothing without their own library. Each has a name inside that shows it, what it is, and what
# to convert instead.
_FOREIGN_FOLDERS = {
    r"_delta_log/": (f"a Delta table, {_KEEPS_OLD_ROWS}", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    r"\.hoodie/": (
        f"a Hudi table, {_KEEPS_OLD_ROWS}",
        "a snapshot from hudi's read_snapshot(), as an Arrow table",
    ),
    r"metadata/[^/]*\.metadata\.json/": (
        f"an Iceberg table, {_KEEPS_OLD_ROWS}",
        "pyiceberg's table.scan().to_arrow_batch_reader()",
    ),
    r"(zarr\.json|\.zgroup|\.zarray)/": ("a Zarr store", "zarr.open(path, mode='r')"),
}


class SourceFiles(NamedTuple):
    """The files of the chosen split, and those of the others."""

    files: list[File]
    siblings: dict[str, list[File]]  # The files of the splits that were not chosen.


def source_files(paths: PathLike | Iterable[PathLike], context: SourceContext) -> SourceFiles:
    return chosen_files(list_paths(paths, context), context)


def list_paths(paths: PathLike | Iterable[PathLike], context: SourceContext) -> list[Listing]:
    """List what each path stands for. The paths stay in the order given, and a folder's files are in natural order."""
    listed = [
        list_path(*place).outside(context.destination) for place in places(paths, context.storage_options)
    ]
    for found in listed:
        if not found.names:
            raise SourceError(f"{found.path} holds no files.", "Check the path.")
    return without_named_litter(listed, lambda found: found.files()[0] if found.kind == "file" else None)


def chosen_files(listed: list[Listing], context: SourceContext) -> SourceFiles:
    """Pick the chosen split's files, for arrays, tables and tars. The caller checks that each has the right format."""
    paths = [found.store.absolute(found.path) for found in listed]
    unchosen, left_to_choose = choose_listed(paths, context.split)
    split = None if unchosen else context.split
    if all(found.kind == "file" for found in listed):
        refuse_split(left_to_choose, listed[0].path)
    files: list[File] = []
    file_paths: list[str] = []
    siblings: dict[str, list[File]] = defaultdict(list)
    for path, found in zip(paths, listed, strict=True):
        if path in unchosen:
            siblings[unchosen[path]] += filter(None, map(found.find, found.names))
            continue
        if found.kind != "file":
            refuse_foreign_folder(found)
            found = without_stale_files(without_backups(found))
        chosen, gaps, others = choose_files(found, split)
        if gaps:
            advice = "Fetch what is missing. To convert only what is there, list the files."
            raise SourceError(" ".join(gaps[:3]), advice)
        files += chosen.files()
        file_paths += (found.store.absolute(found.root + name) for name in chosen.names)
        for other, names in others.items():
            siblings[other] += filter(None, map(found.find, names))
    if len(listed) > 1 and context.split is None:
        refuse_joined_splits(file_paths)
    return SourceFiles(each_once(files, lambda file: file), siblings)


def refuse_foreign_folder(found: Listing) -> None:
    _refuse_marks(found.root, [*found.litter, *(name for name in found.names if name.endswith(".json"))])
    if first := next((name for name in found.names if name.endswith(".parquet")), None):
        _refuse_lake_above(found.store, found.root + first)


def _refuse_marks(root: str, names: Iterable[str]) -> None:
    for name in sorted(names, key=len):
        for mark, (kind, way) in _FOREIGN_FOLDERS.items():
            if inside := re.search(f"(^|/){mark}", f"{name}/"):
                folder = (root + name[: inside.start()]).rstrip("/") or "."
                raise SourceError(f"{folder} is {kind}.", f"Pass {way} to sf.convert.")


def _refuse_lake_above(store: Store, path: str) -> None:
    """Refuse a Parquet file that belongs to a Delta, Hudi or Iceberg table.

    Such a table's files lie in its folder, in partitions below that, or in `data`.
    """
    table = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", store.absolute(path).rpartition("/")[0])
    for mark in ("_delta_log", ".hoodie", "metadata"):
        names = []
        with contextlib.suppress(SourceError):  # It may lie beyond what may be listed.
            names = [join(mark, name) for name in store.list(join(table, mark)) or ()]
        _refuse_marks(join(table, ""), names)
