"""Amazon S3 and the stores that speak its protocol, through s3fs."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import time
import urllib.request
from typing import Any

from ..._base.units import KiB, MiB
from . import ranges
from .backend import Backend
from .failures import Changed, Failure, meaning, refusal, timeout_seconds
from .ranges import ObjectVersion, plain_etag
from .runtime import MOST_REQUESTS
from .secrets import without_credentials

# botocore renews temporary credentials ten minutes before they end, so a URL this young is still good.
_RESIGN_SECONDS = 120
_SIGNED_SECONDS = 900
# These statuses mean another region, or a policy against signed URLs.
_REFUSES_SIGNED_URL = 301, 302, 307, 400, 401, 403
_TRANSIENT_CODES = {"RequestTimeout", "SlowDown", "InternalError", "BadDigest", "XAmzContentSHA256Mismatch"}


def _address(url: str) -> dict[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


def _check_listing(parsed: dict[str, Any], **_: object) -> None:
    """Refuse an empty reply to a listing, which s3fs would take for the last page."""
    if "Error" not in parsed and "IsTruncated" not in parsed:
        raise Failure("the listing was cut short", transient=True)


def _is_renewal(error: Exception) -> bool:
    """Whether it was STS or single sign-on that refused, while botocore was fetching new keys."""
    operation: str = getattr(error.__cause__ or error, "operation_name", "")
    return operation.startswith(("AssumeRole", "GetRoleCredentials"))


def _refusal(reply: dict[str, Any]) -> Failure:
    about = reply.get("ResponseMetadata", {})
    code = str(reply["Error"].get("Code", ""))
    status = about.get("HTTPStatusCode", 0)
    failure = refusal(status, about.get("HTTPHeaders", {}), "" if code.isdecimal() else code)
    if code in ("ExpiredToken", "TokenRefreshRequired"):
        failure.transient = True
        failure.status = 401
    # An upload is gone if only the reply to its last step was lost.
    failure.transient |= code in _TRANSIENT_CODES or code == "NoSuchUpload"
    # S3 says what is absent only to those who may list. Bad credentials have codes of their own.
    failure.withheld = code == "AccessDenied"
    return failure


async def _region_in(reply: Any) -> str:
    """Return the bucket's region if a refusal names it, and otherwise an empty string."""
    if region := reply.headers.get("x-amz-bucket-region"):
        return str(region)
    named = re.search(rb"<Region>([\w-]+)</Region>", await ranges.first_bytes(reply.content, 4 * KiB))
    return named[1].decode() if named else ""


class S3(Backend):
    """The client for S3.

    botocore spends several times more CPU on a request than aiohttp does. So ranges are read from a URL that
    it signs once for many requests, and through botocore itself only where that cannot work.
    """

    flat = True

    async def connect(self) -> None:
        import s3fs

        config: dict[str, Any] = {
            "connect_timeout": timeout_seconds(),
            "read_timeout": timeout_seconds(),
            "max_pool_connections": MOST_REQUESTS,
            "retries": {"total_max_attempts": 1},
            "signature_version": "s3v4",
        }
        config |= self.options.get("config_kwargs") or {}
        # It is asynchronous, so that it lives on our loop, which survives a fork.
        fixed = {"asynchronous": True, "use_listings_cache": False, "config_kwargs": config}
        self._fs_options: dict[str, Any] = {"max_concurrency": 3} | self.options | fixed
        self.fs = s3fs.S3FileSystem(**self._fs_options)
        self.fs.retries = 1
        self._client = await self.fs.set_session()
        self._client.meta.events.register("after-call.s3.ListObjectsV2", _check_listing)
        self._uploads: dict[tuple[str, ...], str] = {}  # The ids of those in parts, by bucket and key.
        self._client.meta.events.register("after-call.s3.CreateMultipartUpload", self._note_upload)
        endpoint = without_credentials(self._client.meta.endpoint_url).rstrip("/")
        # Amazon's bucket names are the same in every region.
        self.endpoint = "" if endpoint.endswith(".amazonaws.com") else endpoint
        self._session = ranges.new_session()
        # botocore signs a URL for its client's region, wherever the bucket is. So each region gets a client.
        self._signers: dict[str, Any] = {}
        self._making_signer = asyncio.Lock()
        self._regions: dict[str, str] = {}  # Of the buckets that have named theirs.
        self._signed: dict[tuple[str, str], Any] = {}  # By URL and region.
        self._signed_at = time.monotonic()
        self._refused_buckets: set[str] = set()
        scheme, _, host = endpoint.partition("://")
        # A bare URL would go without a proxy, a certificate or a header.
        self._needs_botocore = bool(
            config.keys() & {"proxies", "client_cert", "connector_args"}
            or "verify" in self.fs.client_kwargs
            or (scheme == "https" and os.environ.get("AWS_CA_BUNDLE"))
            or self.fs.s3_additional_kwargs.keys() & {"SSECustomerKey", "ExpectedBucketOwner"}
            or (scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(host))
        )

    async def close(self) -> None:
        await self._session.close()
        for fs in (self.fs, *self._signers.values()):
            await (await fs.set_session()).close()

    @staticmethod
    def explain(error: Exception) -> Failure:
        from botocore import exceptions, parsers

        if isinstance(error, exceptions.NoCredentialsError):
            return Failure(
                "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or pass storage_options={'anon': True} for a public bucket"
            )
        if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
            return meaning(TimeoutError())
        if isinstance(error, exceptions.IncompleteReadError | parsers.ResponseParserError):
            return Failure("the reply was cut short", transient=True)
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            return Failure(str(error), transient=not isinstance(error, exceptions.SSLError))
        retrievals = exceptions.CredentialRetrievalError | exceptions.TokenRetrievalError
        if isinstance(error, retrievals | exceptions.MetadataRetrievalError) or _is_renewal(error):
            return Failure(f"its credentials could not be renewed ({error})", transient=True)
        return meaning(error)

    async def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        if method == "put_file":
            options["chunksize"] = 8 * MiB
        try:
            # fsspec names a method's coroutine with an underscore.
            return await getattr(self.fs, f"_{method}")(*arguments, **options)
        except OSError as error:  # s3fs makes these of botocore's exceptions.
            reply = getattr(error.__cause__, "response", None)
            if not isinstance(reply, dict) or reply["Error"].get("Code") == "NoSuchKey" or _is_renewal(error):
                raise
        raise _refusal(reply)

    async def stat(self, url: str) -> ObjectVersion | None:
        bucket, key = _address(url).values()
        if not key or key.endswith("/"):
            return None
        try:
            reply = await self.call("call_s3", "head_object", Bucket=bucket, Key=key, **self.fs.req_kw)
            return ObjectVersion(reply["ContentLength"], plain_etag(reply.get("ETag")))
        except FileNotFoundError:
            return None
        except Failure as failure:
            if failure.status == 404:
                return None
            if failure.status == 403:  # Whoever may read only `data/*` is refused `data` itself.
                under = await self.call(
                    "call_s3", "list_objects_v2", Bucket=bucket, Prefix=f"{key}/", MaxKeys=1, **self.fs.req_kw
                )
                if under.get("Contents"):
                    return None
            raise

    async def _signer(self, region: str) -> Any:
        if not region:
            return self.fs
        async with self._making_signer:
            if region not in self._signers:
                client_kwargs = (self._fs_options.get("client_kwargs") or {}) | {"region_name": region}
                signer = type(self.fs)(**self._fs_options | {"client_kwargs": client_kwargs})
                await signer.set_session()
                self._signers[region] = signer
        return self._signers[region]

    async def _signed_url(self, url: str, region: str) -> Any:
        signed = self._signed.get((url, region))
        if signed is None:
            client = await (await self._signer(region)).set_session()
            parameters = _address(url) | self.fs.req_kw
            text = await client.generate_presigned_url("get_object", parameters, _SIGNED_SECONDS)
            signed = self._signed[url, region] = ranges.exact_url(text)
        return signed

    async def _read_signed(self, url: str, entry: ObjectVersion, offset: int, length: int) -> bytes | None:
        """Read a range from a signed URL. Return None if the bucket takes no such URL."""
        bucket = _address(url)["Bucket"]
        headers = ranges.range_headers(offset, length)
        if self.fs.req_kw:  # The signature covers this header, but the URL does not carry it.
            headers["x-amz-request-payer"] = "requester"
        for _ in range(2):  # A refusal may name the region to sign for.
            region = self._regions.get(bucket, "")
            signed = await self._signed_url(url, region)
            async with self._session.get(signed, headers=headers, allow_redirects=False) as reply:
                if reply.status not in _REFUSES_SIGNED_URL:
                    version = plain_etag(reply.headers.get("etag"))
                    return await ranges.checked_body(reply, version, entry, offset, length)
                named = await _region_in(reply)
            if named in ("", region or self._client.meta.region_name):
                break
            self._regions[bucket] = named
        return None

    async def read(self, url: str, entry: ObjectVersion, offset: int, length: int) -> bytes:
        import aiohttp

        address = _address(url)
        headers = ranges.range_headers(offset, length)
        if time.monotonic() - self._signed_at > _RESIGN_SECONDS:
            self._signed = {}
            self._refused_buckets = set()
            self._signed_at = time.monotonic()
        if not self._needs_botocore and address["Bucket"] not in self._refused_buckets:
            with contextlib.suppress(aiohttp.ClientSSLError):
                data = await self._read_signed(url, entry, offset, length)
                if data is not None:
                    return data
            self._refused_buckets.add(address["Bucket"])
        try:
            reply = await self.call(
                "call_s3", "get_object", Range=headers["Range"], **address | self.fs.req_kw
            )
        except FileNotFoundError:
            raise Changed from None
        except Failure as failure:
            raise Changed if failure.status in (404, 416) else failure from None
        with contextlib.closing(reply["Body"]) as stream:
            about = reply["ResponseMetadata"]
            version = plain_etag(reply.get("ETag"))
            ranges.check_reply(about["HTTPStatusCode"], about["HTTPHeaders"], version, entry, offset)
            return await ranges.first_bytes(stream, length)

    def entry_of(self, info: dict[str, Any]) -> ObjectVersion | None:
        return super().entry_of(info | {"LastModified": None})  # A read is checked against the ETag alone.

    def _note_upload(self, parsed: dict[str, Any], **_: object) -> None:
        if "UploadId" in parsed:
            self._uploads[parsed.get("Bucket", ""), parsed.get("Key", "")] = parsed["UploadId"]

    async def publish(self, method: str, source: str, url: str) -> None:
        """Make an object, and abort its upload if that fails. The parts cost money, and older s3fs leaves them."""
        address = _address(url)
        place = tuple(address.values())
        try:
            await super().publish(method, source, url)
        except Exception:
            if upload := self._uploads.get(place):
                with contextlib.suppress(Exception):
                    await self.call("call_s3", "abort_multipart_upload", UploadId=upload, **address)
            raise
        finally:
            self._uploads.pop(place, None)

    async def swap(self, url: str, data: bytes, only_over: str) -> bool:
        condition = {"IfMatch": f'"{only_over}"'} if only_over else {"IfNoneMatch": "*"}
        try:
            with contextlib.suppress(FileNotFoundError):
                await self.call("pipe_file", url, data, **condition)
        except Failure as failure:
            if failure.status not in (400, 404, 409, 412, 501):
                raise
            return failure.status not in (400, 501)  # Those come from stores without conditions.
        return True
