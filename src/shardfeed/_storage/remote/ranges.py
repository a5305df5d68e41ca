"""One ranged GET, and the checks that its reply is the right bytes of the right version."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._base.units import MiB
from .failures import Changed, Failure, refusal, timeout_seconds

_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+|\*)")


class ObjectVersion(NamedTuple):
    """One version of an object."""

    size: int
    version: str  # Its ETag, generation or time. Empty if the store gives none.


def new_session(**options: Any) -> Any:
    import aiohttp

    silence = timeout_seconds()
    ours = {
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=silence, sock_read=silence),
        "auto_decompress": False,  # Offsets count the stored bytes.
        "read_bufsize": 4 * MiB,
        "requote_redirect_url": False,  # That would break a signature.
    }
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=0)  # The runtime sets the limit.
    return aiohttp.ClientSession(**ours | options)


def exact_url(text: str) -> Any:
    """Return a URL whose escapes stay as they are. Otherwise a signature would no longer match."""
    import yarl

    return yarl.URL(text, encoded=True)


def range_headers(offset: int, length: int) -> dict[str, str]:
    return {"Range": f"bytes={offset}-{offset + length - 1}", "Accept-Encoding": "identity"}


def plain_etag(etag: str | None) -> str:
    """Return an ETag without its quoting, in which listings and replies differ."""
    return (etag or "").removeprefix("W/").strip('"')


def total_size(status: int, headers: Mapping[str, str]) -> int | None:
    """Return the size of the whole object, if the reply says."""
    whole = status == 200 and "content-range" not in headers
    text = headers.get("content-length" if whole else "content-range", "").rpartition("/")[2]
    return int(text) if text.isdecimal() else None


def check_reply(
    status: int, headers: Mapping[str, str], version: str, entry: ObjectVersion, offset: int
) -> None:
    """Raise `Changed` or `Failure`, unless a reply brings the bytes from `offset` of the version in `entry`."""
    if status in (404, 410, 412, 416):
        raise Changed
    if status not in (200, 206):
        raise refusal(status, headers)
    other_version = version and entry.version not in ("", version)
    if other_version or total_size(status, headers) not in (None, entry.size):
        raise Changed
    sent = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
    if sent is None and status == 200:
        if offset > 0:
            raise Failure(
                "the server ignores the Range header, and sends the whole file for every read. "
                "Use a server that supports ranges, or download the data first"
            )
    elif sent is None or int(sent[1]) != offset:
        raise Failure(f"asked for the bytes from {offset:,}, the server sent another range", transient=True)


async def first_bytes(stream: Any, length: int) -> bytes:
    """Read the start of a reply, however much more the server means to send."""
    pieces = []
    while length and (piece := await stream.read(length)):
        pieces.append(piece)
        length -= len(piece)
    return b"".join(pieces)


async def checked_body(reply: Any, version: str, entry: ObjectVersion, offset: int, length: int) -> bytes:
    """Check a reply of aiohttp's that claims to be of `version`, and read its range."""
    check_reply(reply.status, reply.headers, version, entry, offset)
    if reply.content_length != length:
        return await first_bytes(reply.content, length)
    whole: bytes = await reply.content.read()
    return whole
