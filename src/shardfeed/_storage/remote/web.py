"""Web servers, which can only be read. One may list nothing, and refuse a file rather than say it is absent."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import quote, unquote, urljoin, urlsplit

from ..._base.errors import SourceError, listing, warn
from ..._base.units import MiB
from ..files import MANIFEST, File, join
from .backend import Backend
from .connection import Connection
from .failures import Failure, refusal
from .ranges import (
    Entry,
    checked_body,
    exact_url,
    first_bytes,
    new_session,
    plain_etag,
    range_headers,
    total_size,
)
from .runtime import together, wait_for
from .store import RemoteStore

_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)
_LARGEST_INDEX_PAGE = 256 * MiB
_PEEK_BYTES = 64


def _version(headers: Mapping[str, str]) -> str:
    return plain_etag(headers.get("etag")) or headers.get("last-modified", "")


class Web(Backend):
    """Its options are those of fsspec's HTTP file system, which itself checks no range and no version."""

    async def connect(self) -> None:
        from fsspec.implementations.http import HTTPFileSystem

        async def get_client(loop: object = None, **options: Any) -> Any:
            return new_session(**options)

        self.fs = HTTPFileSystem(**{"get_client": get_client} | self.options | {"asynchronous": True})
        self._session = await self.fs.set_session()
        self._arguments = dict(self.fs.kwargs)
        self._headers = dict(self._arguments.pop("headers", None) or {})

    async def close(self) -> None:
        await self._session.close()

    def _get(self, url: str, headers: dict[str, str]) -> Any:
        exact = exact_url(quote(url, safe="%/:?=&@[]+,;!$'()*~"))
        return self._session.get(exact, headers=self._headers | headers, **self._arguments)

    async def stat(self, url: str) -> Entry | None:
        # Not HEAD, which a URL that was signed for GET does not allow.
        async with self._get(url, range_headers(0, _PEEK_BYTES)) as reply:
            if reply.status in (404, 410) or (reply.status < 400 and reply.url.path.endswith("/")):
                return None
            size = total_size(reply.status, reply.headers)
            if reply.status == 416:
                return Entry(size or 0, _version(reply.headers))
            if reply.status not in (200, 206):
                failure = refusal(reply.status, reply.headers)
                failure.withheld = not failure.transient
                raise failure
            # A folder's index, or the page that some servers give for every path. Some call any file HTML.
            start = await first_bytes(reply.content, _PEEK_BYTES)
            if reply.content_type == "text/html" and b"<" in start and b"\0" not in start:
                return None
            if size is None:
                raise Failure(
                    "the server ignores the Range header and gives no size. Download the data first"
                )
            return Entry(size, _version(reply.headers))

    async def read(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        async with self._get(url, range_headers(offset, length)) as reply:
            return await checked_body(reply, _version(reply.headers), entry, offset, length)

    async def listing(self, folder: str, deep: bool) -> dict[str, Entry | None]:
        """The names that a folder's index page links to. It gives no sizes."""
        async with self._get(folder, {"Accept": "text/html", "Accept-Encoding": "identity"}) as reply:
            if (failure := refusal(reply.status, reply.headers)).transient:
                raise failure
            if reply.status != 200 or reply.content_type != "text/html":
                return {}
            text = (await first_bytes(reply.content, _LARGEST_INDEX_PAGE)).decode(errors="replace")
            base = str(reply.url.with_query(None).with_user(None))
        here = urlsplit(base)
        prefix = unquote(here.path).rstrip("/") + "/"
        targets = (urlsplit(urljoin(base, html.unescape("".join(link)))) for link in _LINK.findall(text))
        names = (
            unquote(target.path).removeprefix(prefix) for target in targets if target.netloc == here.netloc
        )
        return {name: None for name in names if re.fullmatch(r"[^/]+/?", name)}


class WebStore(RemoteStore):
    def __init__(self, connection: Connection, given: str, query: str) -> None:
        super().__init__(connection, given)
        self._query = query

    def _url(self, path: str) -> str:
        """A signature is for the path that it came with and what lies under it, not for its siblings."""
        covered = f"{path}/".startswith(f"{self._given}/") or "*" in self._given
        return f"{path}?{self._query}" if self._query and covered else path

    def _child(self, folder: str, name: str) -> str:
        return join(folder, name.replace("%", "%25").replace("?", "%3F").replace("#", "%23"))

    def list(self, folder: str, recursive: bool = False) -> dict[str, File] | None:
        names = [name for name in wait_for(self._entries(folder, recursive)) if not name.endswith("/")]
        if not names or (MANIFEST not in names and self.file(join(folder, MANIFEST)) is not None):
            return None  # Whatever page the folder has, it is not a listing.
        # A listed file that is refused is an error: leaving it out would drop its records.
        files = wait_for(together(self._file, [self._child(folder, name) for name in names]))
        found = {name: file for name, file in zip(names, files, strict=True) if file is not None}
        if lost := [name for name in names if name not in found and not name.endswith((".html", ".htm"))]:
            warn(f"The page at {folder} links to {listing(lost, 3)}, but the server has no such file.")
        return found

    def _refuse(self, path: str, *_: object, **__: object) -> NoReturn:
        advice = "Write to a local folder, or to an s3:// or gs:// URL."
        raise SourceError(f"Cannot write to {path}: a web server can only be read.", advice)

    create = move = delete = delete_folder = lock = _refuse  # type: ignore[assignment]
