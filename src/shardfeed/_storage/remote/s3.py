"""Amazon S3 and the stores that speak its protocol, through s3fs."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
import urllib.request
from typing import Any

from .backend import Backend, Changed, Entry, Failure, Upload, Withheld, refusal, timeout_seconds
from .ranges import body, check_reply, new_session, plain_etag, range_headers
from .runtime import MOST_REQUESTS
from .secrets import without_credentials

# botocore renews temporary credentials ten minutes before they end, so a URL this young is still good.
_RESIGN_SECONDS = 120
_TRANSIENT_CODES = {"RequestTimeout", "SlowDown", "InternalError", "BadDigest", "XAmzContentSHA256Mismatch"}


def _address(url: str) -> dict[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


class S3(Backend):
    """botocore spends several times more CPU on a request than aiohttp does. So ranges are read from a URL
    that it signs once for many requests, and through botocore itself only where that cannot work."""

    async def connect(self) -> None:
        import s3fs

        config = {
            "connect_timeout": timeout_seconds(),
            "read_timeout": timeout_seconds(),
            "max_pool_connections": MOST_REQUESTS,
            "retries": {"total_max_attempts": 1},
            "signature_version": "s3v4",
            **(self.options.get("config_kwargs") or {}),
        }
        fixed = {"asynchronous": True, "skip_instance_cache": True, "use_listings_cache": False}
        self.fs = s3fs.S3FileSystem(**self.options | fixed | {"config_kwargs": config})
        self.fs.retries = 1
        self.client = await self.fs.set_session()
        endpoint = without_credentials(self.client.meta.endpoint_url).rstrip("/")
        # Amazon's bucket names are the same in every region.
        self.endpoint = "" if endpoint.endswith(".amazonaws.com") else endpoint
        self._session = new_session()
        self._signed: dict[str, Any] = {}
        self._signed_at = time.monotonic()
        self._direct = not self._needs_botocore(config, endpoint)
        self._refused_buckets: set[str] = set()

    def _needs_botocore(self, config: dict[str, Any], endpoint: str) -> bool:
        """Whether requests need a proxy, a certificate or a header that a bare URL would go without."""
        scheme, _, host = endpoint.partition("://")
        return bool(
            config.keys() & {"proxies", "client_cert", "connector_args"}
            or "verify" in self.fs.client_kwargs
            or (scheme == "https" and os.environ.get("AWS_CA_BUNDLE"))
            or "SSECustomerKey" in self.fs.s3_additional_kwargs
            or (scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(host))
        )

    async def close(self) -> None:
        await self._session.close()
        await self.client.close()

    def explain(self, error: Exception) -> Failure | None:
        from botocore import exceptions, parsers

        # s3fs turns botocore's exceptions into OSErrors.
        cause = error.__cause__ if isinstance(error.__cause__, exceptions.ClientError) else error
        if isinstance(cause, exceptions.ClientError):
            reply, code = cause.response.get("ResponseMetadata", {}), cause.response["Error"].get("Code", "")
            wait = reply.get("HTTPHeaders", {}).get("retry-after", "")
            failure = refusal(reply.get("HTTPStatusCode", 0), "" if str(code).isdecimal() else code, wait)
            failure.transient |= code in _TRANSIENT_CODES
            return failure
        if isinstance(error, exceptions.NoCredentialsError):
            return Failure(
                "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or pass storage_options={'anon': True} for a public bucket"
            )
        if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
            return Failure("the request timed out", transient=True)
        if isinstance(error, exceptions.IncompleteReadError | parsers.ResponseParserError):
            return Failure("the reply was cut short", transient=True)
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            return Failure(str(error), transient=not isinstance(error, exceptions.SSLError))
        return None

    async def call(self, method: str, **arguments: Any) -> Any:
        try:
            return await self.fs._call_s3(method, **arguments)
        except OSError as error:
            raise self.explain(error) or error from None

    async def stat(self, url: str) -> Entry | None:
        address = _address(url)
        if not address["Key"] or url.endswith("/"):
            return None
        try:
            reply = await self.call("head_object", **address)
        except Failure as failure:
            if failure.status == 404:
                return None
            if failure.status != 403:
                raise
            # Whoever may read only `data/*` is refused `data` itself.
            if not await self._has_objects_under(address["Bucket"], address["Key"] + "/"):
                raise
            return None
        return Entry(reply["ContentLength"], plain_etag(reply.get("ETag")))

    async def _has_objects_under(self, bucket: str, prefix: str) -> bool:
        reply = await self._list(Bucket=bucket, Prefix=prefix, MaxKeys=1)
        return bool(reply.get("Contents"))

    async def _list(self, **arguments: Any) -> Any:
        try:
            return await self.call("list_objects_v2", **arguments)
        except Failure as failure:
            # S3 says what is absent only to those who may list. Bad credentials have codes of their own.
            if failure.status == 403 and "AccessDenied" in failure.problem:
                raise Withheld(failure.problem, status=403) from None
            raise

    async def read(self, url: str, entry: Entry, offset: int, length: int) -> bytes:
        import aiohttp

        address = _address(url)
        if time.monotonic() - self._signed_at > _RESIGN_SECONDS:
            self._signed, self._refused_buckets, self._signed_at = {}, set(), time.monotonic()
        if self._direct and address["Bucket"] not in self._refused_buckets:
            signed = self._signed.get(url) or await self._sign(url)
            with contextlib.suppress(aiohttp.ClientSSLError):
                headers = range_headers(offset, length)
                async with self._session.get(signed, headers=headers, allow_redirects=False) as reply:
                    # Another region, or a policy against signed URLs, are for botocore to deal with.
                    if reply.status not in (301, 302, 307, 400, 401, 403):
                        etag = plain_etag(reply.headers.get("etag"))
                        check_reply(reply.status, reply.headers, etag, entry, offset)
                        return await body(reply, length)
            self._refused_buckets.add(address["Bucket"])
        return await self._read_with_botocore(address, entry, offset, length)

    async def _sign(self, url: str) -> Any:
        import yarl

        arguments = _address(url) | self.fs.req_kw
        if owner := self.fs.s3_additional_kwargs.get("ExpectedBucketOwner"):
            arguments["ExpectedBucketOwner"] = owner
        client = await self.fs.get_s3(arguments["Bucket"])
        text = await client.generate_presigned_url("get_object", arguments, ExpiresIn=900)
        signed = self._signed[url] = yarl.URL(text, encoded=True)
        return signed

    async def _read_with_botocore(
        self, address: dict[str, str], entry: Entry, offset: int, length: int
    ) -> bytes:
        try:
            reply = await self.call("get_object", Range=range_headers(offset, length)["Range"], **address)
        except Failure as failure:
            if failure.status in (404, 416):
                raise Changed from None
            raise
        stream, about = reply["Body"], reply["ResponseMetadata"]
        try:
            etag = plain_etag(reply.get("ETag"))
            check_reply(about["HTTPStatusCode"], about["HTTPHeaders"], etag, entry, offset)
            pieces = []
            while length and (piece := await stream.read(length)):
                pieces.append(piece)
                length -= len(piece)
            return b"".join(pieces)
        finally:
            stream.close()

    async def page(self, folder: str, recursive: bool, start: str) -> tuple[dict[str, Entry | None], str]:
        bucket, prefix = _address(folder.rstrip("/") + "/").values()
        arguments = ({} if recursive else {"Delimiter": "/"}) | (
            {"ContinuationToken": start} if start else {}
        )
        reply = await self._list(Bucket=bucket, Prefix=prefix, **arguments)
        following = reply.get("NextContinuationToken", "") if reply.get("IsTruncated") else ""
        if "IsTruncated" not in reply or (reply["IsTruncated"] and not following):
            raise Failure("the listing was cut short", transient=True)
        found: dict[str, Entry | None] = {item["Prefix"]: None for item in reply.get("CommonPrefixes", ())}
        for item in reply.get("Contents", ()):
            marks_folder = item["Key"].endswith("/")
            found[item["Key"]] = None if marks_folder else Entry(item["Size"], plain_etag(item.get("ETag")))
        return {key[len(prefix) :]: entry for key, entry in found.items()}, following

    async def put(self, url: str, data: bytes, only_over: str | None = None) -> None:
        if only_over is not None:
            condition = {"IfMatch": f'"{only_over}"'} if only_over else {"IfNoneMatch": "*"}
            try:
                await self.call("put_object", Body=data, **_address(url), **condition)
                return
            except Failure as failure:
                if failure.status in (404, 409, 412):
                    return
                if failure.status not in (400, 501):  # Those come from stores without conditions.
                    raise
        await self.call("put_object", Body=data, **_address(url))

    async def upload(self, url: str) -> Upload:
        reply = await self.call("create_multipart_upload", **_address(url))
        return _Multipart(self, url, reply["UploadId"])

    async def copy(self, source: str, target: str) -> None:
        await self.fs._cp_file(source.partition("://")[2], target.partition("://")[2])

    async def delete(self, url: str) -> None:
        try:
            await self.call("delete_object", **_address(url))
        except Failure as failure:
            if failure.status != 404:
                raise


class _Multipart(Upload):
    def __init__(self, store: S3, url: str, upload_id: str) -> None:
        self._store = store
        self._url = url
        self._names = _address(url) | {"UploadId": upload_id}
        self._etags: dict[int, str] = {}

    async def add(self, number: int, offset: int, data: bytes) -> None:
        reply = await self._store.call("upload_part", PartNumber=number + 1, Body=data, **self._names)
        self._etags[number + 1] = reply["ETag"]

    async def finish(self) -> None:
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in sorted(self._etags.items())]
        try:
            await self._store.call(
                "complete_multipart_upload", MultipartUpload={"Parts": parts}, **self._names
            )
        except Failure as failure:
            # An earlier attempt may have succeeded, with only its reply lost.
            entry = await self._store.stat(self._url) if failure.status == 404 else None
            if entry is None or entry.version != self._whole_etag():
                raise

    def _whole_etag(self) -> str:
        digests = bytes.fromhex("".join(plain_etag(etag) for _, etag in sorted(self._etags.items())))
        return f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(self._etags)}"

    async def abort(self) -> None:
        await self._store.call("abort_multipart_upload", **self._names)
