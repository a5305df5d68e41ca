"""The Hugging Face Hub, which allows few calls. Its file system lists, and ranges come from where it points."""

from __future__ import annotations

import re
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from .backend import Backend
from .ranges import Entry, plain_etag
from .web import Web


class _Downloads(Web):
    def version_of(self, reply: Any, direct: bool) -> str:
        """Only the Hub's own reply names the content. The place that it redirects to holds no other."""
        headers = (*reply.history, reply)[0].headers
        etag = "" if direct else plain_etag(headers.get("x-linked-etag") or headers.get("etag"))
        return etag if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", etag) else ""


class Hub(Backend):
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
        self._web.redirecting.add(site.netloc)

    async def close(self) -> None:
        await self._web.close()

    def entry_of(self, info: dict[str, Any]) -> Entry | None:
        large = info.get("lfs")
        return super().entry_of(info | {"etag": large["sha256"] if large else info.get("blob_id")})

    async def read(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        if url not in self._addresses:
            self._addresses[url] = await self.call("url", url)
        return await self._web.read(self._addresses[url], entry, offset, length)
