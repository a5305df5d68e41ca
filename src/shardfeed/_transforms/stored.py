"""Transforms as JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable
from typing import Any

from .._base.errors import SourceError, UsageError
from .images import RandomCrop, RandomFlip
from .numbers import OneHot, Pad, Standardize
from .words import Hash, Lookup

_FORMAT = 1
_TYPES = {kind.__name__: kind for kind in (Hash, Lookup, OneHot, Pad, RandomCrop, RandomFlip, Standardize)}


def to_json(transforms: Any) -> str:
    """A transform, or a list of them, as JSON text to keep beside a model."""
    stored = []
    for transform in transforms if isinstance(transforms, Iterable) else [transforms]:
        if type(transform) not in _TYPES.values():
            raise UsageError(f"Only the transforms of sf.transforms can be stored, not {transform!r:.80}.")
        fields = {f.name: _stored(getattr(transform, f.name)) for f in dataclasses.fields(transform)}
        stored.append({"type": type(transform).__name__, **fields})
    return json.dumps({"format": _FORMAT, "transforms": stored}, allow_nan=False)


def from_json(text: str | bytes) -> list[Any]:
    """The list of transforms that `to_json` stored."""
    try:
        stored = json.loads(text, object_hook=_restored)
        if stored["format"] > _FORMAT or any(fields["type"] not in _TYPES for fields in stored["transforms"]):
            raise SourceError("These transforms come from a newer shardfeed. Upgrade to read them.")
        return [_TYPES[fields.pop("type")](**fields) for fields in stored["transforms"]]
    except (KeyError, TypeError, ValueError) as error:
        raise SourceError(
            f"Expected the text that to_json gives, but found {text!r:.60} ({error})."
        ) from None


def _stored(value: Any) -> Any:
    """JSON holds neither bytes nor NaN."""
    if isinstance(value, tuple):
        return list(map(_stored, value))
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return {"hex": value.hex()} if isinstance(value, bytes) else value


def _restored(value: dict[str, Any]) -> Any:
    if "hex" in value:
        return bytes.fromhex(value["hex"])
    return float(value["float"]) if "float" in value else value
