"""Web servers, which can only be read. One may list nothing, and refuse a file rather than say it is absent."""

from __future__ import annotations

import asyncio
import html
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote, unquote, urlencode, urljoin, urlsplit

from ..._base.errors import SourceError, listing
from ..._base.units import MiB
from ..files import MANIFEST, File, join
from . import ranges
from .backend import Backend
from .failures import Changed, Failure, refusal
from .ranges import ObjectVersion
from .runtime import together, wait_for
from .secrets import query_digest
from .store import RemoteStore

_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)
_LARGEST_INDEX_PAGE = 256 * MiB
_PEEK_BYTES = 64
_FOR_ANY_SITE = {"ssl", "proxy", "proxy_auth", "proxy_headers", "timeout"}
_FOR_ONE_SITE = {"authorization", "cookie", "proxy-authorization"}  # Headers that a redirect leaves behind.
_REDIRECTS = 301, 302, 303, 307, 308
_MOST_REDIRECTS = 10


class _Endpoint(NamedTuple):
    """A place to ask for a file, and what to send there."""

    address: Any  # A URL of yarl's.
    headers: dict[str, str]
    arguments: dict[str, Any]

    def redirected(self, location: str) -> _Endpoint:
        """Return what aiohttp would ask for next, after this redirect. Another site gets no credentials."""
        address = self.address.join(ranges.exact_url(location))
        if address.origin() == self.address.origin():
            return _Endpoint(
                address, self.headers, {n: v for n, v in self.arguments.items() if n != "params"}
            )
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _FOR_ONE_SITE}
        return _Endpoint(address, headers, {n: v for n, v in self.arguments.items() if n in _FOR_ANY_SITE})


def _version(headers: Mapping[str, str]) -> str:
    return ranges.plain_etag(headers.get("etag")) or headers.get("last-modified", "")


class Web(Backend):
    """The client for web servers.

    Its options are those of fsspec's HTTP file system, which itself checks no range and no version.
    """

    async def connect(self) -> None:
        from fsspec.implementations.http import HTTPFileSystem

        async def get_client(loop: object = None, **options: Any) -> Any:
            return ranges.new_session(**options)

        self.fs = HTTPFileSystem(**{"get_client": get_client} | self.options | {"asynchronous": True})
        self._session = await self.fs.set_session()
        self._arguments = dict(self.fs.kwargs)
        self._headers = dict(self._arguments.pop("headers", None) or {})
        if params := self._arguments.get("params"):  # They are part of every URL.
            self.endpoint = query_digest(params if isinstance(params, str) else urlencode(params, doseq=True))
        self.redirecting: set[Any] = set()  # The origins that have been seen to redirect.
        self._targets: dict[tuple[str, ObjectVersion], _Endpoint | None] = {}
        self._turns: dict[tuple[str, ObjectVersion], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def close(self) -> None:
        await self._session.close()

    def _start(self, url: str) -> _Endpoint:
        address = ranges.exact_url(quote(url, safe="%/:?=&@[]+,;!$'()*~"))
        return _Endpoint(address, self._headers, self._arguments)

    def _get(self, target: _Endpoint, headers: dict[str, str], **options: Any) -> Any:
        return self._session.get(
            target.address, headers=target.headers | headers, **target.arguments | options
        )

    async def stat(self, url: str) -> ObjectVersion | None:
        # This is a GET, since a URL that was signed for GET does not allow HEAD.
        async with self._get(self._start(url), ranges.range_headers(0, _PEEK_BYTES)) as reply:
            if reply.status in (404, 410) or (reply.status < 400 and reply.url.path.endswith("/")):
                return None
            size = ranges.total_size(reply.status, reply.headers)
            if reply.status == 416:
                return ObjectVersion(size or 0, _version(reply.headers))
            if reply.status not in (200, 206):
                failure = refusal(reply.status, reply.headers)
                failure.withheld = not failure.transient or reply.status == 401
                raise failure
            # A page is a folder's index, or what some servers give for every path. But some call any file HTML.
            start = await ranges.first_bytes(reply.content, _PEEK_BYTES)
            if reply.content_type == "text/html" and b"<" in start and b"\0" not in start:
                return None
            if size is None:
                raise Failure(
                    "the server ignores the Range header and gives no size. Download the data first"
                )
            self._note_redirects(reply)
            return ObjectVersion(size, _version(reply.headers))

    def version_of(self, reply: Any) -> str:
        """Return what the reply that brings a file's bytes says of its version."""
        return _version(reply.headers)

    def version_in_redirect(self, reply: Any) -> str:
        """Return what a redirect says of the file's version. Its own ETag is seldom the file's, so that is nothing."""
        return ""

    async def read(self, url: str, entry: ObjectVersion, offset: int, length: int) -> bytes:
        """Read a range. A redirect is resolved once, and its target is asked directly for as long as that works."""
        for _ in range(2):  # The first target may be old, and its signature have run out.
            target = await self._target(url, entry)
            if target is None:
                break
            try:
                return await self._read_from(target, entry, offset, length)
            except (Changed, Failure, OSError) as error:
                if isinstance(error, Failure) and error.transient and error.status != 401:
                    raise
            if self._targets.get((url, entry)) is target:
                del self._targets[url, entry]
        return await self._read_from(self._start(url), entry, offset, length)

    async def _read_from(self, target: _Endpoint, entry: ObjectVersion, offset: int, length: int) -> bytes:
        async with self._get(target, ranges.range_headers(offset, length)) as reply:
            for redirect in reply.history:
                self._expect_version(redirect, entry)
            data = await ranges.checked_body(reply, self.version_of(reply), entry, offset, length)
        self._note_redirects(reply)
        return data

    def _expect_version(self, redirect: Any, entry: ObjectVersion) -> None:
        if entry.version and self.version_in_redirect(redirect) not in ("", entry.version):
            raise Changed

    def _note_redirects(self, reply: Any) -> None:
        # What a session sends by itself would reach a target too, where aiohttp's own redirects leave it out.
        if self._session.auth or self._session.headers:
            return
        if new := {redirect.url.origin() for redirect in reply.history} - self.redirecting:
            self.redirecting |= new
            self._targets.clear()  # They may have stopped short, at one of these.

    async def _target(self, url: str, entry: ObjectVersion) -> _Endpoint | None:
        """Return where a file is redirected to, if anywhere. Its other reads wait for the first one's answer."""
        key = url, entry
        if key not in self._targets:
            if not self.redirecting or self._start(url).address.origin() not in self.redirecting:
                return None
            async with self._turns[key]:
                if key not in self._targets:
                    self._targets[key] = await self._resolve(url, entry)
        return self._targets[key]

    async def _resolve(self, url: str, entry: ObjectVersion) -> _Endpoint | None:
        """Follow a file's redirects. No Range is sent, since the Hub would sign its redirect for that range alone."""
        target = start = self._start(url)
        for _ in range(_MOST_REDIRECTS):
            if target.address.origin() not in self.redirecting:
                break
            async with self._get(target, {"Accept-Encoding": "identity"}, allow_redirects=False) as reply:
                if reply.status >= 400:
                    failure = refusal(reply.status, reply.headers)
                    if failure.transient:
                        raise failure
                if reply.status not in _REDIRECTS or "location" not in reply.headers:
                    break  # Leaving the reply unread hangs up, so the file is not downloaded.
                self._expect_version(reply, entry)
                try:
                    target = target.redirected(reply.headers["location"])
                except ValueError:
                    return None  # Following it in the usual way will tell what is wrong with it.
        return None if target is start else target

    async def listing(self, folder: str, deep: bool) -> dict[str, ObjectVersion | None]:
        """Return the names that a folder's index page links to. It gives no sizes."""
        async with self._get(
            self._start(folder), {"Accept": "text/html", "Accept-Encoding": "identity"}
        ) as reply:
            failure = refusal(reply.status, reply.headers)
            if failure.transient:
                failure.withheld = reply.status == 401
                raise failure
            if reply.status != 200 or reply.content_type != "text/html":
                return {}
            page = await ranges.first_bytes(reply.content, _LARGEST_INDEX_PAGE + 1)
            if len(page) > _LARGEST_INDEX_PAGE:
                raise Failure("its page is over 256 MiB, which is the limit. Pass a list of the files' URLs")
            base = str(reply.url.with_query(None).with_user(None))
        here = urlsplit(base)
        links = _LINK.findall(page.decode(errors="replace"))
        prefix = unquote(here.path).rstrip("/") + "/"
        targets = (urlsplit(urljoin(base, html.unescape("".join(link)))) for link in links)
        names = (
            unquote(target.path).removeprefix(prefix) for target in targets if target.netloc == here.netloc
        )
        return {name: None for name in names if re.fullmatch(r"[^/]+/?", name)}


class WebStore(RemoteStore):
    """A web server as a `Store`. It refuses every change."""

    def _url(self, path: str) -> str:
        """Add the query. A signature is for the path that it came with and what lies under it, not for its siblings."""
        covered = f"{path}/".startswith(f"{self._given}/") or "*" in self._given
        query = self._connection.query
        return f"{path}?{query}" if query and covered else path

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
        # Where there is a manifest, that tells what is missing, and how many records it held.
        if lost and MANIFEST not in found:
            problem = f"The page at {folder} links to {listing(lost, 3)}, but the server has no such file."
            raise SourceError(problem, "To read only what is there, pass a list of the files' URLs.")
        return found

    def _refuse(self, path: str, *_: object, **__: object) -> NoReturn:
        advice = "Write to a local folder, or to an s3:// or gs:// URL."
        raise SourceError(f"Cannot write to {path}: a web server can only be read.", advice)

    create = move = delete = delete_folder = lock = _refuse  # type: ignore[assignment]
