"""From the paths given to `convert` to the files that hold its rows, with the guards that TFRecords have."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .._base.errors import SourceError, listing, warn
from .._storage.files import File, PathLike, Store, join
from .._storage.names import (
    expect_split,
    is_backup,
    is_litter,
    picks_numbers,
    series_gaps,
    split_named,
    without_copies,
)
from .._storage.paths import is_hidden, matches, natural_key, path_list, store_for
from .base import SourceContext

_NOTE = re.compile(
    r"(readme|licen[sc]e|copying|notice|changelog)(\.(md|txt|rst))?|_success|_(common_)?metadata", re.I
)
_LAKE_MARK = re.compile(r"(^|/)(_delta_log(?=/)|\.hoodie(?=/)|metadata(?=/[^/]*\.metadata\.json))")
_LAKES = {
    "_delta_log": ("a Delta table", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    ".hoodie": ("a Hudi table", "a snapshot from hudi's read_snapshot(), as an Arrow table"),
    "metadata": ("an Iceberg table", "pyiceberg's table.scan().to_arrow_batch_reader()"),
}


class Listed(NamedTuple):
    """What one of the paths stands for."""

    store: Store
    path: str
    kind: str  # "file", "folder" or "pattern".
    files: dict[str, File]  # By their paths, in order.
    hidden: list[str]  # Those whose names start with `_`, which Spark and Hadoop pass over.


def source_files(paths: PathLike | Iterable[PathLike], context: SourceContext) -> list[File]:
    return guarded(list_paths(paths, context), context)


def list_paths(paths: PathLike | Iterable[PathLike], context: SourceContext) -> list[Listed]:
    """Lists stay in the order given, and the rest is in natural order. Notes and litter are left out."""
    listed = [_listed(*store_for(path, context.storage_options), context) for path in path_list(paths)]
    # A shell expands `*` to notes and litter too, so a name in a list says no more than one in a folder.
    kept = [
        one._replace(files={p: f for p, f in one.files.items() if not _is_junk(one, f)}) for one in listed
    ]
    return kept if any(one.files for one in kept) else listed


def _is_junk(listed: Listed, file: File) -> bool:
    named_litter = listed.kind == "file" and not file.name.startswith(".") and is_litter(file.name)
    return named_litter or bool(_NOTE.fullmatch(file.name))


def _listed(store: Store, path: str, context: SourceContext) -> Listed:
    if (file := store.file(path)) is not None:
        return Listed(store, path, "file", {path: file}, [])
    inside = store.list(path, recursive=True)
    files: dict[str, File] = {}
    hidden: list[str] = []
    for match in [path] if inside is not None else matches(store, path):
        if inside is None and (file := store.file(match)) is not None:
            files[match] = file
            continue
        found = inside or store.list(match, recursive=True) or {}
        for name in sorted(found, key=natural_key):
            if not is_hidden(name):
                files[join(match, name)] = found[name]
            elif "/_" in f"/{name}" and not is_litter(name) and not is_hidden(name.rpartition("/")[0]):
                hidden.append(join(match, name))
        _refuse_lake(match, found)
    unwanted = _bookkeeping(files) | {name for name in files if context.is_written(store, name)}
    files = {name: file for name, file in files.items() if name not in unwanted} or files
    if not files:
        raise SourceError(f"{path} holds no files.", "Check the path.")
    return Listed(store, path, "pattern" if inside is None else "folder", files, hidden)


def _bookkeeping(paths: Iterable[str]) -> set[str]:
    """What Hugging Face's `datasets` leaves beside the Arrow files of a saved dataset. Its caches repeat rows."""
    places = {path: path.rpartition("/")[::2] for path in paths}
    saved = {folder for folder, name in places.values() if re.fullmatch(r"data-\d+-of-\d+\.arrow", name)}
    own = re.compile(r"state\.json|dataset_info\.json|cache-\w+\.arrow")
    return {
        path
        for path, (folder, name) in places.items()
        if name in ("dataset_dict.json", "dataset_infos.json") or (folder in saved and own.fullmatch(name))
    }


def _refuse_lake(folder: str, names: Iterable[str]) -> None:
    for name in names:
        if found := _LAKE_MARK.search(name):
            kind, way = _LAKES[found[2]]
            raise SourceError(
                f"{join(folder, name[: found.start()])} is {kind}, whose folder keeps rows that "
                "were deleted or replaced.",
                f"Pass {way} to sf.convert.",
            )


def _refuse_lake_above(store: Store, path: str) -> None:
    """A table's files lie in its folder, in partitions below that, or in `data`."""
    table = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", store.absolute(path).rpartition("/")[0])
    for mark in _LAKES:
        names = []
        with contextlib.suppress(SourceError):  # It may lie beyond what may be listed.
            names = [join(mark, name) for name in store.list(join(table, mark)) or ()]
        _refuse_lake(table, names)


def guarded(listed: list[Listed], context: SourceContext) -> list[File]:
    if all(one.kind == "file" for one in listed):
        context.refuse_split(listed[0].path)
    return [file for one in listed for file in _checked(one, context).values()]


def _checked(listed: Listed, context: SourceContext) -> dict[str, File]:
    store, path, kind, files, hidden = listed
    if kind == "file":  # Files that are named one by one are taken as they are.
        return files
    if not all(map(is_backup, files)):
        files = dict(without_copies(store, "", files.items()))
    if (first := next((name for name in files if name.endswith(".parquet")), None)) is not None:
        _refuse_lake_above(store, first)
    if kind == "folder" or context.split is not None:
        splits: dict[str | None, dict[str, File]] = defaultdict(dict)
        root = path if kind == "folder" else re.split(r"[*?[]", path)[0].rpartition("/")[0]
        for name, file in files.items():
            inner = name[len(root) :]
            # A partition such as `split=test/` becomes a column, so nothing is mixed up.
            splits[split_named(inner if context.split else re.sub(r"[^/]*=[^/]*/", "", inner))][name] = file
        expect_split(splits, context.split, path)
        files = files if context.split is None else splits[context.split]
    if (kind == "folder" or not picks_numbers(path)) and (gaps := series_gaps(files)):
        advice = "Fetch what is missing. To convert only what is there, list the files."
        raise SourceError(" ".join(gaps[:3]), advice)
    endings = {name.rpartition(".")[2] for name in files}
    if passed := [name for name in hidden if name.rpartition(".")[2] in endings]:
        warn(
            f"Left out {listing(passed, 5)}, as a leading '_' marks what is not data. Rename or list any that is."
        )
    return files
