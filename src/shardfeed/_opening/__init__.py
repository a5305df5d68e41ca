"""`open`: TFRecords as they are, arrays in place, and any other source through a conversion into the cache."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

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
    from .._sources.images import ImageFolder
    from .._sources.tables import Csv


def open(
    paths: PathLike | Iterable[PathLike] | Mapping[str, PathLike | Iterable[PathLike]] | Csv | ImageFolder,
    features: Mapping[str, Spec] | None = None,
    *,
    select: Sequence[str] | None = None,
    message: MessageLike | None = None,
    on_damage: Literal["raise", "skip"] = "raise",
    split: str | None = None,
    storage_options: StorageOptions = None,
    index_dir: PathLike | None = None,
    cache_bytes: int | str | None = None,
) -> Dataset:
    """Open a folder, file, glob or URL, or a list of those, as a Dataset.

        train = sf.open("data/", split="train")
        mnist = sf.open("mnist.npz", select=["x_train", "y_train"])
        pairs = sf.open({"x": "images.npy", "y": "labels.npy"})

    TFRecords, .npy files, an uncompressed .npz and contiguous HDF5 are read where they lie. Any other source in
    files, also an `ImageFolder` or a `Csv`, is converted once, into the cache.

    Args:
        features: Specs that add to the files' own schema, or override it.
        select: The names of the features to read.
        message: The type of records that are protobufs but not Examples, whose fields then become features. It is a
            generated class, or a descriptor set's path and a full name. Without it, such records have one feature,
            `payload`.
        on_damage: "skip" checks every record now, and leaves out the damaged ones with a warning. A loader then also
            leaves out, with a warning, any row whose picture or sound cannot be decoded.
        split: One split of a TFDS folder, or of a folder with files such as `train-*` and `validation-*`. "all" joins
            them.
        storage_options: Credentials and other settings for a URL's store, as fsspec takes them.
        index_dir: A folder or URL for the indexes of other people's files, in place of the user's cache.
        cache_bytes: The size of a local cache for remote files, such as "20GB". By default there is none.
    """
    opener = Opener.of(on_damage, index_dir, storage_options)
    cache = None if cache_bytes is None else parse_bytes("cache_bytes", cache_bytes)
    given: Any = paths
    is_paths = not (isinstance(given, Mapping) or hasattr(given, "to_source") or hasattr(given, "shape"))
    if is_paths:
        given = path_list(given)  # An iterator of paths may be needed twice.
        try:
            discovery = discover(given, split, storage_options)
        except NotRecords:
            if message is not None:
                raise
        else:
            dataset = Dataset(open_records(discovery, opener, features, cache, message))
            return dataset if select is None else dataset.select(select)  # type: ignore[arg-type]

    from .sources import open_source  # It is imported late, since it loads the readers of all formats.

    return Dataset(open_source(given, features, select, split, storage_options, opener, cache))
