"""One ranged GET, and the checks that its reply is the right bytes of the right version."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..._base.units import MiB
from .backend import Changed, Entry, Failure, refusal, timeout_seconds

_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+|\*)")


def session_options() -> dict[str, Any]:
    """For an `aiohttp.ClientSession` that reads ranges."""
    import aiohttp

    silence = timeout_seconds()
    return {
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=silence, sock_read=silence),
        "auto_decompress": False,  # Offsets count the stored bytes.
        "read_bufsize": 4 * MiB,
        "requote_redirect_url": False,  # That would break a signature.
    }


def new_session(**options: Any) -> Any:
    import aiohttp

    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=0)  # The runtime sets the limit.
    return aiohttp.ClientSession(**session_options() | options)


def range_headers(offset: int, length: int) -> dict[str, str]:
    return {"Range": f"bytes={offset}-{offset + length - 1}", "Accept-Encoding": "identity"}


def plain_etag(etag: str | None) -> str:
    """Listings and replies differ in how they quote it."""
    return (etag or "").removeprefix("W/").strip('"')


def total_size(status: int, headers: Mapping[str, str]) -> int | None:
    """The size of the whole object, if the reply says."""
    text = headers.get("content-length" if status == 200 else "content-range", "").rpartition("/")[2]
    return int(text) if text.isdecimal() else None


def check_reply(status: int, headers: Mapping[str, str], version: str, entry: Entry, offset: int) -> None:
    if status in (404, 410, 412, 416):
        raise Changed
    if status not in (200, 206):
        raise refusal(status, retry_after=headers.get("retry-after", ""))
    if version and entry.version and version != entry.version:
        raise Changed
    sent = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
    if total_size(206 if sent else status, headers) not in (None, entry.size):
        raise Changed
    if sent is None and status == 200:
        if offset > 0:
            raise Failure(
                "the server ignores the Range header, and sends the whole file for every read. "
                "Use a server that supports ranges, or download the data first"
            )
    elif sent is None or int(sent[1]) != offset:
        raise Failure(f"asked for the bytes from {offset:,}, the server sent another range", transient=True)


async def body(reply: Any, length: int) -> bytes:
    """The first `length` bytes of an aiohttp reply, however much more the server means to send."""
    if reply.content_length == length:
        whole: bytes = await reply.content.read()
        return whole
    pieces = []
    while length and (piece := await reply.content.read(length)):
        pieces.append(piece)
        length -= len(piece)
    return b"".join(pieces)
