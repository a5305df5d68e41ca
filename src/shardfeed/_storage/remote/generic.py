"""Any other file system that fsspec knows, through its plain blocking methods."""

from __future__ import annotations

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Callable
from datetime import datetime
from typing import Any

from ..local import PARTIAL_PREFIX
from .backend import Backend, Changed, Entry, Upload
from .ranges import plain_etag

_VERSION_FIELDS = (
    "generation",
    "etag",
    "ETag",
    "mtime",
    "last_modified",
    "LastModified",
    "modify",
    "created",
)


def entry_of(info: dict[str, Any]) -> Entry | None:
    if info["type"] == "directory" or info["name"].endswith("/"):
        return None
    version = next((info[name] for name in _VERSION_FIELDS if info.get(name)), "")
    # Some file systems give a time as a number in listings, and as a datetime elsewhere.
    return Entry(
        int(info["size"]), plain_etag(str(version.timestamp() if isinstance(version, datetime) else version))
    )


class Generic(Backend):
    def make_filesystem(self) -> Any:
        import fsspec

        return fsspec.filesystem(self.scheme, **self.options | {"skip_instance_cache": True})

    async def connect(self) -> None:
        self.fs = await asyncio.to_thread(self.make_filesystem)
        self.endpoint = " ".join(
            str(self.options[name]) for name in ("host", "port", "account_name") if name in self.options
        )
        # Clients such as FTP's hold one conversation at a time.
        self._turn = contextlib.nullcontext() if self.fs.async_impl else asyncio.Lock()

    async def close(self) -> None:
        """fsspec's file systems close themselves."""

    async def run(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        def afresh() -> Any:
            self.fs.invalidate_cache()
            return method(*arguments, **options)

        async with self._turn:
            return await asyncio.to_thread(afresh)

    async def stat(self, url: str) -> Entry | None:
        try:
            return entry_of(await self.run(self.fs.info, url))
        except (FileNotFoundError, NotADirectoryError):
            return None

    async def read(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        try:
            data: bytes = await self.run(self.fs.cat_file, url, start=offset, end=offset + length)
        except FileNotFoundError:
            raise Changed from None
        if await self.stat(url) != entry:
            raise Changed
        return data

    async def page(self, folder: str, recursive: bool, start: str) -> tuple[dict[str, Entry | None], str]:
        try:
            if recursive:
                infos = (await self.run(self.fs.find, folder, detail=True)).values()
            else:
                infos = await self.run(self.fs.ls, folder, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}, ""
        prefix = (self.fs._strip_protocol(folder).strip("/") + "/").lstrip("/")
        found = {}
        for info in infos:
            name, entry = info["name"].lstrip("/"), entry_of(info)
            if name.startswith(prefix):
                found[name[len(prefix) :].rstrip("/") + ("/" if entry is None else "")] = entry
        return found, ""

    def publish(self, url: str, write: Callable[[str], Any]) -> None:
        """Have `write` make a file under a hidden name, and give it its own once it is whole."""
        folder = url.rpartition("/")[0]
        partial = f"{folder}/{PARTIAL_PREFIX}{os.urandom(8).hex()}"
        self.fs.makedirs(folder, exist_ok=True)
        try:
            write(partial)
            self.fs.mv(partial, url)
        except BaseException:
            with contextlib.suppress(Exception):
                self.fs.rm_file(partial)
            raise

    async def put(self, url: str, data: bytes, only_over: str | None = None) -> None:
        await self.run(self.publish, url, lambda path: self.fs.pipe_file(path, data))

    async def upload(self, url: str) -> Upload:
        return _Spooled(self, url)

    async def copy(self, source: str, target: str) -> None:
        await self.run(self.publish, target, lambda path: self.fs.cp_file(source, path))

    async def delete(self, url: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            await self.run(self.fs.rm_file, url)


class _Spooled(Upload):
    """Parts gather in a temporary file, so that a failed upload can start again."""

    def __init__(self, store: Generic, url: str) -> None:
        self._store = store
        self._url = url
        self._spool = tempfile.NamedTemporaryFile(prefix="shardfeed-upload-")  # noqa: SIM115 (closed below)

    async def add(self, number: int, offset: int, data: bytes) -> None:
        def write() -> None:
            with open(self._spool.name, "r+b") as stream:
                stream.seek(offset)
                stream.write(data)

        await asyncio.to_thread(write)

    async def finish(self) -> None:
        store = self._store
        await store.run(store.publish, self._url, lambda path: store.fs.put_file(self._spool.name, path))
        self._spool.close()

    async def abort(self) -> None:
        self._spool.close()
