"""Servers for tests, all on loopback: moto's S3, a web server for a folder, and a proxy that misbehaves.

with s3_server() as s3, Proxy(s3.url) as proxy:
    folder = s3.new_bucket()
    sf.convert(source, f"{folder}/data", storage_options=s3.options())
    proxy.fail(503, times=2)
    sf.open(f"{folder}/data", storage_options=s3.options(proxy.url))
"""

from __future__ import annotations

import contextlib
import hashlib
import html
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

KEY, SECRET = "DUMMYKEYFORTESTS", "dummy-secret-for-tests"

# With these, no SDK looks for credentials, asks a metadata server or reports on its use.
OFFLINE = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "no_proxy": "127.0.0.1",
}

_RUN_MOTO = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
for line in sys.stdin:  # Ends with the tests, however they end.
    from moto.s3.models import s3_backends
    bucket, *keys = line.split()
    for key in keys:
        s3_backends["123456789012"]["aws"].put_object(bucket, key, b"x")
    print(flush=True)
"""


@dataclass
class S3Server:
    url: str
    process: subprocess.Popen

    def options(self, endpoint: str | None = None) -> dict:
        """`storage_options` for this server, or for a proxy in front of it."""
        return {"endpoint_url": endpoint or self.url, "key": KEY, "secret": SECRET}

    def environment(self, endpoint: str | None = None) -> dict[str, str]:
        """The same as environment variables, for the command line and for workers."""
        return OFFLINE | {"AWS_ENDPOINT_URL": endpoint or self.url}

    @cached_property
    def client(self):
        """A boto3 client, to look at the store without shardfeed."""
        import boto3

        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        return boto3.client("s3", endpoint_url=self.url, region_name="us-east-1", **keys)

    def new_bucket(self) -> str:
        name = f"bucket-{os.urandom(4).hex()}"
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def put(self, url: str, content: bytes) -> None:
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self.client.put_object(Bucket=bucket, Key=key, Body=content)

    def put_many(self, bucket: str, keys: list[str]) -> None:
        """Objects of one byte, far faster than a request for each."""
        self.process.stdin.write(" ".join([bucket.removeprefix("s3://"), *keys]).encode() + b"\n")
        self.process.stdin.flush()
        self.process.stdout.readline()

    def contents(self, folder: str) -> dict[str, bytes]:
        """Every object under a URL, by its path there."""
        bucket, _, prefix = f"{folder}/".removeprefix("s3://").partition("/")
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [item["Key"] for page in pages for item in page.get("Contents", ())]
        return {k[len(prefix) :]: self.client.get_object(Bucket=bucket, Key=k)["Body"].read() for k in keys}


@contextlib.contextmanager
def offline() -> Iterator[None]:
    import pytest

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
            patch.delenv(name)
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        yield


@contextlib.contextmanager
def s3_server() -> Iterator[S3Server]:
    """moto in a process of its own. The environment is `OFFLINE` meanwhile."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with offline(), subprocess.Popen([sys.executable, "-c", _RUN_MOTO], **pipes) as process:
        try:
            yield S3Server(f"http://127.0.0.1:{int(process.stdout.readline())}", process)
        finally:
            process.kill()


@dataclass
class Request:
    method: str
    path: str  # With the query.
    headers: dict[str, str]
    sent: int = 0  # Bytes in the body of the reply.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.seen = Request(self.command, self.path, dict(self.headers))
        self.server.requests.append(self.seen)
        self.server.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def reply(self, status: int, body: bytes = b"", headers: dict | None = None, cut: bool = False) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        if self.command == "HEAD":
            body = b""
        if cut:
            body, self.close_connection = body[: len(body) // 2], True
        self.seen.sent = len(body)
        self.end_headers()
        self.wfile.write(body)

    def reply_with_range(self, content: bytes, headers: dict, most: int | None = None) -> None:
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked is None:
            return self.reply(200, content, headers)
        start = int(asked[1])
        part = content[start : int(asked[2]) + 1][:most]
        if not part:
            return self.reply(416, b"", headers | {"Content-Range": f"bytes */{len(content)}"})
        self.reply(
            206, part, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"}
        )

    def log_message(self, *_) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Runs on a thread while it is entered, and notes each request."""

    request_queue_size = 512

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []

    def answer(self, handler: _Handler) -> None:
        raise NotImplementedError

    def bytes_sent(self, matching: str = "") -> int:
        return sum(request.sent for request in self.requests if re.search(matching, request.path))

    def handle_error(self, request, client_address) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # Clients hang up when they have enough.
            super().handle_error(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()


@dataclass(eq=False)
class WebServer(Server):
    """Serves a folder. The fields may be changed while it runs. `/only-RANGE/` serves just that range."""

    root: Path
    listing: bool = True
    ranges: bool = True
    etags: bool = True
    absent: int = 404  # 200 gives a page for every path, as the server of a one-page application does.
    most_bytes: int | None = None  # Sends no more of a range than this.
    query: str | None = None  # Refuses requests without it, as for a signed URL.
    authorization: str | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def answer(self, handler: _Handler) -> None:
        url, page = urlsplit(handler.path), {"Content-Type": "text/html"}
        signed_range, name = re.fullmatch(r"(?:/only-(bytes=[\d-]+))?(.*)", unquote(url.path), re.S).groups()
        path = self.root / name.lstrip("/")
        if signed_range not in (None, handler.headers.get("Range")):
            return handler.reply(403, b"invalid range")
        if self.authorization not in (None, handler.headers.get("Authorization")):
            return handler.reply(401)
        if self.query not in (None, url.query):
            return handler.reply(403, f"Bad signature: {url.query}".encode())
        if path.is_dir() and self.listing:
            if not url.path.endswith("/"):
                return handler.reply(301, headers={"Location": url._replace(path=url.path + "/").geturl()})
            names = [child.name + "/" * child.is_dir() for child in path.iterdir()]
            links = "".join(f'<a href="{quote(name)}">{html.escape(name)}</a>' for name in names)
            return handler.reply(200, f'<a href="../">Up</a><a href="?C=N">Sort</a>{links}'.encode(), page)
        if not path.is_file():
            return handler.reply(self.absent, b"<html>Nothing here</html>", page)
        headers = {"ETag": f'"{path.stat().st_mtime_ns:x}"'} if self.etags else {}
        if not self.ranges:
            return handler.reply(200, path.read_bytes(), headers)
        handler.reply_with_range(path.read_bytes(), headers, self.most_bytes)


@dataclass
class _Fault:
    kind: int | str
    times: float
    matching: str
    after: int
    headers: dict


class Proxy(Server):
    """Passes requests on to another server on loopback, after `delay` seconds."""

    def __init__(self, upstream: str, delay: float = 0) -> None:
        super().__init__()
        self.delay = delay
        self.most_at_once = 0
        self._port = urlsplit(upstream).port
        self._faults: list[_Fault] = []
        self._at_once = 0
        self._lock = threading.Lock()

    def fail(
        self, kind: int | str, times: float = 1, matching: str = "", after: int = 0, headers=None
    ) -> None:
        """Spoil requests whose "METHOD /path?query" matches, once `after` of them have passed.

        `kind` is a status, or: "drop" (hang up), "hang" (say nothing), "cut" (send half of the body),
        "lose reply" (pass it on, then hang up), "ignore range" or "wrong range".
        """
        self._faults.append(_Fault(kind, times, matching, after, headers or {}))

    def heal(self) -> None:
        self._faults = []

    def _next_fault(self, request: str) -> _Fault | None:
        for fault in self._faults:
            if fault.times > 0 and re.search(fault.matching, request):
                fault.after -= 1
                if fault.after < 0:
                    fault.times -= 1
                    return fault
        return None

    def answer(self, handler: _Handler) -> None:
        with self._lock:
            fault = self._next_fault(f"{handler.command} {handler.path}")
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        time.sleep(self.delay)
        with self._lock:
            self._at_once -= 1
        kind = fault and fault.kind
        if isinstance(kind, int):
            code = {403: "AccessDenied", 503: "SlowDown"}.get(
                kind, "InternalError" if kind >= 500 else "Refused"
            )
            return handler.reply(kind, f"<Error><Code>{code}</Code></Error>".encode(), fault.headers)
        if kind == "hang":
            handler.rfile.read(1)  # Until the client gives up.
        if kind in ("drop", "hang", "lose reply"):
            handler.close_connection = True
            if kind != "lose reply":
                return
        headers = {name.title(): value for name, value in handler.headers.items() if name.lower() != "expect"}
        if kind == "ignore range":
            del headers["Range"]
        if kind == "wrong range":
            headers["Range"] = re.sub(r"\d+", lambda number: str(int(number[0]) + 1), headers["Range"])
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as upstream:
            upstream.request(handler.command, handler.path, handler.body, headers)
            reply = upstream.getresponse()
            body = reply.read()
        kept = {
            n.title(): v
            for n, v in reply.getheaders()
            if n.lower() not in ("connection", "transfer-encoding")
        }
        if kind != "lose reply":
            handler.reply(reply.status, body, kept, cut=kind == "cut")


@contextlib.contextmanager
def gcs_server() -> Iterator[dict]:
    """An emulator of Google Cloud Storage that holds `gs://bucket`. Gives the `storage_options` for it."""
    from gcp_storage_emulator.server import create_server

    with (
        offline(),
        create_server("127.0.0.1", free_port(), in_memory=True, default_bucket="bucket") as server,
    ):
        yield {"endpoint_url": f"http://127.0.0.1:{server._api._port}", "token": "anon", "project": "tests"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def assert_says_none_of(error: BaseException | None, *secrets: str) -> None:
    while error is not None:
        for secret in secrets:
            assert secret not in f"{error!r} {error} {vars(error)}"
        error = error.__cause__ or error.__context__


@dataclass(eq=False)
class Hub(Server):
    """A stand-in for the Hugging Face Hub, with one dataset, `me/d`. Its files come from `cdn`, a web server."""

    root: Path
    cdn: WebServer

    def __post_init__(self) -> None:
        super().__init__()

    def answer(self, handler: _Handler) -> None:
        path = unquote(urlsplit(handler.path).path)
        hashes = {file: hashlib.sha1(file.read_bytes()).hexdigest() for file in self.root.iterdir()}
        if path.endswith("/tree/main"):
            tree = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": hashes[f]} for f in hashes
            ]
            return handler.reply(200, json.dumps(tree).encode())
        if path.startswith("/api/") and "/tree/" not in path:
            return handler.reply(200, json.dumps({"id": "me/d", "sha": "0" * 40}).encode())
        if "/resolve/" not in path or (file := self.root / path.rpartition("/")[2]) not in hashes:
            return handler.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        # It signs for the range that was asked for. Without one, the target takes any.
        signed_range = f"/only-{asked}" if (asked := handler.headers.get("Range")) else ""
        target = f"{self.cdn.url}{signed_range}/{file.name}?{self.cdn.query}"
        handler.reply(302, headers={"Location": target, "X-Linked-Etag": f'"{hashes[file]}"'})
