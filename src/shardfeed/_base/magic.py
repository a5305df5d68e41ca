"""Tells a file's format by its first bytes."""

from __future__ import annotations

import re

MAGIC_BYTES = 32  # Enough for every format but tar, whose mark ends at byte 262.

# Each format's pattern, and what a message calls such a file. Pictures go by Pillow's names.
_FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", "a JPEG image"),
    "PNG": (rb"\x89PNG\r\n\x1a\n", "a PNG image"),
    "GIF": (rb"GIF8[79]a", "a GIF image"),
    "BMP": (rb"BM.{8}..\0\0.\0", "a BMP image"),
    "WEBP": (rb"RIFF....WEBP", "a WebP image"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "a TIFF image"),
    "PPM": (rb"P[1-6]\s+[#0-9]", "a PPM image"),
    "JPEG2000": (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "a JPEG 2000 image"),
    "AVIF": (rb"....ftypavi[fs]", "an AVIF image"),
    "HEIF": (rb"....ftyp(?:he[iv][cxms]|m[is]f1)", "a HEIF image"),
    "wav": (rb"RIFF....WAVE", "a WAV file"),
    "flac": (rb"fLaC", "a FLAC file"),
    "ogg": (rb"OggS", "an Ogg file"),
    "gzip": (rb"\x1f\x8b\x08", "compressed with gzip"),
    "bz2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P)", "compressed with bzip2"),
    "xz": (rb"\xfd7zXZ\0", "compressed with xz"),
    "zstd": (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard"),
    "lz4": (rb"\x04\x22\x4d\x18", "compressed with LZ4"),
    "snappy": (rb"\xff\x06\0\0sNaPpY", "compressed with Snappy"),
    "zip": (rb"PK\x03\x04|PK\x05\x06", "a zip archive or NumPy .npz file"),
    "npy": (rb"\x93NUMPY", "a NumPy .npy file"),
    "parquet": (rb"PAR1", "a Parquet file"),
    "arrow": (rb"ARROW1\0\0", "an Arrow file"),
    # A stream has no magic, but starts with a continuation mark and the size of its schema.
    "arrow_stream": (rb"\xff{4}...\0.\0\0\0", "an Arrow stream"),
    "hdf5": (rb"\x89HDF", "an HDF5 file"),
    "sqlite": (rb"SQLite format", "an SQLite database"),
    "riegeli": (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "a Riegeli or ArrayRecord file"),
    "lfs": (rb"version https://git-lfs", "a Git LFS pointer"),
    "tar": (rb".{257}ustar", "a tar archive"),
}
PICTURES = frozenset(name for name in _FORMATS if name.isupper())
SOUNDS = frozenset({"wav", "flac", "ogg"})
COMPRESSIONS = frozenset({"gzip", "bz2", "xz", "zstd", "lz4", "snappy"})

# This pattern is not compiled until it is used, since most programs never ask.
_ANY = b"|".join(b"(?P<%b>%b)" % (name.encode(), pattern) for name, (pattern, _) in _FORMATS.items())


def format_of(start: bytes | bytearray | memoryview) -> str | None:
    """Return the format that these bytes announce, or None.

    A plain TFRecord file has no magic, and can look like any.
    """
    found = re.match(_ANY, start, re.DOTALL)
    return found.lastgroup if found else None


def called(name: str) -> str:
    """Return a format's name in words that can follow "the file is"."""
    return _FORMATS[name][1]
