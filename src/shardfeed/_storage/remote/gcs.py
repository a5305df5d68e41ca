"""Google Cloud Storage, through gcsfs."""

from __future__ import annotations

import asyncio
from urllib.parse import quote

from .backend import Backend
from .failures import Changed, Failure, meaning, refusal
from .ranges import ObjectVersion, checked_body, exact_url, new_session, range_headers
from .secrets import without_credentials


class Gcs(Backend):
    """The client for Google Cloud Storage.

    It asks for ranges directly, because gcsfs does not show which generation or range came back.
    """

    flat = True

    async def connect(self) -> None:
        from gcsfs.core import GCSFileSystem

        self.fs = await asyncio.to_thread(GCSFileSystem, **self.options | {"use_listings_cache": False})
        self._location = self.fs.base.removesuffix("/storage/v1/")
        self.endpoint = "" if self.fs.on_google else without_credentials(self._location)
        self._session = new_session(**self.fs.session_kwargs)
        self._refused: str | None = None

    async def close(self) -> None:
        await self._session.close()

    @staticmethod
    def explain(error: Exception) -> Failure:
        from gcsfs.retry import HttpError

        if isinstance(error, HttpError) and str(error.code).isdecimal():
            failure = refusal(int(error.code), {})
            failure.transient = failure.status in (429, 503)  # gcsfs has retried it, but not for minutes.
            return failure
        return refusal(403, {}) if str(error).startswith("Forbidden") else meaning(error)

    def _authorize(self, headers: dict[str, str]) -> None:
        """Add the token to these headers. It is renewed when it is about to end, or when the store has refused it."""
        from google.auth.transport.requests import Request

        try:
            self.fs.credentials.apply(headers)
            if self._refused and self._refused == headers.get("authorization"):
                self._refused = None
                self.fs.credentials.credentials.refresh(Request())
                self.fs.credentials.apply(headers)
        except Exception as error:
            raise Failure(
                f"its token could not be renewed ({error.__cause__ or error})", transient=True
            ) from None

    async def read(self, url: str, entry: ObjectVersion, offset: int, length: int) -> bytes:
        bucket, _, name = url.partition("://")[2].partition("/")
        address = f"{self._location}/download/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media"
        if payer := self.fs.requester_pays:
            address += f"&userProject={quote(payer if isinstance(payer, str) else self.fs.project)}"
        # Without gzip here, an object that is stored with that encoding comes inflated and whole.
        headers = range_headers(offset, length) | {"Accept-Encoding": "gzip"}
        self._authorize(headers)
        async with self._session.get(exact_url(address), headers=headers) as reply:
            if reply.status == 401:
                self._refused = headers.get("authorization")
            generation = reply.headers.get("x-goog-generation", "")
            data = await checked_body(reply, generation, entry, offset, length)
        if not generation and await self.stat(url) != entry:  # Emulators leave the header out.
            raise Changed
        return data

    async def swap(self, url: str, data: bytes, only_over: str) -> bool:
        from gcsfs.retry import HttpError

        if only_over:
            return False
        bucket, _, name = url.partition("://")[2].partition("/")
        address = f"{self._location}/upload/storage/v1/b/{bucket}/o"
        try:
            await self.call(
                "call", "POST", address, uploadType="media", name=name, ifGenerationMatch="0", data=data
            )
        except (FileExistsError, HttpError) as error:
            # Which of these a 412 becomes depends on gcsfs's version.
            if isinstance(error, HttpError) and error.code != 412:
                raise
        return True
