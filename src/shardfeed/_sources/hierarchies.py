"""HDF5 files and Zarr stores as sources: a feature for each array in them, named by its path."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from .._base.errors import SourceError, listing, require
from .._base.magic import format_of
from .._storage.files import File, StorageOptions, is_url
from .._storage.listing import Listing
from .._storage.local import LocalFile
from .._storage.names import HDF5_EXTENSIONS, ZARR_MARKS, extension_of
from .._storage.placed import Extent
from .._storage.splits import refuse_split
from .arrays import ArraySource
from .base import Source, SourceContext, fingerprint_of, reading
from .values import flattened


def is_hdf5(file: File) -> bool:
    """Tell HDF5 by its signature or else by its name, since a block of the user's may come before the signature."""
    magic = format_of(file.read(0, 512))
    return magic == "hdf5" or (magic is None and file.size > 0 and extension_of(file.name) in HDF5_EXTENSIONS)


def are_zarr_stores(listed: Sequence[Listing]) -> bool:
    return all(
        one.kind == "folder" and not ZARR_MARKS.isdisjoint([*one.names, *one.litter]) for one in listed
    )


def open_hdf5(name: str, files: Sequence[File], context: SourceContext) -> Source:
    """Open HDF5 files as one source, with their arrays end to end."""
    groups = [(file.path, _arrays_of(_Hdf5File(file))) for file in files]
    source = ArraySource(name, groups, context.select)
    source.fingerprint = fingerprint_of(files)
    return source


def open_zarr(name: str, listed: Sequence[Listing], context: SourceContext) -> Source:
    refuse_split(context.split, name)
    stores = [_ZarrStore(one.store.absolute(one.path), context.storage_options) for one in listed]
    source = ArraySource(name, [(store.path, _arrays_of(store)) for store in stores], context.select)
    source.fingerprint = fingerprint_of(file for one in listed for file in one.files())
    return source


class _Hdf5File:
    """One HDF5 file as a container of arrays. `_ZarrStore` has the same methods."""

    def __init__(self, file: File) -> None:
        self._file, self.path = file, file.path

    def open(self) -> Any:
        h5py = require("h5py", "hdf5", "Reading HDF5")
        stream = self._file.open()  # It raises if the file has changed.
        if not isinstance(self._file, LocalFile):
            return h5py.File(stream, "r")
        stream.close()
        return h5py.File(self._file.absolute, "r")

    def expect_own(self, name: str, array: Any, root: Any) -> None:
        """Refuse an array whose values lie in other files. Changes there go unnoticed, and a gap may read as zeros."""
        if array.is_virtual or array.external or array.file != root:
            problem = f"{name!r} in {self.path} keeps its values in other files."
            raise SourceError(problem, "Convert those, or pass h5py.File(path) to sf.convert.")

    def extent(self, array: Any) -> Extent | None:
        """Say where an array's rows lie. One that is chunked, unwritten or in a form that h5py converts gives None."""
        as_numpy_has_it = require("h5py", "hdf5", "Reading HDF5").h5t.py_create(array.dtype, logical=True)
        offset = array.id.get_offset()
        size = array.size * array.dtype.itemsize
        if offset is None or array.id.get_type() != as_numpy_has_it or array.id.get_storage_size() != size:
            return None
        return Extent(self._file, offset, len(array))


class _ZarrStore:
    """One Zarr store as a container of arrays."""

    def __init__(self, path: str, storage_options: StorageOptions) -> None:
        self.path, self._storage_options = path, storage_options

    def open(self) -> Any:
        zarr = require("zarr", "zarr", "Reading Zarr")
        options = dict(self._storage_options or {}) if is_url(self.path) else {}
        # They may be given for each kind of store.
        options = options.get(self.path.partition("://")[0], options)
        return zarr.open(self.path, mode="r", storage_options=options or None)

    def expect_own(self, name: str, array: Any, root: Any) -> None:
        """Accept any array, since a store has no links."""

    def extent(self, array: Any) -> None:
        """Give None, since Zarr's arrays are always cut into chunks."""


def _arrays_of(container: _Hdf5File | _ZarrStore) -> dict[str, Any]:
    with reading(container.path):
        root = container.open()
        if hasattr(root, "shape"):
            stem = os.path.basename(container.path.rstrip("/")).removesuffix(".zarr")
            return {stem: _ContainedArray(container, "", root)}
        # Zarr lists its arrays in no fixed order.
        arrays = dict(sorted(flattened(root).items()))
        if odd := [name for name, array in arrays.items() if array is None]:
            raise SourceError(f"{listing(odd, 3)} in {container.path} links to nothing.", "Mend the link.")
        arrays = {name: array for name, array in arrays.items() if hasattr(array, "shape")}
        for name, array in arrays.items():
            container.expect_own(name, array, root)
        return {name: _ContainedArray(container, name, array) for name, array in arrays.items()}


class _ContainedArray:
    """An array in a container. It can be pickled, as an open file cannot, and its failures name the file."""

    def __init__(self, container: _Hdf5File | _ZarrStore, name: str, array: Any) -> None:
        self._container, self._name, self._array = container, name, array
        self.shape: tuple[int, ...] = array.shape or ()  # HDF5's empty datasets have None.
        self.dtype, self.ndim = array.dtype, array.ndim
        self.chunks = array.chunks

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_array": None}

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Any:
        with self._opened() as array:
            return array[rows]

    def extent(self) -> Extent | None:
        with self._opened() as array:
            return self._container.extent(array)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        with reading(f"{self._name!r} in {self._container.path}"):
            if self._array is None:
                root = self._container.open()
                self._array = root[self._name] if self._name else root
            yield self._array
