"""`to_json` and `from_json`, which store transforms beside a model."""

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
from .joining import Bags, Stack
from .language import CausalLM
from .missing import Fill
from .mixing import MixUp, RandomErasing
from .numbers import Bucketize, Log1p, OneHot, Standardize
from .padding import Pad
from .policies import RandAugment, TrivialAugment
from .records import Decode
from .words import Hash, Lookup

# In format 2 `Decode` has other defaults for pictures, and there are more transforms and fields.
_FORMAT = 2
_PICTURES = (
    *(CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize),
    *(ColorJitter, GaussianBlur, Grayscale, Normalize, RandAugment, Solarize, TrivialAugment),
    *(MixUp, RandomApply, RandomErasing, Views),
)
_TABLES = Bags, Bucketize, Fill, Log1p, Stack
_TYPES = {
    kind.__name__: kind
    for kind in (CausalLM, Decode, Hash, Lookup, OneHot, Pad, Standardize, *_PICTURES, *_TABLES)
}


def to_json(transforms: BuiltInTransform | Iterable[BuiltInTransform]) -> str:
    """Return a transform, or a list of them, as JSON text to keep beside a model.

    For example:

        Path("transforms.json").write_text(T.to_json([scale, lookup]))
    """
    stored = list(map(_to_fields, transforms if isinstance(transforms, Iterable) else [transforms]))
    version = _FORMAT if any(map(_needs_format_2, stored)) else 1
    return json.dumps({"format": version, "transforms": stored}, allow_nan=False)


def _needs_format_2(fields: dict[str, Any]) -> bool:
    """Return whether a reader of format 1 would misread it, or refuse it without saying to upgrade."""
    kind = _TYPES[fields["type"]]
    if kind in (Lookup, Standardize):
        return not fields.keys().isdisjoint(("per_feature", "specs", "padding"))
    if kind is OneHot:
        return isinstance(fields["size"], list)
    if kind in (RandomFlip, RandomResizedCrop, Resize):
        return "p" in fields or "interpolation" in fields
    return kind not in (CenterCrop, ColorJitter, Hash, Normalize, Pad, RandomCrop)


def from_json(text: str | bytes) -> list[BuiltInTransform]:
    """Return the list of transforms that `to_json` stored.

    For example:

        transforms = T.from_json(Path("transforms.json").read_text())
    """
    try:
        stored = load_json(text)
        if type(stored["format"]) is not int:
            raise ValueError(f"its 'format' must be a whole number, not {stored['format']!r:.20}")
        if stored["format"] > _FORMAT:
            raise SourceError("These transforms come from a newer shardfeed.", "Upgrade to read them.")
        if stored["format"] == 1:
            for fields in stored["transforms"]:
                _add_defaults_of_format_1(fields.get("spec", {}))
        return list(map(_from_fields, stored["transforms"]))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise SourceError(
            f"Expected the text that to_json gives, but found {text!r:.60} ({error})."
        ) from None


def _to_fields(transform: Any) -> dict[str, Any]:
    if type(transform) not in _TYPES.values():
        raise UsageError(f"Only sf.transforms that hold no function can be stored, not {transform!r:.80}.")
    stored = {"type": type(transform).__name__}
    for field in dataclasses.fields(transform):
        value = getattr(transform, field.name)
        if field.metadata != OPTIONAL or value != field.default:
            stored[field.name] = _stored(value)
    return stored


def _from_fields(fields: dict[str, Any]) -> Any:
    if (name := fields.pop("type")) not in _TYPES:
        raise SourceError(
            f"There is no transform {name!r:.60}. Those that can be stored are {listing(sorted(_TYPES), len(_TYPES))}.",
            "If it comes from a newer shardfeed, upgrade.",
        )
    return _TYPES[name](**_restored(fields))


def _add_defaults_of_format_1(spec: dict[str, Any]) -> None:
    """Write format 1's defaults into a stored spec, since a model must be served the numbers that it was trained on."""
    if spec.get("type") == "Image":
        spec["alpha"] = "drop"
    if spec.get("type") == "Mask":
        spec["upright"] = False


def _stored(value: Any) -> Any:
    """Return a field's value in a form that JSON holds, which bytes and NaN are not."""
    if isinstance(value, Spec):
        return spec_to_json(value)
    if isinstance(value, BuiltInTransform):
        return {"transform": _to_fields(value)}
    if isinstance(value, tuple):
        return list(map(_stored, value))
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return {"hex": value.hex()} if isinstance(value, bytes) else value


def _restored(value: Any) -> Any:
    """Undo `_stored`."""
    if not isinstance(value, dict):
        return list(map(_restored, value)) if isinstance(value, list) else value
    if "transform" in value:
        return _from_fields(value["transform"])
    if "hex" in value:
        return bytes.fromhex(value["hex"])
    if "float" in value:
        return float(value["float"])
    return {key: _restored(item) for key, item in value.items()}
