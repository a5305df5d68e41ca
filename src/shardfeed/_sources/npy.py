"""Reading rows from .npy files and .npz members without loading them."""

from __future__ import annotations

import ast
import contextlib
import math
import os
import re
import struct
import tempfile
import threading
import zipfile
from typing import IO, Any, Literal

import numpy as np

from .._arrays import Array
from .._base.errors import SourceError
from .._base.magic import MAGIC_BYTES, format_of
from .._base.units import MiB
from .._storage.cache import cache_folder
from .._storage.files import File
from .._storage.placed import Extent
from .base import reading, unreadable

_MOST_HEADER_BYTES = 16 * MiB
_SLAB_BYTES = 64 * MiB
_STEP_BYTES = 4 * MiB
# A zip member's own header has 30 bytes, and ends with the lengths of its name and its extra field.
_LOCAL_HEADER_BYTES = 30
# The archive ends with a record of 22 bytes. Its count of members is all ones if the true one lies elsewhere.
_ENDING_BYTES, _COUNT_IN_ENDING, _TOO_MANY_TO_COUNT = 22, slice(10, 12), 0xFFFF


class _PlainBytes:
    """An .npy's bytes, where they lie in a file. `crc` is a zip member's, to be checked as they are read."""

    seekable = True

    def __init__(self, name: str, file: File, start: int, size: int, crc: int | None) -> None:
        self.name, self.size, self._file, self._start, self._crc = name, size, file, start, crc
        # Threads read out of turn, so each read's length and CRC wait here, by offset, for those before them.
        self._seen: dict[int, tuple[int, int]] = {}
        self._checked = self._running_crc = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _PlainBytes, (self.name, self._file, self._start, self.size, self._crc)

    def read(self, offset: int, length: int) -> bytes:
        data = self._file.read(self._start + offset, min(length, self.size - offset))
        known = max(self._checked - offset, 0)  # Planning has read the first rows already.
        if self._crc is not None and known < len(data):
            from isal import isal_zlib

            crc = isal_zlib.crc32(memoryview(data)[known:])
            with self._lock:
                self._seen[offset + known] = len(data) - known, crc
                while self._checked in self._seen:
                    size, crc = self._seen.pop(self._checked)
                    self._running_crc = isal_zlib.crc32_combine(self._running_crc, crc, size)
                    self._checked += size
        return data

    def extent(self, offset: int, rows: int) -> Extent:
        return Extent(self._file, self._start + offset, rows, self._crc)

    def read_scattered(self, offsets: range, length: int) -> bytearray:
        with self._file.open() as stream:
            return _gathered(stream, self._start, offsets, length)

    def check(self) -> None:
        """Compare the CRC, after reading whatever this process has not, as after a resume."""
        while self._crc is not None and self._checked < self.size and self.read(self._checked, _STEP_BYTES):
            pass
        if self._crc is not None and self._running_crc != self._crc:
            raise unreadable(self.name, "it fails its checksum")


class _CompressedBytes:
    """A member that can only be read forwards. It keeps its place, so one thread at a time may use it."""

    seekable = False

    def __init__(self, name: str, file: File, member: str, size: int) -> None:
        self.name, self.size, self._file, self._member = name, size, file, member
        self._open = contextlib.ExitStack()
        self._stream: IO[bytes] | None = None
        self._spill: IO[bytes] | None = None
        self._finished = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompressedBytes, (self.name, self._file, self._member, self.size)

    def __del__(self) -> None:
        self.release()
        if self._spill is not None:
            self._spill.close()

    def release(self) -> None:
        self._open.close()
        self._stream = None

    def read(self, offset: int, length: int) -> bytes:
        with reading(self.name):
            if self._stream is None:
                archive = zipfile.ZipFile(self._open.enter_context(self._file.open()))
                self._stream = self._open.enter_context(archive.open(self._member))
            self._stream.seek(offset)
            data = self._stream.read(length)
        if offset + length >= self.size:  # zipfile has now checked the CRC.
            self._finished = True
            self.release()
        return data

    def read_scattered(self, offsets: range, length: int) -> bytearray:
        """Read `length` bytes at each offset, from an unpacked copy that is made on the first call."""
        if self._spill is None:
            # The cache is on a disk, where the temporary folder may be in memory.
            folder = cache_folder("")
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)
            try:
                spill = tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None)  # noqa: SIM115
                for offset in range(0, self.size, _STEP_BYTES):
                    spill.write(self.read(offset, _STEP_BYTES))
                spill.flush()
            except OSError as error:
                raise SourceError(
                    f"{self.name} is compressed and in Fortran order, so it must be unpacked into {folder} first, "
                    f"which failed: {error.strerror}.",
                    "Set SHARDFEED_CACHE to a folder with room.",
                ) from error
            self._spill = spill
        return _gathered(self._spill, 0, offsets, length)

    def check(self) -> None:
        if not self._finished:
            self.read(self.size - 1, 1)


def _gathered(stream: IO[bytes], start: int, offsets: range, length: int) -> bytearray:
    data = bytearray()
    for offset in offsets:
        stream.seek(start + offset)
        data += stream.read(length)
    return data


class NpyArray:
    """An array on disk that gives its rows when sliced."""

    def __init__(self, content: _PlainBytes | _CompressedBytes) -> None:
        self.name, self._content = content.name, content
        with reading(f"the header of {self.name}"):
            start = content.read(0, 10)
            version = start[
                6
            ]  # After it comes the header's length: 2 bytes in version 1, and 4 in later ones.
            if version > 1:
                start += content.read(10, 2)
            size = int.from_bytes(start[8:], "little")
            if format_of(start) != "npy" or size > _MOST_HEADER_BYTES:
                raise ValueError("it does not start as an .npy file does")
            text = content.read(len(start), size).decode("utf-8" if version > 2 else "latin-1")
            others, key, shape = text.rpartition("'shape':")
            header = ast.literal_eval(others + key + re.sub(r"(?<=\d)L", "", shape))  # Python 2 wrote 3L.
            self.dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(header["descr"])
            self.shape: tuple[int, ...] = tuple(map(int, header["shape"]))
            np.broadcast_to(0, self.shape)  # Refuses a shape that no array can have.
            self._fortran = bool(header["fortran_order"]) and len(self.shape) > 1
        if isinstance(content, _CompressedBytes):
            content.release()
        self._data_start = len(start) + size
        self._slab: tuple[int, Array] | None = None
        # A slab is shared between calls, so it needs the one thread that a sequential read gets.
        self.thread_safe = content.seekable and not self._fortran
        self.seekable = content.seekable

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_slab": None}

    def expect_readable(self) -> None:
        if self.dtype.hasobject:
            raise SourceError(
                f"{self.name} holds pickled Python objects, which cannot be streamed and can run code when loaded.",
                "Save numbers, or text with dtype 'U'; or leave it out with select= (--select). If you trust the "
                "file, pass dict(np.load(path, allow_pickle=True)) to sf.convert.",
            )
        needed = math.prod(self.shape) * self.dtype.itemsize
        held = self._content.size - self._data_start
        if held < needed:
            problem = f"it is cut short, with {held:,} of the {needed:,} bytes of its shape {self.shape}"
            raise unreadable(self.name, problem)
        if held > needed:
            raise SourceError(
                f"{self.name} has {held - needed:,} bytes after its array, as when np.save is called several times on "
                "one file.",
                "Save each array to a file of its own, and convert them together.",
            )

    def extent(self) -> Extent | None:
        """Say where its rows lie, unless they are compressed or spread over the file."""
        if self._fortran or not isinstance(self._content, _PlainBytes):
            return None
        return self._content.extent(self._data_start, self.shape[0])

    def __getitem__(self, rows: slice) -> Array:
        count = rows.stop - rows.start
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if not count * row_bytes:
            return np.zeros((count, *self.shape[1:]), self.dtype)
        if not self._fortran:
            data = self._content.read(self._data_start + rows.start * row_bytes, count * row_bytes)
            return self._shaped(data, count, "C")
        first, slab = self._slab or (-1, np.zeros(0))
        self._slab = None
        if not first <= rows.start <= rows.stop <= first + len(slab):
            del slab  # Its memory is needed for the next.
            first = rows.start
            slab = self._read_slab(rows.start, max(count, _SLAB_BYTES // row_bytes))
        if rows.stop < self.shape[0]:
            self._slab = first, slab
        return slab[rows.start - first : rows.stop - first].copy(order="K")

    def _read_slab(self, start: int, count: int) -> Array:
        """Read many rows of an array in Fortran order in one sweep, since each row is spread over the whole file."""
        count = min(count, self.shape[0] - start)
        itemsize = self.dtype.itemsize
        offsets = range(self._data_start + start * itemsize, self._content.size, self.shape[0] * itemsize)
        return self._shaped(self._content.read_scattered(offsets, count * itemsize), count, "F")

    def _shaped(self, data: bytes | bytearray, count: int, order: Literal["C", "F"]) -> Array:
        if len(data) != count * math.prod(self.shape[1:]) * self.dtype.itemsize:
            raise unreadable(self.name, "it is cut short")
        return np.frombuffer(data, self.dtype).reshape((count, *self.shape[1:]), order=order)

    def check(self) -> None:
        self._content.check()


def open_npy(file: File) -> NpyArray:
    if format_of(file.read(0, MAGIC_BYTES)) == "zip":
        problem = f"{file.path} is an .npz, whose arrays have names already."
        raise SourceError(problem, "Pass it as the source itself.")
    return NpyArray(_PlainBytes(file.path, file, 0, file.size, None))


def open_npz(file: File) -> dict[str, NpyArray]:
    arrays = {}
    with reading(file.path), file.open() as stream:
        archive = zipfile.ZipFile(stream)
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            name = f"{key!r} in {file.path}"
            if key == member.filename:
                problem = f"{file.path} is a zip archive with {key!r} in it, not an .npz."
                raise SourceError(problem, "Unpack it first.")
            if key in arrays or not 0 <= member.header_offset <= file.size - member.compress_size:
                raise unreadable(name, "the archive's directory is damaged")
            archive.open(member).close()  # It checks the member's own header against the directory.
            is_encrypted = member.flag_bits & 1
            if member.compress_type != zipfile.ZIP_STORED or is_encrypted:
                arrays[key] = NpyArray(_CompressedBytes(name, file, member.filename, member.file_size))
                continue
            # The local header's name and extra field need not be as long as the directory's.
            header_end = member.header_offset + _LOCAL_HEADER_BYTES
            start = header_end + sum(struct.unpack("<HH", file.read(header_end - 4, 4)))
            arrays[key] = NpyArray(_PlainBytes(name, file, start, member.file_size, member.CRC))
        # A damaged length in the directory makes it swallow the entries that follow.
        ending = file.read(max(file.size - _ENDING_BYTES, 0), _ENDING_BYTES)
        stated = int.from_bytes(ending[_COUNT_IN_ENDING], "little")
        if format_of(ending) == "zip" and stated not in (len(arrays), _TOO_MANY_TO_COUNT):
            raise unreadable(file.path, "the archive's directory is damaged")
    return arrays
