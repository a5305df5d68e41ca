"""Transforms as JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable
from typing import Any

from .._base.errors import SourceError, UsageError, listing
from .._base.stored import load_json
from .._schema.specs import Spec, spec_to_json
from .base import OPTIONAL, BuiltInTransform
from .colours import ColorJitter, GaussianBlur, Grayscale, Normalize, Solarize
from .composing import RandomApply, Views
from .images import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from .language import CausalLM
from .mixing import MixUp, RandomErasing
from .numbers import OneHot, Standardize
from .padding import Pad
from .policies import RandAugment, TrivialAugment
from .records import Decode
from .words import Hash, Lookup

# Format 2 differs from format 1 only in what `Decode` does with a picture by default.
_FORMAT = 2
_PICTURES = (
    *(CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize),
    *(ColorJitter, GaussianBlur, Grayscale, Normalize, RandAugment, Solarize, TrivialAugment),
    *(MixUp, RandomApply, RandomErasing, Views),
)
_TYPES = {
    kind.__name__: kind for kind in (CausalLM, Decode, Hash, Lookup, OneHot, Pad, Standardize, *_PICTURES)
}


def to_json(transforms: Any) -> str:
    """A transform, or a list of them, as JSON text to keep beside a model."""
    stored = list(map(_fields, transforms if isinstance(transforms, Iterable) else [transforms]))
    # The last two may hold a `Decode`.
    needs_format_2 = {kind.__name__ for kind in (Decode, RandomApply, Views)}
    version = _FORMAT if any(fields["type"] in needs_format_2 for fields in stored) else 1
    return json.dumps({"format": version, "transforms": stored}, allow_nan=False)


def from_json(text: str | bytes) -> list[Any]:
    """The list of transforms that `to_json` stored."""
    try:
        stored = load_json(text)
        if stored["format"] > _FORMAT:
            raise SourceError("These transforms come from a newer shardfeed.", "Upgrade to read them.")
        if stored["format"] == 1:
            for fields in stored["transforms"]:
                _say_defaults_of_format_1(fields.get("spec", {}))
        return list(map(_made, stored["transforms"]))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise SourceError(
            f"Expected the text that to_json gives, but found {text!r:.60} ({error})."
        ) from None


def _fields(transform: Any) -> dict[str, Any]:
    if type(transform) not in _TYPES.values():
        raise UsageError(f"Only sf.transforms that hold no function can be stored, not {transform!r:.80}.")
    values = ((field, getattr(transform, field.name)) for field in dataclasses.fields(transform))
    fields = {f.name: _stored(value) for f, value in values if f.metadata != OPTIONAL or value != f.default}
    return {"type": type(transform).__name__, **fields}


def _made(fields: dict[str, Any]) -> Any:
    if (name := fields.pop("type")) not in _TYPES:
        raise SourceError(
            f"There is no transform {name!r:.60}. Those that can be stored are {listing(sorted(_TYPES), len(_TYPES))}.",
            "If it comes from a newer shardfeed, upgrade.",
        )
    return _TYPES[name](**_restored(fields))


def _say_defaults_of_format_1(spec: dict[str, Any]) -> None:
    """A model that was trained on these numbers must be served with them."""
    if spec.get("type") == "Image":
        spec["alpha"] = "drop"
    if spec.get("type") == "Mask":
        spec["upright"] = False


def _stored(value: Any) -> Any:
    """JSON holds neither bytes nor NaN."""
    if isinstance(value, Spec):
        return spec_to_json(value)
    if isinstance(value, BuiltInTransform):
        return {"transform": _fields(value)}
    if isinstance(value, tuple):
        return list(map(_stored, value))
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return {"hex": value.hex()} if isinstance(value, bytes) else value


def _restored(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(_restored, value)) if isinstance(value, list) else value
    if "transform" in value:
        return _made(value["transform"])
    if "hex" in value:
        return bytes.fromhex(value["hex"])
    return float(value["float"]) if "float" in value else {k: _restored(v) for k, v in value.items()}
