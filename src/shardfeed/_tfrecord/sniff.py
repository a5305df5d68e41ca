"""Tells what a file holds by its first bytes, whatever its name."""

from __future__ import annotations

import zlib
from typing import NamedTuple

from .. import _core
from .._base.errors import SourceError
from .._base.magic import COMPRESSIONS, called, format_of
from .._base.units import KiB
from .._storage.files import File
from .walk import HEADER_BYTES

WINDOW_BITS = {"gzip": 31, "zlib": 15}
LFS_POINTER = called("lfs")

_CONVERT = "sf.open and `shardfeed convert` take it, apart from TFRecords."
_ADVICE = {
    **dict.fromkeys(["parquet", "arrow", "arrow_stream", "npy", "hdf5"], _CONVERT),
    **dict.fromkeys(["PNG", "JPEG"], "sf.open and `shardfeed convert` take a folder of images."),
    **dict.fromkeys([*COMPRESSIONS - {"gzip"}], "Unpack it first."),
    "tar": f"Unpack an archive. For a WebDataset, {_CONVERT}",
    "lfs": "Run `git lfs pull` to fetch the real file.",
    "zip": f"Unpack an archive. For an .npz, {_CONVERT}",
    "riegeli": "Export it as TFRecord.",
    "sqlite": "Export it as CSV and convert that.",
}


class Sniff(NamedTuple):
    """What the start of a file shows. `other_format` names it in words, if it is known not to be a TFRecord file."""

    compression: str | None = None
    is_tfrecord: bool = False  # If not, and it is nothing else either, it may be a damaged one.
    other_format: str | None = None
    advice: str = ""


def compression_of(file: File) -> str | None:
    """Return the compression of a file that has to hold TFRecords. One of another format is an error."""
    kind = sniff(file)
    if kind.other_format:
        raise SourceError(f"{file.path} is {kind.other_format}, not a TFRecord file.", kind.advice)
    return kind.compression


def sniff(file: File) -> Sniff:
    # A plain file starts with a length, which can look like any magic number, so plain is tested first.
    start = file.read(0, 4 * KiB)
    if not start or _starts_with_header(start):
        return Sniff(is_tfrecord=True)
    if other := _other_format(start):
        return Sniff(None, False, *other)
    found = _inside(start)
    if not (found and found.is_tfrecord) and len(start) < file.size:
        start = file.read(0, 128 * KiB)  # A gzip header can hold 64 KiB of extra fields.
        found = _inside(start)
    if found is not None:
        return found
    if start.startswith(b"\x1f\x8b") and start[2:3] in b"\x08":
        return Sniff("gzip")
    zlib_header = start[:2] in (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
    return Sniff("zlib" if zlib_header and any(start[3:8]) else None)


def _inside(start: bytes) -> Sniff | None:
    """Return what a compressed file holds, or None if its start does not inflate."""
    for compression, bits in WINDOW_BITS.items():
        inflater = zlib.decompressobj(bits)
        try:
            first = inflater.decompress(start, HEADER_BYTES)
            if _starts_with_header(first) or (not first and inflater.eof):
                return Sniff(compression, True)
            first += inflater.decompress(inflater.unconsumed_tail, 4 * KiB)
        except zlib.error:
            continue
        if other := _other_format(first):
            return Sniff(compression, False, f"{other[0]} ({compression})", other[1])
        if first:
            return Sniff(compression)
    return None


def _starts_with_header(start: bytes) -> bool:
    if len(start) < HEADER_BYTES:
        return False
    return _core.masked_crc(start[:8]) == int.from_bytes(start[8:HEADER_BYTES], "little")


def _other_format(start: bytes) -> tuple[str, str] | None:
    """Return what to call a file of another format, and advice. Return None if it may be a damaged TFRecord file."""
    name = format_of(start)
    if name in _ADVICE:
        return called(name), _ADVICE[name]
    text = start.decode("utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    if len(start) < 3 or not "".join(text.split()).isprintable() or 10 * text.count("\ufffd") > len(text):
        return None
    if text.lstrip().startswith("<"):
        return "an HTML or XML page", "The download probably failed: fetch it again."
    return "a text file", f"If it is CSV or JSON Lines, {_CONVERT}"
