"""The files of an image source, in a few flat arrays, since there may be millions."""

from __future__ import annotations

import hashlib
import os
import re
from array import array
from collections.abc import Iterable, Iterator
from unicodedata import normalize

import numpy as np

from ..._arrays import Array, BytesArray
from ..._base.errors import SourceError
from ..._media import BadImage
from ..._storage.files import File, StorageOptions, Store, is_url, join, read_across
from ..._storage.paths import store_for

_MISSING = -1
_DIGITS = re.compile(r"[0-9]+")


class ImageFiles:
    """Files by their names, which are paths from `root` unless they are absolute."""

    def __init__(self, store: Store, root: str, storage_options: StorageOptions) -> None:
        self.store = store
        self._root = store.absolute(root)
        self._storage_options = storage_options
        self._stores: dict[str, Store] = {}
        self._names = bytearray()
        self._ends = array("q", [0])
        self._sizes = array("q")
        # Finding a local file again costs microseconds, so only the others are kept.
        self._remote: dict[int, File] = {}
        self.digest = b""

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def root(self) -> str:
        return self._root

    def within(self, folder: str) -> ImageFiles:
        """Start an empty list of files in another folder, whose path may start with `../`."""
        root = self._root.rstrip("/").rpartition("/")[0] if folder.startswith("../") else self._root
        return ImageFiles(self.store, join(root, folder.removeprefix("../")), self._storage_options)

    def add(self, name: str, file: File | None) -> None:
        """Add a row. `file` is None for one that is missing."""
        if file is not None and file.cost.waits:
            self._remote[len(self)] = file
        if is_url(name):
            name = self._locate(name)[1]  # Credentials must not end up in the records.
        encoded = name.encode(errors="surrogateescape")
        self._names += encoded
        self._ends.append(len(self._names))
        self._sizes.append(_MISSING if file is None else file.size)
        version = b"" if file is None else file.identity.encode(errors="surrogateescape")
        self.digest = hashlib.sha256(b"\0".join([self.digest, encoded, version])).digest()

    def sizes(self) -> Array:
        return np.array(self._sizes, np.int64).clip(0)

    def name(self, row: int) -> str:
        return self._names[self._ends[row] : self._ends[row + 1]].decode(errors="surrogateescape")

    def texts(self, rows: Iterable[int]) -> BytesArray:
        return texts(as_text(self.name(row)) for row in rows)

    def _locate(self, name: str) -> tuple[Store, str]:
        if is_url(name):
            store, path = store_for(name, self._storage_options)
            # A store has its own connections, so URLs share one unless they carry credentials.
            host = "/".join(name.split("/")[:3])
            return (self._stores.setdefault(host, store) if path == name else store), path
        if self.store.cost.waits:
            return self.store, join(self._root, name.removeprefix("./"))
        return self.store, os.path.join(self._root, os.path.expanduser(os.fsdecode(_name_bytes(name))))

    def path(self, row: int) -> str:
        """Give a row's whole path, for messages."""
        return as_text(self._locate(self.name(row))[1])

    def lookup(self, name: str) -> tuple[str, File | None]:
        """Give a name as it is on disk, and its file. Windows has backslashes, and macOS spells accents apart."""
        slashed = name.replace("\\", "/")
        for other in dict.fromkeys([name, slashed, normalize("NFC", slashed), normalize("NFD", slashed)]):
            if (file := self._find(other)) is not None:
                return other, file
        return name, None

    def _find(self, name: str) -> File | None:
        store, path = self._locate(name)
        try:
            return store.file(path)
        except (SourceError, ValueError):  # A cell of a table may be no path at all.
            if store.cost.waits:
                raise
            return None

    def file(self, row: int) -> File:
        if row in self._remote:
            return self._remote[row]
        store, path = self._locate(self.name(row))
        if self._sizes[row] == _MISSING or (file := store.file(path)) is None:
            raise BadImage("there is no such file")
        return file

    def read(self, row: int) -> bytes:
        try:
            file = self.file(row)
            return file.read(0, file.size)
        except SourceError as error:
            # A network's failure says nothing about the image, which must not be skipped for it.
            if row in self._remote or not isinstance(error.__cause__, OSError):
                raise
            raise BadImage(f"it cannot be read ({error.__cause__.strerror})") from None

    def read_all(self, rows: range) -> Iterator[bytes | BadImage]:
        """Give each row's bytes, or the reason why there are none. Remote files are fetched together."""
        remote = [row for row in rows if row in self._remote]
        requests = [(self._remote[row], 0, self._remote[row].size) for row in remote]
        fetched = dict(zip(remote, read_across(requests), strict=True))
        for row in rows:
            try:
                yield fetched.pop(row) if row in fetched else self.read(row)
            except BadImage as error:
                yield error


def _name_bytes(name: str) -> bytes:
    """Give a name as the bytes on disk. Where the locale cannot spell it, those are UTF-8."""
    try:
        return os.fsencode(name)
    except UnicodeEncodeError:
        return name.encode(errors="surrogateescape")


def texts(values: Iterable[str]) -> BytesArray:
    """Give a column of text, even if there is none."""
    column = BytesArray.from_list(values)
    return BytesArray(column.data, column.offsets, str)


def as_text(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8, as a text feature must be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort `2.jpg` before `10.jpg`, and each folder's files together. The keys are strings, which take least memory."""
    return sorted(sorted(names), key=lambda name: _DIGITS.sub(_padded, name).replace("/", "\0"))


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(20)
