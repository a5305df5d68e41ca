"""What Hugging Face's `datasets` says of its columns, in the metadata of an Arrow schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._base.errors import warn
from ..._base.stored import load_json
from ..._schema.specs import IMAGE_CHANNELS, Audio, Image
from .features import ArrowData, Hints


def declared_by(schema: ArrowData, where: str) -> tuple[Hints, dict[str, tuple[str, ...]]]:
    """What its features are said to be, and their class names."""
    hints: Hints = {}
    class_names = {}
    try:
        about = load_json((schema.metadata or {}).get(b"huggingface", b"{}"))
        for name, feature in _leaves(about.get("info", {}).get("features") or {}, ""):
            if feature["_type"] == "ClassLabel" and feature.get("names"):
                class_names[name] = tuple(map(str, feature["names"]))
            elif feature["_type"] == "Image":
                mode = feature.get("mode")
                hints[name] = Image(None, mode if mode in IMAGE_CHANNELS else "RGB", upright=True)
            elif feature["_type"] == "Audio":
                channels = feature.get("num_channels") or (1 if feature.get("mono") else None)
                hints[name] = Audio(feature.get("sampling_rate"), channels)
            elif feature["_type"] in ("Array2D", "Array3D", "Array4D", "Array5D"):
                hints[name] = tuple(None if side is None else int(side) for side in feature["shape"])
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        warn(f"{where} has Hugging Face metadata that cannot be read ({error}), so its columns stay plain.")
        return {}, {}
    return hints, class_names


def _leaves(feature: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """By the names of their features, in which lists do not show."""
    if isinstance(feature, list):
        yield from _leaves(feature[0], name) if feature else ()
    elif not isinstance(feature.get("_type"), str):
        for key, child in feature.items():
            yield from _leaves(child, f"{name}/{key}" if name else key)
    elif "feature" in feature:
        yield from _leaves(feature["feature"], name)
    else:
        yield name, feature
