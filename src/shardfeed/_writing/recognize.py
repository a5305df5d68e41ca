"""Telling what kind of source something is."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._base.errors import SourceError, UsageError, listing
from .._base.executor import Executor
from .._base.magic import MAGIC_BYTES, format_of
from .._catalog.destination import refuse_unfinished
from .._catalog.discover import discover
from .._catalog.manifest import MANIFEST
from .._catalog.opening import Opener
from .._dataset.dataset import Dataset, records_of
from .._dataset.opening import open_records
from .._sources.arrays import ArraySource, joined_npy, open_numpy_files
from .._sources.base import Source, SourceContext, SourceOptions, fingerprint_of
from .._sources.images import ImageFolder, looks_like_images
from .._sources.tables import is_table, open_table, open_table_files, table_format
from .._sources.values import flattened, is_group, is_scipy_sparse
from .._storage.files import File
from .._storage.paths import find_files, path_list, store_for
from .._tfrecord.indexing import IndexFolder
from .._tfrecord.sniff import sniff
from .datasets import DatasetSource

_NOTE = re.compile(
    r"(readme|licen[sc]e|copying|notice|changelog)(\.(md|txt|rst))?|thumbs\.db|desktop\.ini", re.I
)


def recognize(given: Any, context: SourceContext) -> Source | None:
    """None for an iterable of records, whose length and schema show only as it is consumed."""
    if isinstance(given, SourceOptions):
        return given.to_source(context)
    if isinstance(given, Dataset):
        return DatasetSource(records_of(given), context.select)
    if _is_paths(given):
        return _from_paths(path_list(given), context)
    if is_table(given):
        return open_table(given, context)
    if isinstance(given, np.lib.npyio.NpzFile) and _is_streamable(given):
        return _from_paths([given.zip.filename], context)  # type: ignore[union-attr, list-item]
    if is_scipy_sparse(given) or (hasattr(given, "shape") and hasattr(given, "dtype")):
        return ArraySource("the array", [("the array", {"data": given})], context.select, bare=True)
    if is_group(given):
        return _from_mapping(flattened(given), context)
    if isinstance(given, Iterable):
        return None
    raise UsageError(
        f"Cannot convert a {type(given).__name__}. A source is a path, glob or list of paths, a mapping of names to "
        "arrays, a table, an iterable of dicts, a Dataset, an sf.ImageFolder or an sf.Csv."
    )


def _is_paths(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, str | os.PathLike) for item in value)
    return isinstance(value, str | os.PathLike)


def _is_streamable(archive: Any) -> bool:
    """np.load would read each member whole. Only someone who allowed pickles needs it to."""
    return not archive.allow_pickle and archive.zip is not None and os.path.isfile(archive.zip.filename or "")


def _from_mapping(arrays: dict[str, Any], context: SourceContext) -> Source:
    """A value may be the path of an .npy file. A list of such paths is one array only if all values are paths."""
    only_paths = all(
        _is_paths(value) and str(path_list(value)[0]).endswith(".npy") for value in arrays.values()
    )
    files = {
        name: find_files(value, context.storage_options)
        for name, value in arrays.items()
        if only_paths or isinstance(value, str | os.PathLike)
    }
    source = ArraySource(
        "the arrays", [("the arrays", arrays | {n: joined_npy(f) for n, f in files.items()})], context.select
    )
    if len(files) == len(arrays):
        source.fingerprint = fingerprint_of(
            [file for group in files.values() for file in group], [(n, len(f)) for n, f in files.items()]
        )
    return source


def _from_paths(paths: Sequence[str], context: SourceContext) -> Source:
    places = [store_for(path, context.storage_options) for path in paths]
    name = listing((store.display(path) for store, path in places), 3)
    store, first = places[0]
    if store.file(first) is None and "*" not in first:
        if store.file(f"{first.rstrip('/')}/{MANIFEST}") is not None or refuse_unfinished(store, first):
            return _from_tfrecords(paths, context)
        if len(paths) == 1 and (listed := store.list(first, recursive=True)) and looks_like_images(listed):
            return ImageFolder(paths[0]).to_source(context)
    found = find_files(paths, context.storage_options)
    named = {store.display(path) for store, path in places}
    files = [file for file in found if file.path in named or not _NOTE.fullmatch(file.name)] or found
    if len(files) > 1 and looks_like_images({file.path: file for file in files}):
        raise SourceError(
            f"{name} are images. Convert the folder that holds them, or pass a list to sf.ImageFolder."
        )
    kinds: dict[str | None, list[File]] = {}
    for file in files:
        kinds.setdefault(kind := _kind(file), []).append(file)
        if kind == "tfrecord":  # Opening knows which of the others belong beside such files.
            return _from_tfrecords(paths, context)
    if None in kinds:
        unknown = kinds[None][0]
        known = sniff(unknown)
        what = (
            f"it is {known.other_format}. {known.advice}" if known.other_format else "its format is unknown."
        )
        raise SourceError(
            f"Cannot convert {unknown.path}: {what if unknown.size else 'it is empty.'} shardfeed reads .npz, .npy, "
            "CSV, TSV, JSON Lines, Parquet, Arrow, TFRecords and folders of images."
        )
    if len(kinds) > 1:
        examples = listing(f"{group[0].path} ({kind})" for kind, group in kinds.items())
        raise SourceError(f"{name} mixes formats: {examples}. Pick one, with a pattern such as '*.npy'.")
    (kind,) = kinds
    assert kind is not None
    return (
        open_numpy_files(name, files, context.select)
        if kind in ("npy", "npz")
        else open_table_files(files, kind, context)
    )


def _kind(file: File) -> str | None:
    if file.size and sniff(file).is_tfrecord:
        return "tfrecord"
    magic = format_of(file.read(0, MAGIC_BYTES))
    if magic == "npy":
        return "npy"
    if magic == "zip" and not file.name.lower().endswith((".xlsx", ".ods", ".zip")):
        return "npz"
    return "tfrecord" if ".tfrec" in file.name.lower() else table_format(file)


def _from_tfrecords(paths: Sequence[str], context: SourceContext) -> Source:
    opener = Opener(IndexFolder.default(), executor=Executor(context.threads), progress=context.progress)
    return DatasetSource(open_records(discover(paths, None, context.storage_options), opener), context.select)
