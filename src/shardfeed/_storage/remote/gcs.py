"""Google Cloud Storage, through gcsfs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from .backend import Changed, Entry, Failure, refusal
from .generic import Generic
from .ranges import body, check_reply, new_session, range_headers
from .secrets import without_credentials


class Gcs(Generic):
    """Ranges are asked for directly, because gcsfs does not show which generation or range came back."""

    def make_filesystem(self) -> Any:
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem(**self.options | {"skip_instance_cache": True, "use_listings_cache": False})

    async def connect(self) -> None:
        await super().connect()
        self._location = self.fs.base.removesuffix("/storage/v1/")
        self.endpoint = "" if self.fs.on_google else without_credentials(self._location)
        self._session = new_session(**self.fs.session_kwargs)

    async def close(self) -> None:
        await self._session.close()

    def explain(self, error: Exception) -> Failure | None:
        from gcsfs.retry import HttpError

        if isinstance(error, HttpError) and str(error.code).isdecimal():
            failure = refusal(int(error.code))
            failure.transient = False  # gcsfs has already retried it.
            return failure
        return refusal(403) if str(error).startswith("Forbidden") else None

    async def read(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        import yarl

        bucket, _, name = url.partition("://")[2].partition("/")
        address = f"{self._location}/download/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media"
        if payer := self.fs.requester_pays:
            address += f"&userProject={quote(payer if isinstance(payer, str) else self.fs.project)}"
        # Without gzip here, an object that is stored with that encoding comes inflated and whole.
        headers = range_headers(offset, length) | {"Accept-Encoding": "gzip"}
        self.fs.credentials.apply(headers)
        async with self._session.get(yarl.URL(address, encoded=True), headers=headers) as reply:
            generation = reply.headers.get("x-goog-generation", "")
            check_reply(reply.status, reply.headers, generation, entry, offset)
            data = await body(reply, length)
        if not generation and await self.stat(url) != entry:  # Emulators leave the header out.
            raise Changed
        return data

    def publish(self, url: str, write: Callable[[str], Any]) -> None:
        write(url)  # An object appears only once it is whole.

    async def put(self, url: str, data: bytes, only_over: str | None = None) -> None:
        if only_over == "":
            with contextlib.suppress(FileExistsError):
                await self.run(self.fs.pipe_file, url, data, mode="create")
        else:
            await super().put(url, data)
