"""How the versions of the manifest differ. Format 2 adds roles, JSON, and new defaults for pictures and sound."""

from __future__ import annotations

from .._schema.spec import Schema, Spec, for_each_feature, nested_specs
from .._schema.specs import Audio, Boxes, Image, Json, Mask, VarLen
from .._schema.specs.marked import PaddingMark
from .._schema.specs.media import upright_by_default

_FEATURES_OF_COCO = {"image", "image_id", "boxes", "labels", "area", "iscrowd", "path"}


def needs_format_2(schema: Schema) -> bool:
    """Whether a schema needs format 2. Other datasets stay in format 1, which every release reads."""
    return any(for_each_feature(_is_of_format_2, schema).values())


def _is_of_format_2(spec: Spec) -> bool:
    return any(
        isinstance(one, Audio | Boxes | Image | Json | Mask | PaddingMark) for one in nested_specs(spec)
    )


def with_roles_of_format_1(schema: Schema) -> Schema:
    """Return a schema of format 1 in today's specs. That had none for boxes, and read masks as they are stored."""
    if "path" not in schema:  # The masks of an image folder were turned upright when they were written.
        return for_each_feature(lambda spec: upright_by_default(spec, False), schema)
    if schema.keys() >= _FEATURES_OF_COCO and schema["boxes"] == VarLen("float32", shape=4):
        image = schema["image"]
        return schema | {
            "boxes": Boxes(drawn_at=image.size) if isinstance(image, Image) else Boxes(of="image")
        }
    return schema
