"""Telling what kind of source something is."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._base.errors import SourceError, UsageError, listing
from .._base.executor import Executor
from .._base.magic import format_of
from .._catalog.discover import Discovery, discover
from .._catalog.manifest import MANIFEST
from .._catalog.opening import Opener
from .._catalog.unfinished import refuse_unfinished
from .._dataset.dataset import Dataset, rows_of
from .._dataset.opening import open_records, with_features
from .._dataset.records import Records
from .._schema.specs import Schema
from .._sources.arrays import ArraySource, NpyFiles
from .._sources.base import Source, SourceContext, SourceOptions, fingerprint_of
from .._sources.declared import json_texts
from .._sources.finding import chosen_files, list_paths, refuse_foreign_folder, source_files
from .._sources.hierarchies import are_zarr_stores, is_hdf5, open_hdf5, open_zarr
from .._sources.images import ImageFolder
from .._sources.images.coco import is_coco
from .._sources.images.names import medium_of, named_as_image, named_as_sound
from .._sources.npy import open_npy
from .._sources.numpy_files import open_numpy_files
from .._sources.tables import is_table, open_split, open_table, table_format
from .._sources.tables.options import CsvOptions
from .._sources.values import flattened, is_group, is_scipy_sparse
from .._storage.files import File, join
from .._storage.listing import Listing
from .._storage.names import is_note
from .._storage.paths import are_paths, is_hidden, path_list, places
from .._storage.splits import refuse_split
from .._tfrecord.indexing import IndexFolder
from .._tfrecord.sniff import sniff
from .datasets import DatasetSource
from .views import ViewSource

# For these formats, the advice that `sniff` gives to readers also helps someone who converts.
_KEEP_THEIR_ADVICE = ("riegeli", "sqlite", "bz2", "xz", "zstd", "lz4", "snappy")
_LOAD = "Load it with {}, and pass the arrays to sf.convert."
# Each entry has the ending of a name, what such a file is, and what to do instead.
_UNREAD_FORMATS = {
    r"pt|pth|ckpt": ("a PyTorch file", _LOAD.format("torch.load")),
    r"safetensors": ("a safetensors file", _LOAD.format("safetensors.numpy.load_file")),
    r"pkl|pickle|joblib": ("a pickle, which can run code", "If you trust it, load it and convert that."),
    r"mat": ("a MATLAB file", _LOAD.format("scipy.io.loadmat")),
    r"xls|ods": ("a spreadsheet of another kind than .xlsx", "Save it as .xlsx or CSV."),
    r"feather": ("a Feather file of version 1", "Pass pyarrow.feather.read_table(path) to sf.convert."),
    r"np[yz]\.\w+": ("a compressed NumPy file", "Unpack it first."),
}


def recognize(given: Any, context: SourceContext, features: Schema | None = None) -> Source | Iterable[Any]:
    """Turn what a user gave into a `Source`, or into an iterable whose length and schema show only as it is consumed.

    `features` applies only to records that exist already.
    """
    if isinstance(given, Source):
        return given
    if isinstance(given, SourceOptions):
        return given.to_source(context)
    if isinstance(given, Iterator) and not is_table(given):
        first = list(itertools.islice(given, 1))
        given = [*first, *given] if are_paths(first) else itertools.chain(first, given)
    if are_paths(given):
        return _from_paths(path_list(sorted(given) if isinstance(given, set) else given), context, features)
    refuse_split(context.split, f"a {type(given).__name__}")
    if isinstance(given, Dataset):
        rows = rows_of(given)
        if not isinstance(rows, Records):
            return ViewSource(rows, context.select)
        return DatasetSource(with_features(rows, features) if features else rows, context.select)
    if is_table(given):
        return open_table(given, context)
    if isinstance(given, np.lib.npyio.NpzFile) and _is_streamable(given):
        return _from_paths([given.zip.filename], context, {})  # type: ignore[union-attr, list-item]
    if is_scipy_sparse(given) or (hasattr(given, "shape") and hasattr(given, "dtype")):
        return ArraySource("the array", [("the array", {"data": given})], context.select, bare=True)
    if is_group(given):
        return _from_mapping(flattened(given, context.json_names), context)
    if isinstance(given, Iterable):
        return given
    if hasattr(given, "__len__") and hasattr(given, "__getitem__"):
        return _SizedIterable(given)
    raise UsageError(
        f"Cannot convert a {type(given).__name__}. A source is a path, glob or list of paths, a mapping of names to "
        "arrays, a table, an iterable of dicts, anything with a length and indexing, a Dataset, an sf.ImageFolder "
        "or an sf.Csv."
    )


def may_lie_in_place(given: Any, context: SourceContext) -> bool:
    """Say whether paths, or a mapping of them, name files of arrays.

    Unlike other sources, those are quickly surveyed.
    """
    if not are_paths(given):
        return isinstance(given, Mapping)
    found = list_paths(given, context)[0]
    names = (name for name in found.names if not (is_hidden(name) or is_note(name)))
    return _format_of_file(found.file(next(names, found.names[0]))) in ("npy", "npz", "hdf5")


class _SizedIterable:
    """An object's items up to its length. Python would go on until an IndexError, which many datasets never raise."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return (self._items[number] for number in range(len(self)))


def _is_streamable(archive: Any) -> bool:
    """Say whether an open .npz can be read from its file instead.

    `np.load` would read each member whole, which only pickles need.
    """
    return not archive.allow_pickle and archive.zip is not None and os.path.isfile(archive.zip.filename or "")


def _from_mapping(arrays: dict[str, Any], context: SourceContext) -> Source:
    """Make a source of named arrays.

    A value may be the path of an .npy file. A list of such paths is one array only if all values are paths.
    """
    if any(isinstance(value, Dataset) for value in arrays.values()):
        return ViewSource(rows_of(_joined(arrays)), context.select)
    arrays |= {name: json_texts(name, arrays[name]) for name in context.json_names & arrays.keys()}
    named = {name: value for name, value in arrays.items() if are_paths(value)}
    are_all_npy = len(named) == len(arrays) and all(
        path_list(each)[0].lower().endswith(".npy") for each in named.values()
    )
    if not are_all_npy:
        named = {name: value for name, value in named.items() if isinstance(value, str | os.PathLike)}
    files = {name: source_files(value, context).files for name, value in named.items()}
    opened = {name: NpyFiles(map(open_npy, group)) for name, group in files.items()}
    source = ArraySource("the arrays", [("the arrays", arrays | opened)], context.select)
    if len(files) == len(arrays):
        counts = [(name, len(group)) for name, group in files.items()]
        source.fingerprint = fingerprint_of(itertools.chain(*files.values()), counts)
    return source


def _joined(columns: dict[str, Any]) -> Dataset:
    """Join the Datasets and arrays of a mapping. A Dataset stands for its feature of that name, or for its only one."""
    sides = [
        value.select(name) if len(value.schema) != 1 else value.rename({next(iter(value.schema)): name})
        for name, value in columns.items()
        if isinstance(value, Dataset)
    ]
    arrays = {name: value for name, value in columns.items() if not isinstance(value, Dataset)}
    joined = functools.reduce(Dataset.join, sides)
    return (joined.join(arrays) if arrays else joined).select(*columns)


def _from_paths(paths: Sequence[str], context: SourceContext, features: Schema | None) -> Source:
    """Make a source of files.

    A dataset, Zarr, pictures and sounds are told by their folder, and the rest file by file.
    """
    store, first = next(places(paths, context.storage_options))
    may_be_folder = "*" not in first and store.file(first) is None
    if may_be_folder and (store.file(join(first, MANIFEST)) is not None or refuse_unfinished(store, first)):
        return _from_records(paths, context, features)
    listed = list_paths(paths, context)
    name = listing((found.path for found in listed), 3)
    if are_zarr_stores(listed):
        return open_zarr(name, listed, context)
    if len(listed) == 1 and (media := _from_media(paths[0], listed[0], context)):
        return media
    if len(listed) > 1:
        _refuse_loose_media(name, listed)
    kind_of = functools.cache(_format_of_file)
    for found in listed:
        if found.kind != "file":
            refuse_foreign_folder(found)
        visible = [name for name in found.names if not is_hidden(name)] or found.names
        if any(kind_of(found.file(name)) == "tfrecord" for name in visible):
            return _from_records(paths, context, features)  # Opening knows what belongs beside those.
    chosen = chosen_files(listed, context)
    files = chosen.files
    kinds = {kind_of(file): file for file in reversed(files)}
    if None in kinds:
        raise _unreadable(kinds[None])
    if len(kinds) > 1:
        examples = listing(f"{file.path} ({kind})" for kind, file in reversed(kinds.items()))
        raise SourceError(f"{name} mixes formats: {examples}.", "Pick one, with a pattern such as '*.npy'.")
    (kind,) = filter(None, kinds)
    if kind == "tar":
        from .._sources.tars import TarSource

        return TarSource(name, files, context)
    if kind == "hdf5":
        return open_hdf5(name, files, context)
    if kind in ("npy", "npz"):
        return open_numpy_files(name, files, context.select)
    return open_split(chosen, kind, CsvOptions(paths), context)


def _refuse_loose_media(source_name: str, listed: Sequence[Listing]) -> None:
    """Refuse paths that are mostly pictures or sounds, as a shell makes of a pattern without quotes."""
    names = [name for found in listed for name in found.names]
    for kind, is_named_so in {"images": named_as_image, "sounds": named_as_sound}.items():
        if 2 * sum(map(is_named_so, names)) > len(names):
            advice = "Convert their folder, or put the pattern in quotes, or pass a list to sf.ImageFolder."
            raise SourceError(f"{source_name} are {kind}.", advice)


def _from_media(path: str, found: Listing, context: SourceContext) -> Source | None:
    """Make a source of pictures or sounds, or give None if the path holds something else."""
    if found.kind == "file":
        return ImageFolder(path).to_source(context) if is_coco(found.files()[0]) else None
    if (medium := medium_of(found)) == "audio":
        from .._sources.sounds import SoundSource

        return SoundSource(found, context)
    if medium == "image":
        from .._sources.images.source import ImageSource

        return ImageSource(ImageFolder(path), context, found)
    return None


def _from_records(paths: Sequence[str], context: SourceContext, features: Schema | None) -> Source:
    """Make a source of TFRecords. They keep their bytes, unless folders such as `label=cat` add a column."""
    discovery = discover(paths, context.split, context.storage_options, context.destination)
    records = _opened(discovery, context, features)
    files = [shard.file for shard in records.shards.shards]
    if any("=" in file.path for file in files) and len(records) == records.shards.records:
        from .._sources.tables.partitions import Partitions  # It loads Arrow.

        partitions = Partitions(files, paths)
        wanted = [key for key in partitions.names if key in (context.select or [key])]
        if keys := [key for key in wanted if key not in records.schema and not records.opaque]:
            counts = [shard.records for shard in records.shards.shards]
            return ViewSource(
                rows_of(Dataset(records).join(partitions.columns(keys, counts))), context.select
            )
    return DatasetSource(records, context.select)


def _format_of_file(file: File) -> str | None:
    """Name a file's format, from its content and then from its name. None is for one that cannot be converted."""
    if file.size and sniff(file).is_tfrecord:
        return "tfrecord"
    magic, name = format_of(file.read(0, 512)), file.name.lower()
    if magic in ("npy", "tar"):
        return magic
    if is_hdf5(file):
        return "hdf5"
    if magic == "lfs" or (magic == "zip" and name.endswith((".pt", ".pth", ".ckpt", ".ods"))):
        return None
    if re.search(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", name):
        return "tar"
    if magic == "zip" and not name.endswith((".xlsx", ".xlsm", ".zip")):
        return "npz"
    return "tfrecord" if ".tfrec" in name else table_format(file)


def _unreadable(file: File) -> SourceError:
    """Make the error for a file of no known format. Most of `sniff`'s advice would send the user back to `convert`."""
    known = sniff(file)
    what, advice = known.other_format or "of an unknown format", known.advice
    if (magic := format_of(file.read(0, 512))) != "lfs":
        if magic not in _KEEP_THEIR_ADVICE:
            advice = ""
        for ending, description in _UNREAD_FORMATS.items():
            if re.search(rf"\.({ending})$", file.name, re.I):
                what, advice = description
                break
    return SourceError(
        f"Cannot convert {file.path}: it is {what if file.size else 'empty'}.",
        advice
        or "shardfeed reads .npz, .npy, HDF5, Zarr, CSV, TSV, JSON, text, .xlsx, Parquet, Arrow, WebDataset tars, "
        "TFRecords, and folders of images or sounds. Name it for its format, or leave it out with a pattern.",
    )


def stored_records(paths: Sequence[str], context: SourceContext, features: Schema | None) -> Records:
    return _opened(discover(paths, context.split, context.storage_options), context, features)


def _opened(discovery: Discovery, context: SourceContext, features: Schema | None) -> Records:
    opener = Opener(IndexFolder.default(), executor=Executor(context.threads), progress=context.progress)
    return open_records(discovery, opener, features)
