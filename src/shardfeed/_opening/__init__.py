"""`open`: TFRecords as they are, arrays in place, and any other source through a conversion into the cache."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._base.units import parse_bytes
from .._catalog.discover import discover
from .._catalog.opening import Opener
from .._catalog.others import NotRecords
from .._dataset.dataset import Dataset
from .._dataset.opening import open_records
from .._schema.spec import Spec
from .._storage.files import PathLike, StorageOptions
from .._storage.paths import path_list

if TYPE_CHECKING:
    from .._schema.descriptors import MessageLike
    from .._sources.base import SourceOptions


def open(
    paths: PathLike | Iterable[PathLike] | Mapping[str, Any] | SourceOptions,
    features: Mapping[str, Spec] | None = None,
    *,
    select: Sequence[str] | None = None,
    message: MessageLike | None = None,
    on_damage: str = "raise",
    split: str | None = None,
    storage_options: StorageOptions = None,
    index_dir: PathLike | None = None,
    cache_bytes: int | str | None = None,
) -> Dataset:
    """Open a folder, file, glob or URL, or a list of those.

    TFRecords, .npy files, an uncompressed .npz and contiguous HDF5 are read where they lie. Any other source in
    files, also an `ImageFolder` or a `Csv`, is converted once, into the cache.

        sf.open("mnist.npz", select=["x_train", "y_train"])

    The schema comes from the files, and `features` adds to it or overrides it. `select` names the features to read.
    Records that are not Examples have one feature, `payload`. If they are protobufs, `message` gives their fields
    as columns: it is a generated class, or a descriptor set's path and a full name.
    `on_damage="skip"` checks every record now, and leaves out the damaged ones with a warning.
    A loader then also leaves out, with a warning, any row whose picture or sound cannot be decoded.
    `split` picks one part of a TFDS folder, or of a folder with files such as `train-*` and `validation-*`.
    "all" joins them.
    `index_dir` is a folder or URL for the indexes of other people's files, in place of the user's cache.
    `cache_bytes` allows a local cache of that size for remote files.
    """
    opener = Opener.of(on_damage, index_dir, storage_options)
    cache = None if cache_bytes is None else parse_bytes("cache_bytes", cache_bytes)
    given: Any = paths
    if not (isinstance(given, Mapping) or hasattr(given, "to_source") or hasattr(given, "shape")):
        given = path_list(given)  # An iterator of paths may be needed twice.
        try:
            discovery = discover(given, split, storage_options)
        except NotRecords:
            if message is not None:
                raise
        else:
            dataset = Dataset(open_records(discovery, opener, features, cache, message))
            return dataset if select is None else dataset.select(select)  # type: ignore[arg-type]

    from .sources import open_source  # It brings the readers of all formats.

    return Dataset(open_source(given, features, select, split, storage_options, opener, cache))
