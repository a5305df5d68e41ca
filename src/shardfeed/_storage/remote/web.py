"""Web servers, which can only be read. Options are those of fsspec's HTTP file system."""

from __future__ import annotations

import html
import re
from typing import Any, NoReturn
from urllib.parse import quote, unquote, urljoin, urlsplit

from ..._base.units import MiB
from .backend import Backend, Entry, Failure, Withheld, refusal
from .ranges import body, check_reply, new_session, plain_etag, range_headers, total_size

_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)
_LARGEST_INDEX_PAGE = 256 * MiB
_PEEK_BYTES = 64
READ_ONLY = "a web server can only be read. Write to a local folder, or to an s3:// or gs:// URL"


def _version(headers: Any) -> str:
    return plain_etag(headers.get("etag")) or headers.get("last-modified", "")


def _is_page(reply: Any, start: bytes) -> bool:
    """A folder's index, or the page that some servers give for every path. Some call any file HTML."""
    return bool(reply.content_type == "text/html") and b"<" in start and b"\0" not in start


class Web(Backend):
    async def connect(self) -> None:
        from fsspec.implementations.http import HTTPFileSystem

        async def get_client(loop: Any = None, **options: Any) -> Any:
            return new_session(**options)

        fixed = {"asynchronous": True, "skip_instance_cache": True}
        fs = HTTPFileSystem(**{"get_client": get_client} | self.options | fixed)
        self._session = await fs.set_session()
        self._arguments = dict(fs.kwargs)
        self._headers = dict(self._arguments.pop("headers", None) or {})

    async def close(self) -> None:
        await self._session.close()

    def _get(self, url: str, headers: dict[str, str]) -> Any:
        import yarl

        # What is already escaped stays as it is, or a signature would no longer match.
        exact = yarl.URL(quote(url, safe="%/:?=&@[]+,;!$'()*~"), encoded=True)
        return self._session.get(exact, headers=self._headers | headers, **self._arguments)

    async def stat(self, url: str) -> Entry | None:
        # Not HEAD, which a URL that was signed for GET does not allow.
        async with self._get(url, range_headers(0, _PEEK_BYTES)) as reply:
            if reply.status in (404, 410) or (reply.status < 400 and reply.url.path.endswith("/")):
                return None
            if reply.status == 416:
                return Entry(total_size(416, reply.headers) or 0, _version(reply.headers))
            if reply.status not in (200, 206):
                failure = refusal(reply.status, retry_after=reply.headers.get("retry-after", ""))
                raise failure if failure.transient else Withheld(failure.problem, status=reply.status)
            if _is_page(reply, await body(reply, _PEEK_BYTES)):
                return None
            size = total_size(206 if "content-range" in reply.headers else reply.status, reply.headers)
            if size is None:
                raise Failure(
                    "the server ignores the Range header and gives no size. Download the data first"
                )
            return Entry(size, _version(reply.headers))

    async def read(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        async with self._get(url, range_headers(offset, length)) as reply:
            check_reply(reply.status, reply.headers, _version(reply.headers), entry, offset)
            return await body(reply, length)

    async def page(self, folder: str, recursive: bool, start: str) -> tuple[dict[str, Entry | None], str]:
        """The names that a folder's index page links to. It gives no sizes, and goes one level deep."""
        async with self._get(folder, {"Accept": "text/html", "Accept-Encoding": "identity"}) as reply:
            if reply.status != 200:
                failure = refusal(reply.status, retry_after=reply.headers.get("retry-after", ""))
                if failure.transient:
                    raise failure
            if reply.status != 200 or reply.content_type != "text/html":
                return {}, ""
            text = (await body(reply, _LARGEST_INDEX_PAGE)).decode(errors="replace")
            base = str(reply.url.with_query(None).with_user(None))
        here = urlsplit(base)
        prefix = unquote(here.path).rstrip("/") + "/"
        found: dict[str, Entry | None] = {}
        for link in _LINK.findall(text):
            target = urlsplit(urljoin(base, html.unescape("".join(link))))
            name = unquote(target.path).removeprefix(prefix)
            if target.netloc == here.netloc and re.fullmatch(r"[^/]+/?", name):
                found[name] = None
        return found, ""

    async def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Failure(READ_ONLY)

    put = upload = copy = delete = _refuse
