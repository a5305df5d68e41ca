"""One process's client for a store: a file system of fsspec's. It tries once; `Connection` retries."""

from __future__ import annotations

import asyncio
import contextlib
import os
from datetime import datetime
from typing import Any

from ..local import PARTIAL_PREFIX
from .failures import Changed, Failure, meaning
from .ranges import ObjectVersion, plain_etag

_TIME_FIELDS = "mtime", "last_modified", "LastModified", "modify", "created"
_VERSION_FIELDS = "generation", "etag", "ETag", *_TIME_FIELDS


class Backend:
    """The client for any file system of fsspec's. Subclasses add what one kind of store offers.

    It takes whole URLs, and runs only on the event loop.
    """

    endpoint = ""  # This tells apart stores that use the same URLs.
    flat = (
        False  # It is a bucket: its objects appear whole, and one listing gives all that lie under a prefix.
    )
    keeps_listings = False  # Its calls are rationed, so a listing serves all that was opened before it.
    fs: Any

    def __init__(self, options: dict[str, Any]) -> None:
        self.options: dict[str, Any] = options | {"skip_instance_cache": True}
        self.asked_since = self._listed_since = 0.0  # When the newest of the stores that use it was made.
        self._turn = asyncio.Lock()

    async def connect(self) -> None:
        import fsspec

        options = {name: value for name, value in self.options.items() if name != "url_password"}
        self.fs, _ = await asyncio.to_thread(fsspec.url_to_fs, **options)
        used = self.fs.storage_options  # These include what the URL says.
        self.endpoint = " ".join(str(used[name]) for name in ("host", "port", "account_name") if name in used)

    async def close(self) -> None:
        """Release the client. There is nothing to do here, since fsspec's blocking file systems close themselves."""

    @staticmethod
    def explain(error: Exception) -> Failure:
        """Turn an exception of this store's library into a `Failure`."""
        return meaning(error)

    async def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call one of the file system's methods."""

        def afresh() -> Any:
            if not self.keeps_listings or self._listed_since < self.asked_since:
                self._listed_since = self.asked_since
                self.fs.invalidate_cache()
            return getattr(self.fs, method)(*arguments, **options)

        # Clients such as FTP's hold one conversation at a time.
        async with contextlib.nullcontext() if self.fs.async_impl else self._turn:
            return await asyncio.to_thread(afresh)

    def entry_of(self, info: dict[str, Any]) -> ObjectVersion | None:
        """Return the size and version in one of fsspec's descriptions, or None for a folder."""
        if info["type"] == "directory" or info["name"].endswith("/"):
            return None
        version = next((info[name] for name in _VERSION_FIELDS if info.get(name)), "")
        # Some file systems give a time as a number in listings, and as a datetime elsewhere.
        version = version.timestamp() if isinstance(version, datetime) else version
        return ObjectVersion(int(info["size"]), plain_etag(str(version)))

    async def stat(self, url: str) -> ObjectVersion | None:
        try:
            return self.entry_of(await self.call("info", url))
        except (FileNotFoundError, NotADirectoryError):
            return None

    async def read(self, url: str, entry: ObjectVersion, offset: int, length: int) -> bytes:
        """Read a range that lies inside that version of the object. If it is another now, raise `Changed`."""
        import fsspec

        # fsspec's own `cat_file` opens the file, which would then read 5 MiB ahead.
        plain = type(self.fs).cat_file is fsspec.AbstractFileSystem.cat_file and not self.fs.async_impl
        exact = {"cache_type": "none", "block_size": 4096} if plain else {}
        try:
            data: bytes = await self.call("cat_file", url, start=offset, end=offset + length, **exact)
        except FileNotFoundError:
            raise Changed from None
        if await self.stat(url) != entry:
            raise Changed
        return data

    async def listing(self, folder: str, deep: bool) -> dict[str, ObjectVersion | None]:
        """Return a folder's files, and its folders as `name/` with None. Only a flat store is asked for `deep`."""
        import fsspec

        try:
            infos = await self.call("find" if deep else "ls", folder, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        prefix = (fsspec.core.strip_protocol(folder).strip("/") + "/").lstrip("/")
        found = {}
        for info in infos.values() if deep else infos:
            name = info["name"].lstrip("/")
            entry = self.entry_of(info)
            if name.startswith(prefix):
                found[name[len(prefix) :].rstrip("/") + ("/" if entry is None else "")] = entry
        return found

    async def publish(self, method: str, source: str, url: str) -> None:
        """Make an object with `put_file` or `cp_file`, so that nobody sees it before it is whole."""
        if self.flat:
            return await self.call(method, source, url)  # type: ignore[no-any-return]
        folder = url.rpartition("/")[0]
        partial = f"{folder}/{PARTIAL_PREFIX}{os.urandom(8).hex()}"
        await self.call("makedirs", folder, exist_ok=True)
        try:
            await self.call(method, source, partial)
            await self.call("mv", partial, url)
        except BaseException:
            with contextlib.suppress(Exception):
                await self.delete(partial)
            raise

    async def swap(self, url: str, data: bytes, only_over: str) -> bool:
        """Write a small object only if it has the version `only_over`, or is absent where that is empty.

        Return False if the store cannot check that. True does not say that the write won: read it back to
        know.
        """
        return False

    async def delete(self, url: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            await self.call("rm_file", url)
