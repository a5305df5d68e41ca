"""What Hugging Face's `datasets` says of its columns, in the metadata of an Arrow schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._base.errors import SourceError
from ..._base.stored import load_json
from ..._schema.specs import IMAGE_CHANNELS, Audio, Image, Mask, Spec
from .features import ArrowData, Hints


def declared_by(schema: ArrowData, where: str) -> tuple[Hints, dict[str, tuple[str, ...]]]:
    """Give what Hugging Face's metadata says that the features are, and their class names."""
    hints: Hints = {}
    class_names = {}
    try:
        about = load_json((schema.metadata or {}).get(b"huggingface", b"{}"))
        for name, feature in _leaves(about.get("info", {}).get("features") or {}, ""):
            if feature["_type"] == "ClassLabel" and feature.get("names"):
                class_names[name] = tuple(map(str, feature["names"]))
            elif feature["_type"] == "Image":
                hints[name] = _picture_spec(feature.get("mode"))
            elif feature["_type"] == "Audio":
                channels = feature.get("num_channels") or (1 if feature.get("mono") else None)
                hints[name] = Audio(feature.get("sampling_rate"), channels)
            elif feature["_type"] in ("Array2D", "Array3D", "Array4D", "Array5D"):
                hints[name] = tuple(None if side is None else int(side) for side in feature["shape"])
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise SourceError(
            f"{where} has Hugging Face metadata that cannot be read ({error}).",
            "Save it again. Or load it with pyarrow, and convert table.replace_schema_metadata() for plain columns.",
        ) from None
    return hints, class_names


def _picture_spec(mode: str | None) -> Spec:
    """Give the spec for one of Pillow's modes, which `datasets` converts each picture to."""
    if mode == "P":
        return Mask()
    if mode is not None and mode.startswith(("I", "F")):
        return Image(mode="stored", upright=True)
    return Image(mode=mode if mode in IMAGE_CHANNELS else None, upright=True)


def _leaves(feature: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Give the description of each innermost feature, under its name. Lists do not show in names."""
    if isinstance(feature, list):
        if feature:
            yield from _leaves(feature[0], name)
    elif not isinstance(feature.get("_type"), str):
        for key, child in feature.items():
            yield from _leaves(child, f"{name}/{key}" if name else key)
    elif "feature" in feature:
        yield from _leaves(feature["feature"], name)
    else:
        yield name, feature
