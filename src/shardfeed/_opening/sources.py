"""Opening files that are not TFRecords: arrays where they lie, and anything else from a converted copy."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from .. import __version__
from .._base.errors import SourceError, UsageError, listing
from .._base.executor import Executor
from .._base.threads import thread_count
from .._base.units import format_bytes
from .._catalog.destination import Target
from .._catalog.discover import discover
from .._catalog.opening import Opener
from .._dataset.in_place import InPlace
from .._dataset.opening import open_records
from .._dataset.records import Records, digest
from .._schema.rows import Rows
from .._schema.spec import Spec
from .._sources.arrays import ArraySource
from .._sources.base import SourceContext, SourceOptions
from .._sources.declared import Declared
from .._storage.cache import cache_folder
from .._storage.converted import Copy
from .._storage.files import StorageOptions
from .._storage.local import LocalStore
from .._storage.paths import are_paths, places
from .._storage.placed import PlacedArray
from .._writing.convert import Conversion, checked_select
from .._writing.functions import Unknown
from .._writing.recognize import may_lie_in_place, recognize

_CONVERT = "Write it to a folder of your own with sf.convert(source, folder), which also opens it."


def open_source(
    given: Any,
    features: Mapping[str, Spec] | None,
    select: Sequence[str] | None,
    split: str | None,
    storage_options: StorageOptions,
    opener: Opener,
    cache_bytes: int | None,
) -> Rows:
    """Open a list of paths, a mapping of names to paths, a `Csv` or an `ImageFolder`."""
    named = _paths_of(given, storage_options)
    context = SourceContext(storage_options, thread_count(None), None, checked_select(select), split)
    # A spec may ask for a cast, a check or a decoding, which only stored records have.
    if not features and may_lie_in_place(given, context):
        source = recognize(given, context)
        if isinstance(source, ArraySource) and (arrays := source.placed()) is not None:
            rows = InPlace(source.name, [_cached(array, cache_bytes) for array in arrays], source.schema)
            return rows if context.select is None else rows.select(context.select)
    return _converted(given, named, context, Declared.of(None, features, None), opener)


def _paths_of(given: Any, storage_options: StorageOptions) -> list[str]:
    """Give a source's absolute paths, or its URLs without their credentials. Data in memory is refused."""
    if isinstance(given, SourceOptions):
        if not are_paths(given.path):
            return ["a list of images"]  # The list pairs its paths with labels.
        given = given.path
    groups = list(given.values()) if isinstance(given, Mapping) else [given]
    if not groups or not all(map(are_paths, groups)):
        raise UsageError(f"sf.open reads files, and this {type(given).__name__} is in memory.", _CONVERT)
    return [store.absolute(path) for group in groups for store, path in places(group, storage_options)]


def _cached(array: PlacedArray, cache_bytes: int | None) -> PlacedArray:
    """Give the array with its remote files behind a local cache of `cache_bytes`."""
    if cache_bytes is None or not any(extent.file.cost.waits for extent in array.extents):
        return array
    from .._storage.remote import with_cache

    extents = [
        extent._replace(file=with_cache(extent.file, cache_bytes)) if extent.file.cost.waits else extent
        for extent in array.extents
    ]
    return array._replace(extents=extents)


def _converted(
    given: Any, paths: list[str], context: SourceContext, declared: Declared, opener: Opener
) -> Records:
    """Open the cache's converted copy of a source. The copy is made first, if it is missing or stale."""
    name = listing(paths, 3)
    # The copy is named after the recipe, so its folder is known only once that is.
    conversion = Conversion(Target(LocalStore(), cache_folder("")), context, declared, Executor())
    survey = functools.cache(lambda: conversion.survey(given))
    try:
        recipe = conversion.recipe(given, survey)
    except Unknown as unknown:
        raise SourceError(f"A copy of {name} could go stale unnoticed, since {unknown}.", _CONVERT) from None
    key = digest(paths, vars(given) if isinstance(given, SourceOptions) else given, recipe.options)
    copy = Copy(name, key, digest(recipe.text, __version__))  # Another release may read the files better.

    def make_room(size: int) -> str:
        copy.make_room(size, _CONVERT)
        return f"Converting into {copy.folder} (about {format_bytes(size)})"

    with copy.in_use() as keep_for:
        conversion.target = Target(LocalStore(), copy.folder)
        conversion.prepare = make_room
        if conversion.target.manifest() is None:
            copy.expect_writable(_CONVERT)
            conversion.run(given, survey)
            conversion.report_left_out()
            copy.note_size()
        records = open_records(discover(copy.folder, None, None), opener)
        keep_for([shard.file for shard in records.shards.shards])
    return dataclasses.replace(records, name=name)
