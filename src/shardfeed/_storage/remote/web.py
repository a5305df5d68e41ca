"""Web servers, which can only be read. One may list nothing, and refuse a file rather than say it is absent."""

from __future__ import annotations

import asyncio
import html
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NoReturn
from urllib.parse import quote, unquote, urljoin, urlsplit

from ..._base.errors import SourceError, listing
from ..._base.units import MiB
from ..files import MANIFEST, File, join
from . import ranges
from .backend import Backend
from .connection import Connection
from .failures import Changed, Failure, refusal
from .ranges import Entry
from .runtime import together, wait_for
from .store import RemoteStore

_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)
_LARGEST_INDEX_PAGE = 256 * MiB
_PEEK_BYTES = 64
_FOR_ANY_SITE = {"ssl", "proxy", "proxy_auth", "proxy_headers", "timeout"}


def _version(headers: Mapping[str, str]) -> str:
    return ranges.plain_etag(headers.get("etag")) or headers.get("last-modified", "")


class Web(Backend):
    """Its options are those of fsspec's HTTP file system, which itself checks no range and no version."""

    async def connect(self) -> None:
        from fsspec.implementations.http import HTTPFileSystem

        async def get_client(loop: object = None, **options: Any) -> Any:
            return ranges.new_session(**options)

        self.fs = HTTPFileSystem(**{"get_client": get_client} | self.options | {"asynchronous": True})
        self._session = await self.fs.set_session()
        self._arguments = dict(self.fs.kwargs)
        self._headers = dict(self._arguments.pop("headers", None) or {})
        self.redirecting: set[str] = set()
        self._targets: dict[tuple[str, Entry], Callable[[dict[str, str]], Any] | None] = {}
        self._turns: dict[tuple[str, Entry], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def close(self) -> None:
        await self._session.close()

    def _get(self, url: str, headers: dict[str, str]) -> Any:
        exact = ranges.exact_url(quote(url, safe="%/:?=&@[]+,;!$'()*~"))
        return self._session.get(exact, headers=self._headers | headers, **self._arguments)

    async def stat(self, url: str) -> Entry | None:
        # Not HEAD, which a URL that was signed for GET does not allow.
        async with self._get(url, ranges.range_headers(0, _PEEK_BYTES)) as reply:
            if reply.status in (404, 410) or (reply.status < 400 and reply.url.path.endswith("/")):
                return None
            size = ranges.total_size(reply.status, reply.headers)
            if reply.status == 416:
                return Entry(size or 0, _version(reply.headers))
            if reply.status not in (200, 206):
                failure = refusal(reply.status, reply.headers)
                failure.withheld = not failure.transient or reply.status == 401
                raise failure
            # A folder's index, or the page that some servers give for every path. Some call any file HTML.
            start = await ranges.first_bytes(reply.content, _PEEK_BYTES)
            if reply.content_type == "text/html" and b"<" in start and b"\0" not in start:
                return None
            if size is None:
                raise Failure(
                    "the server ignores the Range header and gives no size. Download the data first"
                )
            self._note_target(url, entry := Entry(size, _version(reply.headers)), reply)
            return entry

    def version_of(self, reply: Any, direct: bool) -> str:
        return _version(reply.headers)

    async def read(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        """A redirect is followed once, and its target asked directly for as long as that works."""
        key, headers = (url, entry), ranges.range_headers(offset, length)
        while True:
            # On a server that is known to redirect, a file's other reads wait for the first one's answer.
            if key not in self._targets and urlsplit(url).netloc in self.redirecting:
                async with self._turns[key]:
                    if key not in self._targets:
                        return await self._read_and_follow(url, entry, offset, length)
            if (target := self._targets.get(key)) is None:
                return await self._read_and_follow(url, entry, offset, length)
            try:
                async with target(headers) as reply:
                    return await ranges.checked_body(
                        reply, self.version_of(reply, True), entry, offset, length
                    )
            except (Changed, Failure, OSError) as error:  # Its signature has run out, say.
                if isinstance(error, Failure) and error.transient and error.status != 401:
                    raise
            if self._targets.get(key) is target:
                del self._targets[key]

    async def _read_and_follow(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        async with self._get(url, ranges.range_headers(offset, length)) as reply:
            data = await ranges.checked_body(reply, self.version_of(reply, False), entry, offset, length)
        self._note_target(url, entry, reply)
        return data

    def _note_target(self, url: str, entry: Entry, reply: Any) -> None:
        if urlsplit(url).netloc in self.redirecting:
            self._targets[url, entry] = None
        # aiohttp has left out of the last request what another site must not see. A session's would return.
        if reply.history and not (self._session.auth or self._session.headers):
            self.redirecting.add(urlsplit(url).netloc)
            sent = {
                name: value for name, value in self._headers.items() if name in reply.request_info.headers
            }
            arguments = {name: self._arguments[name] for name in _FOR_ANY_SITE & self._arguments.keys()}
            address = reply.url
            self._targets[url, entry] = lambda headers: self._session.get(
                address, headers=sent | headers, **arguments
            )

    async def listing(self, folder: str, deep: bool) -> dict[str, Entry | None]:
        """The names that a folder's index page links to. It gives no sizes."""
        async with self._get(folder, {"Accept": "text/html", "Accept-Encoding": "identity"}) as reply:
            if (failure := refusal(reply.status, reply.headers)).transient:
                failure.withheld = reply.status == 401
                raise failure
            if reply.status != 200 or reply.content_type != "text/html":
                return {}
            page = await ranges.first_bytes(reply.content, _LARGEST_INDEX_PAGE + 1)
            if len(page) > _LARGEST_INDEX_PAGE:
                raise Failure("its page is over 256 MiB, which is the limit. Pass a list of the files' URLs")
            base = str(reply.url.with_query(None).with_user(None))
        here, links = urlsplit(base), _LINK.findall(page.decode(errors="replace"))
        prefix = unquote(here.path).rstrip("/") + "/"
        targets = (urlsplit(urljoin(base, html.unescape("".join(link)))) for link in links)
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

    def _listed(self, folder: str, entries: dict[str, File | None]) -> dict[str, File] | None:
        names = [name for name in entries if not name.endswith("/")]
        if not names or (MANIFEST not in names and self.file(join(folder, MANIFEST)) is not None):
            return None  # Whatever page the folder has, it is not a listing.
        # A listed file that is refused is an error: leaving it out would drop its records.
        files = wait_for(together(self._file, [self._child(folder, name) for name in names]))
        found = {name: file for name, file in zip(names, files, strict=True) if file is not None}
        lost = [name for name in names if name not in found and not name.endswith((".html", ".htm"))]
        if (
            lost and MANIFEST not in found
        ):  # A manifest tells what is missing, and how many records that held.
            problem = f"The page at {folder} links to {listing(lost, 3)}, but the server has no such file."
            raise SourceError(problem, "To read only what is there, pass a list of the files' URLs.")
        return found

    def _refuse(self, path: str, *_: object, **__: object) -> NoReturn:
        advice = "Write to a local folder, or to an s3:// or gs:// URL."
        raise SourceError(f"Cannot write to {path}: a web server can only be read.", advice)

    create = move = delete = delete_folder = lock = _refuse  # type: ignore[assignment]
