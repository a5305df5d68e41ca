"""All that decides a conversion's result, as hashes. The manifest keeps it, so that the same call can find it done."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import BytesArray, RaggedArray, SparseArray
from .._base.errors import SourceError, listing
from .._dataset.dataset import Dataset
from .._sources.base import SourceContext, SourceOptions, fingerprint_of
from .._sources.finding import list_paths
from .._sources.images.coco import is_coco
from .._sources.images.names import medium_of
from .._sources.tables import Csv, is_table
from .._sources.values import is_scipy_sparse
from .._storage.files import MANIFEST, join
from .._storage.listing import Listing
from .._storage.paths import are_paths, path_list, places
from .digests import digest_of
from .functions import Unknown

_HASH_LENGTH = 16
# The types of other libraries that hold all their values themselves.
_IN_MEMORY = {
    "pandas": ("DataFrame", "Series", "Index"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch", "Array", "ChunkedArray"),
    "torch": ("Tensor",),
}


class Recipe(NamedTuple):
    """The three hashes that tell one conversion from another, and whether its source is made of files."""

    source: str
    options: str
    transforms: str
    is_of_files: bool

    @classmethod
    def of(
        cls,
        given: Any,
        context: SourceContext,
        options: object,
        transforms: object,
        survey: Callable[[], object],
    ) -> Recipe:
        """Hash a conversion, or raise `Unknown`.

        `survey` is called only for a source whose files show in no other way.
        """
        try:
            transforms_hash = digest_of(transforms)
        except Unknown as unknown:
            raise Unknown(f"the transform cannot be compared, since {unknown}") from None
        files = _files_hash(given, context, survey)
        hashes = files or _values_hash(given, context), digest_of(options), transforms_hash
        source_hash, options_hash, transforms_hash = (one[:_HASH_LENGTH] for one in hashes)
        return cls(source_hash, options_hash, transforms_hash, files is not None)

    @property
    def text(self) -> str:
        """The form that the manifest keeps, which can also be a folder's name."""
        return f"{self.source}-{self.options}-{self.transforms}"

    def differences(self, stored: str) -> str:
        """Say in words how this recipe differs from the `stored` text of another."""
        names = (
            "another source (or its files have changed)",
            "other options",
            "another transform (or its values)",
        )
        pairs = zip(names, self.text.split("-"), stored.split("-"), strict=False)
        return listing(name for name, ours, theirs in pairs if ours != theirs)


def _files_hash(given: Any, context: SourceContext, survey: Callable[[], object]) -> str | None:
    """Hash the names and versions of a source's files. A source that is not made of files gives None."""
    if isinstance(given, Csv):
        return fingerprint_of([], _listed_hash(list_paths(given.path, context)), given.given())
    if isinstance(given, Mapping) and given and all(map(_names_array_files, given.values())):
        return _values_hash(given, context)
    if are_paths(given):
        paths = path_list(sorted(given) if isinstance(given, set) else given)
        if (own := _own_dataset_hash(paths, context)) is not None:
            return own
        listed = list_paths(paths, context)
        if not _holds_media(listed):
            return _listed_hash(listed)
    elif is_table(given) or not isinstance(given, SourceOptions | Iterator | np.lib.npyio.NpzFile):
        return None
    # Pictures and sounds may lie anywhere, and share their classes with other folders. Finding them is the survey.
    source: Any = survey()
    if getattr(source, "fingerprint", None) is None:
        raise Unknown(f"a {type(given).__name__} cannot show that it gives the same records")
    return fingerprint_of([], source.fingerprint, source.schema, dict(source.class_names))


def _own_dataset_hash(paths: Sequence[str], context: SourceContext) -> str | None:
    """Hash the manifest, if the path is a shardfeed dataset.

    A manifest holds its shards' checksums, and can be read where a folder cannot be listed.
    """
    store, path = next(places(paths, context.storage_options))
    if len(paths) > 1 or "*" in path or "{" in paths[0] or store.file(path) is not None:
        return None
    manifest = store.read_whole(join(path, MANIFEST))
    return None if manifest is None else fingerprint_of([], store.absolute(path), manifest)


def _listed_hash(listed: Sequence[Listing]) -> str:
    places = [(found.kind, found.store.absolute(found.root or "."), len(found.names)) for found in listed]
    # Format 2 of Zarr keeps an array's shape and type in a hidden file.
    names = [(found, name) for found in listed for name in found.names]
    names += [(found, name) for found in listed for name in sorted(found.litter) if name.endswith(".zarray")]
    files = [found.file(name) for found, name in names]
    for file in files:
        if not file.versioned:
            raise Unknown(f"the server of {file.path} does not say when it changed")
    return fingerprint_of(files, places)


def _holds_media(listed: Sequence[Listing]) -> bool:
    found, *others = listed
    return not others and bool(is_coco(found.files()[0]) if found.kind == "file" else medium_of(found))


def _names_array_files(value: Any) -> bool:
    """Say whether a mapping's value is a path, or a list of .npy paths. Any other list of strings is text."""
    if isinstance(value, str | os.PathLike):
        return True
    return are_paths(value) and os.fspath(next(iter(value))).lower().endswith(".npy")


def _values_hash(given: Any, context: SourceContext) -> str:
    facts = _values(given, context)
    try:
        return digest_of(facts)
    except Unknown as unknown:
        raise Unknown(f"the source cannot be compared, since {unknown}") from None


def _values(given: Any, context: SourceContext) -> object:
    """Give what stands for data in memory. Any other object may read its values from elsewhere, so is `Unknown`."""
    if type(given).__module__.startswith("datasets.arrow_dataset") and is_table(given):
        # Hugging Face keys its own cache by this.
        if (fingerprint := vars(given).get("_fingerprint")) is not None:
            return fingerprint, given.format
    elif isinstance(given, Mapping):
        return [(name, _column(value, context)) for name, value in given.items()]
    elif type(given) in (list, tuple, range) or _is_in_memory(given):
        return given
    raise Unknown(f"a {type(given).__name__} cannot show that it gives the same records")


def _column(value: Any, context: SourceContext) -> object:
    if isinstance(value, str | os.PathLike):
        return _listed_hash(list_paths(value, context))
    if _names_array_files(value):
        try:
            return value, _listed_hash(list_paths(value, context))
        except SourceError:  # Beside arrays, they are only text.
            return value
    return _values(value, context)


def _is_in_memory(value: object) -> bool:
    own_types = np.ndarray, BytesArray, RaggedArray, SparseArray, Dataset
    if isinstance(value, own_types) or is_scipy_sparse(value):
        return True
    return any(
        isinstance(value, getattr(sys.modules[module], name))
        for module, names in _IN_MEMORY.items()
        if module in sys.modules
        for name in names
    )
