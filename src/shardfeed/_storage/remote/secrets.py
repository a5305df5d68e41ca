"""Keeps credentials out of paths, cache keys and messages."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"sig(?!nature_version)|token|key|cred|auth|secret|pass|cookie|header|param|query|user|connection_string",
    re.IGNORECASE,
)
_WAYS_TO_LOG_IN = {"anon", "browser", "cache", "cloud", "google_default"}  # What gcsfs takes as a `token`.
# Each way of signing a URL: the parameters that show it is in use, and all that differ between two signatures.
_SIGNING_SCHEMES = [
    ({"X-Amz-Signature"}, r"(?i)x-amz-.*"),
    ({"X-Goog-Signature"}, r"(?i)x-goog-.*"),
    # The older ways of S3 and Google Cloud, and the two of CloudFront.
    (
        {"Signature", "Expires"},
        r"Signature|Expires|AWSAccessKeyId|x-amz-security-token|GoogleAccessId|Key-Pair-Id",
    ),
    ({"Signature", "Policy", "Key-Pair-Id"}, r"Signature|Policy|Key-Pair-Id"),
    ({"sig", "sv"}, r"sig|s[eiprstv]|sip|spr|srt|sk[estv]|s[aku]oid|sktid|scid"),  # Azure.
]
_SECRET_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN"),
    *(f"AZURE_STORAGE_{name}" for name in ("ACCOUNT_KEY", "SAS_TOKEN", "CLIENT_SECRET", "CONNECTION_STRING")),
)
# Blanking anything shorter would cut holes in ordinary words.
_SHORTEST_SECRET = 4


def without_credentials(text: str) -> str:
    """Return the text with the `user:password@` and the query taken out of each URL in it."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(/[^\s?]*)\?[^\s'\"]+", r"\1", text)


def scrub(text: str, options: Mapping[str, Any]) -> str:
    """Make another library's message safe to show, by blanking every secret in it."""
    secrets = {*_secrets_in(options, False), *(os.environ.get(name, "") for name in _SECRET_VARIABLES)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    text = re.sub(r"(?i)\b(Bearer |Basic |Credential=|Signature=)[^\s,'\"]+", r"\1***", text)
    return " ".join(without_credentials(text).split())[:300]


def _secrets_in(value: Any, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, secret or _SECRET_NAME.search(str(name)) is not None)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets_in(inner, secret)
    elif secret and isinstance(value, str):
        yield value


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def is_secret(names: Sequence[str], value: object) -> bool:
    """Whether the value of an option may be a credential. `names` lead to it, through options that are dicts."""
    if value is None or isinstance(value, int | float):
        return False
    if type(value) in (list, tuple):
        return any(is_secret(names, item) for item in value)  # type: ignore[attr-defined]
    if not isinstance(value, str):
        return True  # A session, say. There is no telling what it holds.
    if not value or (names[-1] == "token" and (value in _WAYS_TO_LOG_IN or os.path.isfile(value))):
        return False
    return any(map(is_secret_name, names)) or without_credentials(value) != value


def query_digest(query: str) -> str:
    """Hash a URL's query, so that two are equal only if they differ in nothing but a signature of a known kind.

    Any other parameter may choose the file, whatever it is called.
    """
    named = [(unquote(pair.partition("=")[0]), pair) for pair in query.split("&") if pair]
    names = {name for name, _ in named}
    signing = [pattern for signs, pattern in _SIGNING_SCHEMES if signs <= names]
    kept = [pair for name, pair in named if not any(re.fullmatch(pattern, name) for pattern in signing)]
    return hashlib.sha256("&".join(kept).encode()).hexdigest()[:16] if kept else ""
