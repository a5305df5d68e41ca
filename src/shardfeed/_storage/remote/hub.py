"""The Hugging Face Hub, which allows few calls. Its file system lists, and ranges come from where it points."""

from __future__ import annotations

import re
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from .backend import Backend
from .ranges import ObjectVersion, exact_url, plain_etag
from .web import Web


class _Downloads(Web):
    """Downloads the Hub's files. Only the Hub's own replies name a version: a redirect's target holds no other."""

    site: Any  # The Hub's origin.

    def version_of(self, reply: Any) -> str:
        if reply.url.origin() != self.site or reply.history:
            return ""
        return self.version_in_redirect(reply) or _content_hash(reply.headers.get("etag"))

    def version_in_redirect(self, reply: Any) -> str:
        return _content_hash(reply.headers.get("x-linked-etag"))


def _content_hash(etag: str | None) -> str:
    return plain_etag(etag) if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", plain_etag(etag)) else ""


class Hub(Backend):
    """The client for hf:// URLs."""

    flat = keeps_listings = True

    async def connect(self) -> None:
        from huggingface_hub.utils import build_hf_headers

        await super().connect()
        site = urlsplit(self.fs.endpoint)
        self.endpoint = "" if site.hostname == "huggingface.co" else f"{site.hostname} {site.port}"
        proxy = (
            None if urllib.request.proxy_bypass(site.netloc) else urllib.request.getproxies().get(site.scheme)
        )
        self._web = _Downloads({"headers": build_hf_headers(token=self.fs.token), "proxy": proxy})
        self._addresses: dict[str, str] = {}
        await self._web.connect()
        self._web.site = exact_url(self.fs.endpoint).origin()
        self._web.redirecting.add(self._web.site)

    async def close(self) -> None:
        await self._web.close()

    def entry_of(self, info: dict[str, Any]) -> ObjectVersion | None:
        large = info.get("lfs")
        return super().entry_of(info | {"etag": large["sha256"] if large else info.get("blob_id")})

    async def read(self, url: str, entry: ObjectVersion, offset: int, length: int) -> bytes:
        if url not in self._addresses:
            self._addresses[url] = await self.call("url", url)
        return await self._web.read(self._addresses[url], entry, offset, length)
