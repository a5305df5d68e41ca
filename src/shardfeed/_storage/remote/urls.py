"""Finds the store for a URL.

A URL's credentials stay inside the store. The paths that go in and out hold none, so they are safe anywhere.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from ..._base.errors import MissingExtraError, UsageError, require
from ..files import StorageOptions, Store
from .backend import Backend
from .connection import Connection
from .gcs import Gcs
from .hub import Hub
from .s3 import S3
from .store import RemoteStore
from .web import Web, WebStore

_ALIASES = {"s3a": "s3", "gcs": "gs", "http": "https"}
_WEB_OPTIONS = {"headers", "auth", "cookies", "params", "ssl", "proxy"}
_BUCKET_OPTIONS = {
    *("anon", "key", "secret", "token", "username", "password", "profile", "session", "endpoint_url"),
    *("use_ssl", "requester_pays", "config_kwargs", "s3_additional_kwargs", "project", "session_kwargs"),
}
_BOTOCORE_CLIENT_OPTIONS = ("endpoint_url", "region_name", "verify", "use_ssl", "aws_")
_WEB_ADDRESS = re.compile(
    r"(?:(?P<login>[^/?#]*)@)?"
    r"(?P<place>(?:[\w.-]+|\[[\w:.]+\])(?::\d+)?(?:/[^?#]*)?)"  # A host, and perhaps a port and a path.
    r"(?:\?(?P<query>[^#]*))?(?:#.*)?"
)


def remote_store(url: str, storage_options: StorageOptions = None) -> tuple[Store, str]:
    """Return the store that holds `url`, and the path as that store takes it."""
    if storage_options is not None and not hasattr(storage_options, "keys"):
        raise UsageError(f"storage_options must be a dict, not a {type(storage_options).__name__}.")
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    options = _options_for(scheme, dict(storage_options or {}))
    if scheme in ("http", "https"):
        return _web_store(scheme, rest, options)
    kind: type[Backend]
    if scheme in ("s3", "s3a"):
        require("s3fs", "s3", "An s3:// URL")
        kind, scheme = S3, "s3"
    elif scheme in ("gs", "gcs"):
        require("gcsfs", "gcs", "A gs:// URL")
        kind, scheme = Gcs, "gs"
    else:
        _check_driver(scheme)
        site = rest.partition("/")[0]
        options |= {"url": f"{scheme}://{site}", "url_password": site.rpartition("@")[0].partition(":")[2]}
        path = f"{scheme}://" + re.sub(r"^[^/]*:[^/]*@", "", rest)
        return RemoteStore(Connection(Hub if scheme == "hf" else Backend, options), path), path
    if not re.fullmatch(r"[\w.-]+", rest.partition("/")[0]) or re.search(r"(?i)\?.*signature=", rest):
        raise UsageError(
            f"Expected {scheme}://BUCKET/PATH, with a plain name for the bucket and no credentials.",
            "Pass those in storage_options or in the environment.",
        )
    path = f"{scheme}://{rest}"
    return RemoteStore(Connection(kind, options), path), path


def _options_for(scheme: str, options: dict[str, Any]) -> dict[str, Any]:
    """Pick the options for one kind of store. One `storage_options` may serve a source and a destination of two."""
    kind = _ALIASES.get(scheme, scheme)
    by_kind = {_ALIASES.get(name, name): value for name, value in options.items()}
    if by_kind.keys() & {kind, "s3", "gs", "https"}:
        if not all(isinstance(value, Mapping) for value in options.values()):
            raise UsageError("Give storage_options either for one store, or as {'s3': {...}, 'gs': {...}}.")
        return dict(by_kind.get(kind, {}))
    if kind in ("s3", "gs"):
        return {name: value for name, value in options.items() if name not in _WEB_OPTIONS}
    if kind == "https":
        client = options.get("client_kwargs") or {}
        options["client_kwargs"] = {
            n: v for n, v in client.items() if not n.startswith(_BOTOCORE_CLIENT_OPTIONS)
        }
        return {name: value for name, value in options.items() if name not in _BUCKET_OPTIONS}
    return options


def _check_driver(scheme: str) -> None:
    require("aiohttp", "http", f"A {scheme}:// URL")
    try:
        require("fsspec", "http", f"A {scheme}:// URL").get_filesystem_class(scheme)
    except ValueError:
        raise UsageError(f"No store is known for {scheme}://.", "Use s3://, gs:// or https://.") from None
    except MissingExtraError:
        raise
    except ImportError as error:
        raise MissingExtraError(f"A {scheme}:// URL needs another package: {error}") from error


def _web_store(scheme: str, rest: str, options: dict[str, Any]) -> tuple[Store, str]:
    for module in ("fsspec", "aiohttp"):
        require(module, "http", f"An {scheme}:// URL")
    parts = _WEB_ADDRESS.fullmatch(rest)
    if parts is None:
        raise UsageError(
            f"Expected {scheme}://HOST/PATH, and found no valid host.",
            "In a password, write / as %2F, ? as %3F and # as %23.",
        )
    path = f"{scheme}://{parts['place']}"
    query = parts["query"] or ""
    if parts["login"]:
        user, _, password = parts["login"].partition(":")
        token = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
        options["headers"] = {**(options.get("headers") or {}), "Authorization": f"Basic {token}"}
    return WebStore(Connection(Web, options, query), path), path
