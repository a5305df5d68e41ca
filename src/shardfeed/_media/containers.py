"""Checks that a sound file is whole. libsndfile does not: it takes most cut files for shorter ones.

It also stops where a header says, though recorders that stream leave those blank, and though one file may follow
another. So each container is walked here, and handed on as files whose headers are true.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

from . import mp3
from .samples import CUT_SHORT, BadSound

ByteOrder = Literal["little", "big"]

# A writer that cannot seek back states about the most that 31 or 32 bits hold.
_LEAST_PLACEHOLDER = 2**31 - 2**24
_OGG_HEADER_BYTES = 27
_FIRST_PAGE, _LAST_PAGE = 2, 4  # These are flags of an Ogg page.


def whole_streams(data: bytes) -> list[bytes]:
    """Return the files from which libsndfile will read all of this one's sound, in order, or raise `BadSound`."""
    kind = data[:4]
    if kind == b"OggS":
        return list(_ogg_streams(data))
    if kind in (b"RIFF", b"RIFX"):
        return [_with_true_size(data, b"data", "little" if kind == b"RIFF" else "big")]
    if kind == b"FORM":
        return [_with_true_size(data, b"SSND", "big")]
    if _stated_bytes(data) > len(data):
        raise BadSound(CUT_SHORT)
    return mp3.whole_streams(data) if mp3.is_mp3(data) else [data]


def _number(data: bytes, start: int, size: int, order: ByteOrder) -> int:
    return int.from_bytes(data[start : start + size], order)


def _with_true_size(data: bytes, samples: bytes, order: ByteOrder) -> bytes:
    """Check a WAV or AIFF file, and fill in the size of the chunk named `samples` if that was left blank.

    The file begins with a name, its size and a type. Each chunk then has a name, its size, and a body that is
    padded to an even length. Every one of those fields is 4 bytes.
    """
    at = 12
    while at + 8 <= len(data) and data[at : at + 4] != samples:
        size = _number(data, at + 4, 4, order)
        at += 8 + size + size % 2
    start = at + 8
    file_size = 8 + _number(data, 4, 4, order)
    if start > len(data):
        if len(data) < file_size < _LEAST_PLACEHOLDER:
            raise BadSound(CUT_SHORT)
        return data
    stated = _number(data, at + 4, 4, order)
    left = len(data) - start
    # Some writers count the header among the samples, or give both the size of the file.
    if (
        left < stated < _LEAST_PLACEHOLDER
        and file_size > len(data)
        and {stated, file_size - 8} != {len(data)}
    ):
        raise BadSound(CUT_SHORT)
    if stated == 0 and not _is_chunk(data, start, order):
        return data[: at + 4] + left.to_bytes(4, order) + data[start:]
    return data


def _is_chunk(data: bytes, at: int, order: ByteOrder) -> bool:
    is_named = re.fullmatch(rb"[\w ]{4}", data[at : at + 4]) is not None
    return is_named and at + 8 + _number(data, at + 4, 4, order) <= len(data)


def _stated_bytes(data: bytes) -> int:
    """Return how long an RF64, Wave64, AU or NIST file says that it is, or 0 for any other."""
    if data.startswith(b"RF64"):
        return _number(data, 20, 8, "little") + 8
    if data.startswith(b"riff"):
        return _number(data, 16, 8, "little")
    if data.startswith(b".snd"):
        size = _number(data, 8, 4, "big")
        return _number(data, 4, 4, "big") + size if size < _LEAST_PLACEHOLDER else 0
    if header := re.match(rb"NIST_1A\n *(\d{1,9})\n", data):
        fields = dict(re.findall(rb"(\w+) -i (\d{1,18})", data[: int(header[1])]))
        frames = int(fields.get(b"sample_count", 0))
        width = int(fields.get(b"sample_n_bytes", 1))
        return int(header[1]) + frames * width * int(fields.get(b"channel_count", 1))
    return 0


def _ogg_streams(data: bytes) -> Iterator[bytes]:
    """Yield each of the files chained in an Ogg file. A stream's last page is marked, so any cut shows."""
    start = at = 0
    unended: set[bytes] = set()
    while at >= 0:
        lengths = at + _OGG_HEADER_BYTES
        if lengths > len(data):
            raise BadSound(CUT_SHORT)
        flags = data[at + 5]
        serial = data[at + 14 : at + 18]
        count = data[lengths - 1]  # The header ends with how many segment lengths follow it.
        end = lengths + count + sum(data[lengths : lengths + count])
        if end > len(data):
            raise BadSound(CUT_SHORT)
        if flags & _FIRST_PAGE:
            unended.add(serial)
        if flags & _LAST_PAGE and serial in unended:
            unended.remove(serial)
            if not unended:
                yield data[start:end]
        at = data.find(b"OggS", end)
        start = start if unended else at
    if unended:
        raise BadSound(CUT_SHORT)
