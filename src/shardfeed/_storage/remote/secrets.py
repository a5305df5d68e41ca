"""Keeping credentials out of paths, cache keys and messages."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"sig|token|key|cred|auth|secret|pass|cookie|header|param|user", re.IGNORECASE)
# What else differs between two signed URLs for one object, on S3, Google Cloud, CloudFront and Azure.
_SIGNING_PARAMETER = re.compile(r"x-amz-.*|x-goog-.*|.*expir.*|exp|policy|s[a-z]{1,4}", re.IGNORECASE)
_SECRET_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN"),
    *(f"AZURE_STORAGE_{name}" for name in ("ACCOUNT_KEY", "SAS_TOKEN", "CLIENT_SECRET", "CONNECTION_STRING")),
)
# Blanking anything shorter would cut holes in ordinary words.
_SHORTEST_SECRET = 4


def without_credentials(text: str) -> str:
    """`text` with the `user:password@` and the query taken out of each URL in it."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(/[^\s?]*)\?[^\s'\"]+", r"\1", text)


def scrub(text: str, options: Mapping[str, Any]) -> str:
    """Another library's words, made safe to show."""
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


class _Variable(NamedTuple):
    """In a pickle, it stands for an option that is `prefix` and then the value of an environment variable."""

    prefix: str
    name: str


def to_environment(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with each secret that the environment holds replaced by its name."""
    names = {os.environ[name]: name for name in _SECRET_VARIABLES if os.environ.get(name)}
    kept = {}
    for option, value in options.items():
        if isinstance(value, dict):
            value = to_environment(value)
        elif isinstance(value, str) and (secret := value.removeprefix("Bearer ")) in names:
            value = _Variable(value.removesuffix(secret), names[secret])
        kept[option] = value
    return kept


def from_environment(options: Mapping[str, Any], unset: list[str]) -> dict[str, Any]:
    """The reverse. An option whose variable is `unset` here is left out, for the store's library to find."""
    found = {}
    for option, value in options.items():
        if not isinstance(value, _Variable):
            found[option] = from_environment(value, unset) if isinstance(value, dict) else value
        elif secret := os.environ.get(value.name):
            found[option] = value.prefix + secret
        else:
            unset.append(value.name)
    return found


def query_digest(query: str) -> str:
    """Tells `?id=1` from `?id=2`, but not one signature of an object from another."""
    named = [(unquote(pair.partition("=")[0]), pair) for pair in query.split("&") if pair]
    kept = [pair for name, pair in named if not _SECRET_NAME.search(name) and not _signs(name, query)]
    return hashlib.sha256("&".join(kept).encode()).hexdigest()[:16] if kept else ""


def _signs(name: str, query: str) -> bool:
    signed = re.search(r"(?i)(sig|signature|token)=", query) is not None
    return signed and (_SIGNING_PARAMETER.fullmatch(name) is not None or name == "GoogleAccessId")
